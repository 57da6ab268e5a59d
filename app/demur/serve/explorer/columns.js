// What the form and the sweep derive from a column's description in `GET /model`.
import { formatRange } from "./format.js";

const DAY_MS = 86_400_000;
const ISO_DATE_PATTERN = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z|[+-]\d\d:\d\d)?)?$/;

/**
 * A number or date column's values as coordinates on an axis.
 * @typedef {object} Scale
 * @property {(value: import("./api.js").Value) => number} toCoordinate NaN if the value has no known position.
 * @property {(coordinate: number) => number | string} toValue
 * @property {(coordinate: number) => number | Date} toAxisValue
 * @property {"linear" | "utc"} axisType
 * @property {[number, number]} limits The coordinates that the server can parse.
 */

/** @type {Record<string, Scale>} By column kind. A date's coordinate is in days since 1970-01-01. */
const SCALES = {
  number: {
    toCoordinate: (value) => value ?? NaN,
    toValue: (coordinate) => coordinate,
    toAxisValue: (coordinate) => coordinate,
    axisType: "linear",
    limits: [-3.4e38, 3.4e38],
  },
  date: {
    toCoordinate: parseIsoDate,
    toValue: (days) => new Date(Math.round(days * DAY_MS)).toISOString().replace("T00:00:00.000Z", ""),
    toAxisValue: (days) => new Date(days * DAY_MS),
    axisType: "utc",
    limits: ["0001-01-01", "9999-12-31"].map(parseIsoDate),
  },
};

export const getScale = (column) => SCALES[column.kind];

/** Return the values that a category or boolean column had in training. */
export const getCategoryValues = (column) => (column.kind === "boolean" ? [false, true] : column.categories);

/** Return the coordinates of the training minimum and maximum of a number or date column. */
export const getTrainingRange = (column) => [column.min, column.max].map(getScale(column).toCoordinate);

export function formatTrainingRange({ kind, min, max }) {
  if (kind === "number") return formatRange([min, max]);
  const dates = [min, max].map((text) => text.split("T")[0]);
  return (dates[0] === dates[1] ? [min, max] : dates).join(" to ");
}

/** Return whether a column holds whole numbers or whole days, judging by its range and its `exampleValue`. */
export function isIntegerColumn(column, exampleValue) {
  const [min, max] = getTrainingRange(column);
  // A column from 0 to 1 may be an indicator or a fraction, so only a wider range is treated as integer-valued.
  return [min, max, getScale(column).toCoordinate(exampleValue)].every(Number.isInteger) && max - min > 1;
}

/** Return days since 1970-01-01, or NaN. A time without a zone is UTC, as on the server; `Date` assumes local time. */
function parseIsoDate(text) {
  const [, date, time = "00:00", zone = "Z"] = ISO_DATE_PATTERN.exec(text) ?? [];
  return date ? Date.parse(`${date}T${time}${zone}`) / DAY_MS : NaN;
}
