// The results panel. It never shows a result as current for a row or a model that it does not belong to.
import { createElement, mountPlot } from "../assets/chart.js";
import { describeDecision } from "./decision.js";
import { formatSweepCaption, renderSweep } from "./sweep.js";
import { ClassificationView } from "./views/classification.js";
import { RegressionView } from "./views/regression.js";

/**
 * Everything that differs between tasks.
 * @typedef {object} TaskView
 * @property {() => string} describeTarget
 * @property {(prediction: object) => string} formatPrediction The label or the mean.
 * @property {(prediction: object) => string} describePrediction The prediction set or interval.
 * @property {(prediction: object) => {isMet: boolean, message: string}[]} evaluateRules The policy's rules.
 * @property {() => {element: HTMLElement, showPrediction: (prediction: object) => void}[]} createFigures
 * @property {(prediction: object, predictions: object[]) => import("./sweep.js").SweepData} createSweepData
 *
 * @typedef {{status: "pass" | "warn" | "fail" | "waiting", title: string, messages?: string[], note?: string,
 *   onRetry?: () => void}} Banner
 */

const TASK_VIEWS = { classification: ClassificationView, regression: RegressionView };
/** A result is dimmed after this delay, so that the page does not flicker while responses are fast. */
const STALE_DELAY_MS = 300;

const getElement = (id) => document.getElementById(id);
const createListItems = (texts) => texts.map((text) => createElement("li", {}, text));
const createStatusIcon = () => createElement("span", { className: "status-icon", ariaHidden: "true" });

/** Dims elements whose content does not belong to the form's row. */
class StaleMarker {
  #elements;
  #timer = null;

  constructor(...ids) {
    this.#elements = ids.map(getElement);
  }

  scheduleStale() {
    this.#timer ??= setTimeout(() => this.setStale(true), STALE_DELAY_MS);
  }

  setStale(isStale) {
    clearTimeout(this.#timer);
    this.#timer = null;
    for (const element of this.#elements) element.classList.toggle("stale", isStale);
  }

  /** Record new content. If `isSuperseded`, the row has changed again since its request, so it is not undimmed. */
  recordUpdate(isSuperseded) {
    this.setStale(isSuperseded && this.#elements[0].classList.contains("stale"));
    if (isSuperseded) this.scheduleStale();
  }
}

export class ResultsPanel {
  #model;
  #view;
  #figures;
  #bannerMarker = new StaleMarker("decision", "decision-summary");
  #figureMarker = new StaleMarker("figures");
  #sweepMarker = new StaleMarker("sweep-card");

  /** Show `model`'s description, and clear every result. */
  showModel(model) {
    this.#model = model;
    this.#view = new TASK_VIEWS[model.task](model);
    this.#figures = this.#view.createFigures();
    const summary = `predicts “${model.target}” · ${this.#view.describeTarget()} · version ${model.version}`;
    getElement("model-summary").textContent = summary;
    getElement("guarantees").replaceChildren(...createListItems(model.guarantees));
    getElement("figures").replaceChildren();
    this.#clearSweep("");
    this.#showBanner({ status: "waiting", title: "Waiting for the server" });
    this.#bannerMarker.setStale(false);
  }

  /** Dim the results unless they are replaced soon. */
  markPending() {
    for (const marker of [this.#bannerMarker, this.#figureMarker, this.#sweepMarker]) marker.scheduleStale();
  }

  showPrediction(row, prediction, isSuperseded) {
    this.#showBanner(describeDecision(this.#model, this.#view, row, prediction));
    const container = getElement("figures");
    if (!container.hasChildNodes()) container.append(...this.#figures.map(({ element }) => element));
    for (const figure of this.#figures) figure.showPrediction(prediction);
    this.#bannerMarker.recordUpdate(isSuperseded);
    this.#figureMarker.recordUpdate(isSuperseded);
  }

  /** `predictions[i]` belongs to `sweep.values[i]`, and `prediction` to the form's row. */
  showSweep(sweep, prediction, predictions, isSuperseded) {
    const data = this.#view.createSweepData(prediction, predictions);
    const referredMask = predictions.map(({ decision }) => decision === "refer");
    mountPlot(getElement("sweep"), (width) => renderSweep(sweep, data, referredMask, width));
    getElement("sweep-caption").textContent = formatSweepCaption(sweep, data);
    this.#sweepMarker.recordUpdate(isSuperseded);
  }

  showSweepError(message, onRetry) {
    this.#clearSweep(`No sweep: ${message} `, createRetryButton(onRetry));
  }

  showError(message, onRetry) {
    this.#showBanner({ status: "fail", title: "No prediction", messages: [message], onRetry });
    this.#bannerMarker.setStale(false);
    this.#figureMarker.setStale(true);
    this.#sweepMarker.setStale(true);
  }

  #clearSweep(...captionNodes) {
    mountPlot(getElement("sweep"), () => []);
    getElement("sweep-caption").replaceChildren(...captionNodes);
    this.#sweepMarker.setStale(false);
  }

  #showBanner(banner) {
    renderBanner(getElement("decision"), banner);
    setStatusClass(getElement("decision-summary"), banner.status);
    getElement("decision-summary").replaceChildren(createStatusIcon(), createElement("span", {}, banner.title));
  }
}

/** @param {Banner} banner */
export function renderBanner(container, { status, title, messages = [], note = "", onRetry }) {
  container.classList.add("card");
  setStatusClass(container, status);
  container.replaceChildren(
    createElement("h2", {}, createStatusIcon(), title),
    createElement("ul", {}, ...createListItems(messages)),
    createElement("p", { className: "muted" }, note),
    ...(onRetry ? [createRetryButton(onRetry)] : []),
  );
}

function setStatusClass(element, status) {
  element.classList.remove("pass", "warn", "fail", "waiting");
  element.classList.add("banner", status);
}

const createRetryButton = (onRetry) => createElement("button", { type: "button", onclick: onRetry }, "Retry");
