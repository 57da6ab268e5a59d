// The form that edits the input row, with one field per model column.
import { createElement } from "../assets/chart.js";
import { formatTrainingRange, getCategoryValues, isIntegerColumn } from "./columns.js";
import { quoteName } from "./format.js";

/** The steps across a column's training range. Approximate, because the step is rounded to a tick interval. */
const STEP_COUNT = 100;
const STEPS_BY_KEY = { ArrowUp: 1, ArrowDown: -1, PageUp: 10, PageDown: -10 };
/** Rounding to this many significant digits removes the error of floating-point multiplication. */
const FLOAT64_DIGITS = 15;
const PLAIN_NUMBER_PATTERN = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
/** An option that lets the user trigger the reason `unknown_category`. */
const UNKNOWN_CATEGORY = "(a new value)";

export class RowForm {
  #container;
  #fields;

  /**
   * @param {HTMLElement} container
   * @param {import("./api.js").Model} model
   * @param {import("./api.js").Row} row The initial value of every column.
   * @param {() => void} onChange
   */
  constructor(container, model, row, onChange) {
    this.#container = container;
    this.#fields = model.columns.map((column, index) =>
      createField(column, row[column.name], model.example[column.name], `field-${index}`),
    );
    // A model can be replaced while the user types.
    const focusedId = container.contains(document.activeElement) && document.activeElement.id;
    container.replaceChildren(...this.#fields.map(({ element }) => element));
    container.oninput = onChange;
    if (focusedId) document.getElementById(focusedId)?.focus();
  }

  /** @returns {import("./api.js").Row} A number field with unparsable text has that text as its value. */
  get row() {
    return Object.fromEntries(this.#fields.map(({ column, getValue }) => [column.name, getValue()]));
  }

  /** An error detail for each number field with unparsable text. */
  get validationErrors() {
    return this.#fields
      .filter(({ column, getValue }) => column.kind === "number" && typeof getValue() === "string")
      .map(({ column, getValue }) => ({
        column: column.name,
        problem: `expected a plain number such as 1234.5, got ${quoteName(getValue())}`,
      }));
  }

  /** The number of fields that end below the scrolled area. */
  get overflowingFieldCount() {
    const visibleBottom = this.#container.scrollTop + this.#container.clientHeight;
    return d3.sum(this.#fields, ({ element }) => element.offsetTop + element.offsetHeight > visibleBottom + 1);
  }

  /**
   * Highlight the fields that `details` name, and clear the others.
   * @param {{column: string | null, problem?: string}[]} details Referral reasons or error details.
   */
  flagFields(details) {
    for (const { column, element, input, errorMessage } of this.#fields) {
      const detail = details.find((candidate) => candidate.column === column.name);
      element.classList.toggle("flagged", Boolean(detail));
      input.ariaInvalid = Boolean(detail?.problem);
      errorMessage.textContent = detail?.problem ?? "";
    }
  }

  filterFields(query) {
    for (const { column, element } of this.#fields) {
      element.hidden = !column.name.toLowerCase().includes(query.toLowerCase());
    }
  }
}

const CONTROL_CONSTRUCTORS = {
  number: createNumberControl,
  date: createDateControl,
  category: createCategoryControl,
  boolean: createCategoryControl,
};

function createField(column, initialValue, exampleValue, id) {
  const { input, slider, getValue } = CONTROL_CONSTRUCTORS[column.kind](column, initialValue, exampleValue);
  const label = createElement("label", { htmlFor: id }, column.name);
  const hint = createElement("span", {}, column.categories ? "" : formatTrainingRange(column));
  const header = createElement("div", { className: "field-header" }, label, hint);
  const errorMessage = createElement("p", { className: "error-message", id: `${id}-error` });
  input.id = id;
  input.setAttribute("aria-describedby", errorMessage.id);
  const controls = slider ? [slider, input] : [input];
  const element = createElement("div", { className: "field" }, header, ...controls, errorMessage);
  element.oninput = () => element.classList.toggle("valueless", typeof getValue() !== "number");
  element.oninput();
  return { column, element, input, errorMessage, getValue };
}

function createCategoryControl(column, initialValue) {
  const values = [
    ...new Set([
      ...getCategoryValues(column),
      // A pasted row can have any value, which the server matches or refers.
      ...(initialValue === null ? [] : [initialValue]),
      ...(column.kind === "category" ? [UNKNOWN_CATEGORY] : []),
      ...(column.nullable || initialValue === null ? [null] : []),
    ]),
  ];
  const input = createElement("select");
  for (const value of values) input.add(new Option(String(value ?? "(missing)")));
  input.selectedIndex = values.indexOf(initialValue);
  return { input, getValue: () => values[input.selectedIndex] };
}

const createTextInput = (value) =>
  createElement("input", { type: "text", value: value ?? "", placeholder: "missing", autocomplete: "off" });

function createDateControl(_, initialValue) {
  // A text input, because the server parses times and more date formats than a date picker allows.
  const input = createTextInput(initialValue);
  return { input, getValue: () => input.value.trim() || null };
}

function createNumberControl(column, initialValue, exampleValue) {
  const { min, max } = column;
  const step = Math.max(d3.tickStep(min, max, STEP_COUNT) || 1, isIntegerColumn(column, exampleValue) ? 1 : 0);
  const roundToStep = (value) => Number((Math.round(value / step) * step).toPrecision(FLOAT64_DIGITS));
  // A text input, because a number input drops the characters that it rejects: 44,1 would become 441.
  const input = createTextInput(initialValue);
  const slider = createElement("input", { type: "range", min, max, step: "any", tabIndex: -1, ariaHidden: "true" });

  function getValue() {
    const text = input.value.trim();
    return PLAIN_NUMBER_PATTERN.test(text) && Number.isFinite(Number(text)) ? Number(text) : text || null;
  }
  const getNumberOrExample = () => (typeof getValue() === "number" ? getValue() : exampleValue);

  input.oninput = () => (slider.value = getNumberOrExample());
  input.oninput();
  slider.oninput = () => {
    // The ends are exact, although they need not be multiples of `step`.
    const position = slider.valueAsNumber;
    input.value = [min, max].find((end) => Math.abs(position - end) < step / 2) ?? roundToStep(position);
  };
  input.onkeydown = (event) => {
    if (!Object.hasOwn(STEPS_BY_KEY, event.key)) return;
    event.preventDefault();
    input.value = roundToStep(getNumberOrExample() + STEPS_BY_KEY[event.key] * step);
    input.dispatchEvent(new Event("input", { bubbles: true }));
  };
  return { input, slider, getValue };
}
