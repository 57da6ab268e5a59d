// Parses a pasted JSON or CSV row, or the row in the URL, into a value for each model column.
import { getCategoryValues } from "./columns.js";
import { formatList, quoteName } from "./format.js";

const DELIMITERS = ["\t", ";", ",", "|"];
/** The usual spellings of a missing number or date. In a category column the server decides: NA can be a category. */
const MISSING_PATTERN = /^(na|n\/a|#n\/a|nan|nat|null|none|\?)$/i;
const DECIMAL_COMMA_PATTERN = /^[-+]?\d+,\d+$/;

export class RowParseError extends Error {}

const normalizeName = (name) => name.trim().replace(/\s+/g, " ").toLowerCase();

/**
 * @param {string} text
 * @param {import("./api.js").Column[]} columns
 * @returns {{row: import("./api.js").Row, notice: string}} `notice` names what was absent or ignored.
 * @throws {RowParseError}
 */
export function parseRow(text, columns) {
  const { names, records, hasDecimalComma } = /^\s*[[{]/.test(text) ? parseJson(text) : parseCsv(text, columns);
  const [cells] = records;
  const cellNames = names ?? columns.map(({ name }) => name);
  if (cells.length !== cellNames.length) {
    const expectation = names ? "one for each header name" : `in the order ${formatList(cellNames.map(quoteName))}`;
    const hint = names ? "" : " To match values by name, include the column names.";
    throw new RowParseError(`Expected ${cellNames.length} values, ${expectation}; got ${cells.length}.${hint}`);
  }
  const cellIndices = matchColumns(cellNames, columns);
  const absentNames = columns.filter((_, index) => cellIndices[index] < 0).map(({ name }) => quoteName(name));
  if (absentNames.length === columns.length) {
    throw new RowParseError(`The row has none of the model's columns: ${formatList(absentNames)}.`);
  }
  const ignoredNames = cellNames.filter((_, index) => !cellIndices.includes(index)).map(quoteName);
  const notices = [
    records.length > 1 && `This is the first of ${records.length} rows.`,
    absentNames.length && `Absent, so set to missing: ${formatList(absentNames)}.`,
    ignoredNames.length && `Ignored: ${formatList(ignoredNames)}.`,
  ];
  const entries = columns.map((column, index) => [
    column.name,
    convertCell(column, cells[cellIndices[index]] ?? null, hasDecimalComma),
  ]);
  return { row: Object.fromEntries(entries), notice: notices.filter(Boolean).join(" ") };
}

/** Return each column's index in `names`, or -1. As on the server, an exact match precedes a normalized one. */
function matchColumns(names, columns) {
  const columnNames = new Set(columns.map(({ name }) => name));
  const keys = names.map((name) => (columnNames.has(name) ? null : normalizeName(name)));
  return columns.map(({ name }) => (names.includes(name) ? names.indexOf(name) : keys.indexOf(normalizeName(name))));
}

/** Accept a row as an object or a list, a list of such rows, or a `/predict` body. Only the first row is converted. */
function parseJson(text) {
  let value;
  try {
    value = JSON.parse(text);
  } catch (error) {
    throw new RowParseError(`The text is not valid JSON: ${error.message}`);
  }
  const isRow = (item) => typeof item === "object" && item !== null;
  if (Array.isArray(value.instances)) value = value.instances;
  const rows = Array.isArray(value) && value.length && value.every(isRow) ? value : [value];
  return { names: Array.isArray(rows[0]) ? null : Object.keys(rows[0]), records: rows.map(Object.values) };
}

/** Use the delimiter whose first line names the most columns or, without a header, has one cell per column. */
function parseCsv(text, columns) {
  const candidates = DELIMITERS.map((delimiter) => {
    // Only line breaks are trimmed, because a tab at either end delimits an empty cell.
    const [firstLine = [], ...otherLines] = d3
      .dsvFormat(delimiter)
      .parseRows(text.replace(/^[\uFEFF\r\n]+|[\r\n]+$/g, ""));
    const matchCount = d3.sum(matchColumns(firstLine, columns), (index) => index >= 0);
    const score = matchCount + (firstLine.length === columns.length) / 2 + (firstLine.length > 1) / 4;
    return { delimiter, firstLine, otherLines, matchCount, score };
  });
  const { delimiter, firstLine, otherLines, matchCount } = d3.greatest(candidates, ({ score }) => score);
  const hasDecimalComma = delimiter === ";";
  if (matchCount && otherLines.length) return { names: firstLine, records: otherLines, hasDecimalComma };
  if (matchCount === columns.length) throw new RowParseError("The text is only a header: add a line of values.");
  return { names: null, records: [firstLine, ...otherLines], hasDecimalComma };
}

/** Return the value for `column`'s field. Invalid text is kept, so that the field shows it with an error. */
function convertCell(column, cell, hasDecimalComma) {
  if (cell === null) return null;
  const text = typeof cell === "object" ? JSON.stringify(cell) : String(cell);
  const category = column.categories && getCategoryValues(column).find((value) => String(value) === text);
  if (category !== undefined) return category;
  const trimmedText = text.trim();
  if (!trimmedText || (!column.categories && MISSING_PATTERN.test(trimmedText))) return null;
  const isDecimalComma = hasDecimalComma && column.kind === "number" && DECIMAL_COMMA_PATTERN.test(trimmedText);
  return isDecimalComma ? trimmedText.replace(",", ".") : trimmedText;
}
