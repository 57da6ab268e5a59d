// Layout rules that several of the report's plots use.
import {
  NEUTRAL_COLOR,
  PERCENT_AXIS,
  SERIES_COLORS,
  TEXT_COLOR,
  createElement,
  createRowPlot,
  formatPercent,
  getRowIndex,
  mountPlot,
  truncateLabel,
} from "../../assets/chart.js";

/** The approximate mean width of a character of a row's name. */
const NAME_CHARACTER_WIDTH_PX = 7;
/** Names that need more of a plot's width than this are placed above their rows. */
const MAX_NAME_MARGIN_FRACTION = 0.3;
const NAME_LINE_HEIGHT_PX = 16;

/** A plot with more rows than this is unreadable, so it keeps the classes with the worst results. */
export const MAX_PLOTTED_CLASSES = 30;

/** The row height in pixels. It shrinks as `classCount` grows, so that adjacent cards have similar heights. */
export const computeClassRowHeight = (classCount) => Math.max(16, Math.min(52, 220 / classCount));

/**
 * Create a responsive grid of small plots.
 * @param {[title: string, renderPlot: (width: number) => Node][]} panels
 */
export function createPanelGrid(panels) {
  const cells = panels.map(([title, renderPlot]) => {
    const container = createElement("div");
    // The container has no width until the caller has inserted the grid into the document.
    queueMicrotask(() => mountPlot(container, renderPlot));
    return createElement("div", {}, createElement("h4", {}, title), container);
  });
  return createElement("div", { className: "panel-grid" }, ...cells);
}

/** Truncate `names` to `maxLength` code points, so that names that differ stay different. */
function abbreviateNames(names, maxLength) {
  const labels = names.map((name) => truncateLabel(name, maxLength));
  for (const indices of d3.group(d3.range(names.length), (index) => labels[index]).values()) {
    const characterLists = indices.map((index) => [...names[index]]);
    const differenceIndex = characterLists[0].findIndex((character, position) =>
      characterLists.some((other) => other[position] !== character),
    );
    if (differenceIndex < 0) continue;
    const start = Math.max(0, differenceIndex - Math.floor(maxLength / 4));
    for (const [position, index] of indices.entries()) {
      labels[index] = truncateLabel((start ? "…" : "") + characterLists[position].slice(start).join(""), maxLength);
    }
  }
  // Names can differ in several distant positions, or only in whitespace.
  return labels.map((label, index) =>
    labels.indexOf(label) === labels.lastIndexOf(label) ? label : `${label} (${index + 1})`,
  );
}

/** Like `createRowPlot`, but a name that does not fit beside its row gets the plot's whole width above it. */
export function createNamedRowPlot(names, { width, rowHeight, marks, ...options }) {
  const maxNameWidth = d3.max(names, (name) => name.length) * NAME_CHARACTER_WIDTH_PX;
  if (maxNameWidth <= width * MAX_NAME_MARGIN_FRACTION) {
    return createRowPlot(names, { width, rowHeight, marks, ...options });
  }
  const nameMark = Plot.text(abbreviateNames(names, Math.floor(width / NAME_CHARACTER_WIDTH_PX) - 6), {
    y: getRowIndex,
    text: Plot.identity,
    title: (_, index) => names[index],
    frameAnchor: "left",
    dy: -NAME_LINE_HEIGHT_PX,
    className: "row-names",
  });
  return createRowPlot(
    names.map(() => ""),
    {
      width,
      rowHeight: Math.max(rowHeight, 22) + NAME_LINE_HEIGHT_PX,
      marginLeft: 12,
      marginTop: NAME_LINE_HEIGHT_PX,
      marks: [...marks, nameMark],
      ...options,
    },
  );
}

/** A vertical tick in each row, at the channel `x`. */
export const createRowTicks = (rows, x) =>
  Plot.vector(rows, {
    x,
    y: getRowIndex,
    shape: "spike",
    r: 0,
    length: 16,
    anchor: "middle",
    stroke: TEXT_COLOR,
    strokeWidth: 2,
  });

export const isBelowFloor = (row) => row.coverage.estimate < row.coverage_floor;

/**
 * Plot each row's coverage against its own target and floor.
 * @param {{name: string, coverage: {estimate: number}, coverage_target: number, coverage_floor: number}[]} rows
 */
export function createCoveragePlot(rows, label, width) {
  const getCoverage = (row) => row.coverage.estimate;
  const minCoverage = d3.min(rows, (row) => Math.min(row.coverage_floor, getCoverage(row), row.coverage_target - 0.05));
  return createNamedRowPlot(
    rows.map(({ name }) => name),
    {
      width,
      rowHeight: computeClassRowHeight(rows.length),
      marginRight: 64,
      x: { ...PERCENT_AXIS, ticks: width / 110, domain: [Math.max(0, Math.floor(minCoverage * 20) / 20), 1], label },
      symbol: { type: "identity" },
      marks: [
        Plot.ruleY(rows, {
          y: getRowIndex,
          x1: "coverage_floor",
          x2: 1,
          stroke: NEUTRAL_COLOR,
          strokeOpacity: 0.4,
          strokeWidth: 9,
        }),
        createRowTicks(rows, "coverage_target"),
        Plot.dot(rows, {
          y: getRowIndex,
          x: getCoverage,
          r: 4.5,
          fill: (row) => SERIES_COLORS[isBelowFloor(row) ? 1 : 0],
          symbol: (row) => (isBelowFloor(row) ? "diamond" : "circle"),
        }),
        Plot.text(rows, {
          y: getRowIndex,
          text: (row) => formatPercent(getCoverage(row)),
          frameAnchor: "right",
          dx: 62,
        }),
      ],
    },
  );
}

/** Format a value in the target's units, as the report's text does. */
export const formatAmount = (amount) => d3.format(Math.abs(amount) >= 1000 ? ",.0f" : ".4~g")(amount);

/** Scale options for values in the target's units, and the left margin that their tick labels need. */
export function createAmountAxis(values) {
  const [low, high] = d3.extent(values);
  const scale = d3.scaleLinear().domain([low, high]).nice();
  // An SI prefix shortens large values, unless they differ only in digits that it would drop.
  const isCompact = Math.max(-low, high) >= 1e5 && high - low > Math.abs(high) / 10;
  const tickFormat = isCompact ? d3.format("~s") : scale.tickFormat(5);
  const labelLength = d3.max(scale.ticks(5), (tick) => tickFormat(tick).length) ?? 0;
  return {
    axis: { domain: scale.domain(), ticks: 5, grid: true, tickFormat },
    marginLeft: Math.max(46, labelLength * NAME_CHARACTER_WIDTH_PX + 12),
  };
}
