// Numbers, names and lists as text.

const MAX_LISTED_NAMES = 8;
const DEFAULT_SIGNIFICANT_DIGITS = 4;
/** The number of significant digits that identifies a float32. */
const FLOAT32_DIGITS = 9;

export const quoteName = (name) => `“${name}”`;

/** Format with `significantDigits`, and with all integer digits unless the magnitude needs an exponent. */
export function formatNumber(value, significantDigits = DEFAULT_SIGNIFICANT_DIGITS) {
  const magnitude = Math.abs(value);
  if (magnitude >= 1e15 || (magnitude > 0 && magnitude < 1e-5)) return d3.format(`.${significantDigits - 1}~e`)(value);
  return d3.format(magnitude >= 10 ** (significantDigits - 1) ? ",.0f" : `,.${significantDigits}~r`)(value);
}

/** Return a formatter with enough digits to resolve a tenth of the range, also if it is narrow and far from zero. */
export function createRangeFormatter([low, high]) {
  const requiredDigits = Math.ceil(Math.log10(Math.max(-low, high) / (high - low))) + 2;
  const digitCount = Number.isFinite(requiredDigits) ? Math.max(requiredDigits, DEFAULT_SIGNIFICANT_DIGITS) : undefined;
  return (value) => formatNumber(value, digitCount);
}

export const formatRange = (range) => range.map(createRangeFormatter(range)).join(" to ");

/**
 * Format two numbers that are compared, adding digits if `formatValue` would make different values look equal.
 * @param {"%" | "r"} formatType The d3 format type to add digits in.
 */
export function formatDistinctly(pair, formatValue, formatType) {
  let texts = pair.map((value) => formatValue(value));
  for (let precision = 2; precision <= FLOAT32_DIGITS && texts[0] === texts[1] && pair[0] !== pair[1]; precision++) {
    texts = pair.map(d3.format(`.${precision}~${formatType}`));
  }
  return texts;
}

/** Return at most `maxLength` items. If any are omitted, the last item is "and COUNT `suffix`". */
export function truncateList(items, maxLength, suffix) {
  if (items.length <= maxLength) return items;
  return [...items.slice(0, maxLength - 1), `and ${items.length - maxLength + 1} ${suffix}`];
}

export const formatList = (names) => truncateList(names, MAX_LISTED_NAMES, "more").join(", ");
