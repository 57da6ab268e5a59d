// Entry point: authenticates, keeps the form and the URL in step, and requests a prediction whenever the row changes.
import { ApiClient, ApiError, HTTP_UNAUTHORIZED, HTTP_UNPROCESSABLE_CONTENT } from "./api.js";
import { RowForm } from "./form.js";
import { quoteName } from "./format.js";
import { ResultsPanel, renderBanner } from "./results.js";
import { RowParseError, parseRow } from "./row_parser.js";
import { createSweep } from "./sweep.js";
import { addNavigationListener, flushUrlState, pushUrlState, readUrlState, replaceUrlState } from "./url_state.js";

/** A form with more fields than this gets a search box. */
const MAX_FIELDS_WITHOUT_FILTER = 12;
/** The minimum time between two updates, so that dragging a slider does not overload the server. */
const THROTTLE_INTERVAL_MS = 60;
const COPY_FEEDBACK_DURATION_MS = 1500;
/** Workers and replicas replace a model at different times, so a reloaded description can be outdated too. */
const MAX_DESCRIPTION_RELOADS = 3;
const ROW_OUTPUTS = ["draws", "interval"];
const SWEEP_OUTPUTS = ["interval"];

const getElement = (id) => document.getElementById(id);
const mainElement = document.querySelector("main");
const client = new ApiClient();
const results = new ResultsPanel();
let models, selectedModel, form;
let isUpdating = false;
let hasPendingUpdate = false;

/** The response is from another version of the model than the one that the page describes. */
class VersionMismatchError extends ApiError {}

/** Fetch the models' descriptions, and show the state in the URL. */
async function loadPage() {
  client.abortRequests();
  mainElement.ariaBusy = true;
  getElement("load-error").hidden = true;
  if (selectedModel) results.showModel(selectedModel);
  try {
    await loadModels();
  } catch (error) {
    if (error.name === "AbortError") return;
    if (!(error instanceof ApiError)) throw error;
    mainElement.ariaBusy = false;
    if (error.status === HTTP_UNAUTHORIZED) return showLoginForm();
    if (!mainElement.hidden) return results.showError(error.message, loadPage);
    renderBanner(getElement("load-error"), {
      status: "fail",
      title: "No model",
      messages: [error.message],
      onRetry: loadPage,
    });
    getElement("load-error").hidden = false;
    return;
  }
  scheduleUpdate();
}

async function loadModels() {
  models = await client.fetchModels();
  getElement("model-select").replaceChildren(...models.map(({ name }) => new Option(name)));
  getElement("model-select").hidden = models.length === 1;
  getElement("model-name").hidden = models.length > 1;
  getElement("login").hidden = true;
  mainElement.hidden = false;
  flushUrlState();
  showState(readUrlState());
}

function showLoginForm() {
  mainElement.hidden = true;
  getElement("login").hidden = false;
  getElement("login-error").textContent = client.apiKey ? "The server rejected that key." : "";
  getElement("api-key").select();
}

/** @param {import("./url_state.js").UrlState} state An absent or invalid part gets its default. */
function showState(state) {
  const requestedModel = state.model === undefined ? models[0] : models.find(({ name }) => name === state.model);
  selectedModel = requestedModel ?? models[0];
  const { name, columns } = selectedModel;
  const { row, notice } = requestedModel
    ? parseUrlRow(state.row)
    : { row: selectedModel.example, notice: `This server has no model ${quoteName(state.model)}.` };
  const sweptColumn =
    columns.find((column) => column.name === state.sweep) ??
    columns.find(({ kind }) => kind === "number") ??
    columns[0];
  getElement("model-select").selectedIndex = models.indexOf(selectedModel);
  getElement("model-name").textContent = name;
  getElement("field-filter").hidden = columns.length <= MAX_FIELDS_WITHOUT_FILTER;
  Object.assign(getElement("field-filter"), { value: "", placeholder: `Find one of ${columns.length} columns` });
  getElement("sweep-column").replaceChildren(...columns.map((column) => new Option(column.name)));
  getElement("sweep-column").selectedIndex = columns.indexOf(sweptColumn);
  getElement("row-notice").textContent = notice;
  form = new RowForm(getElement("fields"), selectedModel, row, handleEdit);
  results.showModel(selectedModel);
  showCurlCommand();
  updateScrollHint();
}

function parseUrlRow(text) {
  try {
    return text === undefined ? { row: selectedModel.example, notice: "" } : parseRow(text, selectedModel.columns);
  } catch (error) {
    if (!(error instanceof RowParseError)) throw error;
    return { row: selectedModel.example, notice: `The URL's row is invalid, so this is the example. ${error.message}` };
  }
}

const getSweptColumn = () => selectedModel.columns[getElement("sweep-column").selectedIndex];
const createState = (row) => ({ model: selectedModel.name, sweep: getSweptColumn().name, row: JSON.stringify(row) });

function handleNavigation() {
  // Before login there are no models, and `loadModels` reads the URL later.
  if (!models) return;
  client.abortRequests();
  showState(readUrlState());
  scheduleUpdate();
}

function navigateToState(state) {
  pushUrlState(state);
  handleNavigation();
}

function handleEdit() {
  getElement("row-notice").textContent = "";
  replaceUrlState(createState(form.row));
  showCurlCommand();
  scheduleUpdate();
}

/** Run one update at a time, and always one after the last change, so that the final result matches the form. */
async function scheduleUpdate() {
  hasPendingUpdate = true;
  results.markPending();
  mainElement.ariaBusy = true;
  if (isUpdating) return;
  isUpdating = true;
  try {
    while (hasPendingUpdate) {
      hasPendingUpdate = false;
      await Promise.all([updateResults(), new Promise((resolve) => setTimeout(resolve, THROTTLE_INTERVAL_MS))]);
    }
  } finally {
    mainElement.ariaBusy = isUpdating = false;
  }
}

async function updateResults() {
  for (let reloadCount = 0; ; reloadCount++) {
    try {
      if (reloadCount) await loadModels();
      return await updatePrediction();
    } catch (error) {
      if (error.name === "AbortError") return;
      if (!(error instanceof ApiError)) throw error;
      if (error instanceof VersionMismatchError && reloadCount < MAX_DESCRIPTION_RELOADS) continue;
      if (error.status === HTTP_UNAUTHORIZED) return showLoginForm();
      results.showError(error.message, error.status === HTTP_UNPROCESSABLE_CONTENT ? undefined : loadPage);
      return form.flagFields(error.details);
    }
  }
}

async function updatePrediction() {
  const { row, validationErrors } = form;
  if (validationErrors.length) {
    const message = `${quoteName(validationErrors[0].column)} needs a number.`;
    throw new ApiError(message, HTTP_UNPROCESSABLE_CONTENT, validationErrors);
  }
  const [prediction] = await fetchPredictions([row], ROW_OUTPUTS);
  results.showPrediction(row, prediction, hasPendingUpdate);
  form.flagFields(prediction.reasons);
  await updateSweep(row, prediction);
}

async function updateSweep(row, prediction) {
  const column = getSweptColumn();
  const sweep = createSweep(column, row[column.name], selectedModel.example[column.name]);
  try {
    const rows = sweep.values.map((value) => ({ ...row, [column.name]: value }));
    const predictions = await fetchPredictions(rows, SWEEP_OUTPUTS);
    // Rounding differs between batches, which could give the row another decision in the sweep than in the banner.
    if (sweep.currentIndex >= 0) predictions[sweep.currentIndex] = prediction;
    results.showSweep(sweep, prediction, predictions, hasPendingUpdate);
  } catch (error) {
    // A server with low request limits can reject the sweep although it accepts the single row.
    if (!(error instanceof ApiError) || error instanceof VersionMismatchError) throw error;
    results.showSweepError(error.message, loadPage);
  }
}

async function fetchPredictions(rows, include) {
  const { version, predictions } = await client.fetchPredictions(selectedModel, rows, include);
  if (version === selectedModel.version) return predictions;
  throw new VersionMismatchError(`The server describes version ${selectedModel.version}, but ${version} responded.`);
}

function showCurlCommand() {
  getElement("curl").textContent = client.formatCurlCommand(selectedModel, [form.row], ROW_OUTPUTS);
}

/** Many systems hide scrollbars, so a button says that the form continues. */
function updateScrollHint() {
  const fields = getElement("fields");
  const fieldCount = form?.overflowingFieldCount;
  // The button stays at the end of the list, because removing it would resize the list under the pointer.
  Object.assign(getElement("more-fields"), {
    hidden: !fieldCount && !fields.scrollTop,
    textContent: fieldCount ? `↓ ${fieldCount} more` : "↑ First column",
    onclick: () => fields.scrollTo({ top: fieldCount ? fields.scrollTop + 0.8 * fields.clientHeight : 0 }),
  });
}

function applyPastedRow(event) {
  event.preventDefault();
  try {
    const { row, notice } = parseRow(getElement("paste-text").value, selectedModel.columns);
    getElement("paste-dialog").close();
    navigateToState(createState(row));
    getElement("row-notice").textContent = notice;
  } catch (error) {
    if (!(error instanceof RowParseError)) throw error;
    getElement("paste-error").textContent = error.message;
  }
}

async function copyCurlCommand() {
  getSelection().selectAllChildren(getElement("curl"));
  try {
    await navigator.clipboard.writeText(getElement("curl").textContent);
    getElement("copy").textContent = "Copied";
  } catch {
    // The Clipboard API needs a secure context, which plain HTTP from another host is not.
    getElement("copy").textContent = "Selected";
  }
  setTimeout(() => (getElement("copy").textContent = "Copy"), COPY_FEEDBACK_DURATION_MS);
}

getElement("login").onsubmit = (event) => {
  event.preventDefault();
  client.apiKey = getElement("api-key").value.trim();
  loadPage();
};
getElement("paste").onclick = () => {
  getElement("paste-text").value = getElement("paste-error").textContent = "";
  getElement("paste-dialog").showModal();
};
getElement("paste-cancel").onclick = () => getElement("paste-dialog").close();
getElement("paste-form").onsubmit = applyPastedRow;
getElement("field-filter").oninput = (event) => {
  form.filterFields(event.target.value);
  updateScrollHint();
};
getElement("fields").onscroll = updateScrollHint;
// The hint changes the size of the observed element, which inside the callback is reported as a resize loop.
new ResizeObserver(() => requestAnimationFrame(updateScrollHint)).observe(getElement("fields"));
getElement("decision-summary").onclick = () => getElement("decision").scrollIntoView();
getElement("model-select").onchange = (event) => navigateToState({ model: models[event.target.selectedIndex].name });
getElement("sweep-column").onchange = handleEdit;
getElement("reset").onclick = () => navigateToState(createState(selectedModel.example));
getElement("copy").onclick = copyCurlCommand;
// A link or the reload button takes the focus before it leaves the page.
addEventListener("focusout", flushUrlState);
// The model may have been replaced while the tab was in the background.
document.addEventListener("visibilitychange", () => document.hidden || mainElement.hidden || scheduleUpdate());
addNavigationListener(handleNavigation);
loadPage();
