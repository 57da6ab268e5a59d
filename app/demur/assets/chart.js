// Colors, axes and plot constructors that every chart uses. `Plot` and `d3` are globals from the bundled libraries.

/** The categorical palette of theme.css. */
export const SERIES_COLORS = [0, 1, 2, 3, 4].map((index) => `var(--series-${index})`);
export const TEXT_COLOR = "var(--text)";
export const MUTED_COLOR = "var(--muted)";
export const NEUTRAL_COLOR = "var(--neutral)";
export const SURFACE_COLOR = "var(--surface)";
export const SUBTLE_COLOR = "var(--surface-subtle)";
export const DASHED_LINE = { stroke: MUTED_COLOR, strokeDasharray: "4 4" };
/** Scale options that label fractions from 0 to 1 as percentages. */
export const PERCENT_AXIS = { tickFormat: d3.format("~%"), ticks: 5, grid: true };

/** The approximate mean width of a character of axis text. */
const CHARACTER_WIDTH_PX = 7;
/** Row labels are truncated to this fraction of the plot's width. */
const MAX_LABEL_WIDTH_FRACTION = 0.3;

/**
 * Format a fraction as a percentage. Only exactly 0 and exactly 1 give 0.0% and 100.0%.
 * @param {number} fraction
 */
export function formatPercent(fraction) {
  if (fraction > 0 && fraction < 0.0005) return "<0.1%";
  return fraction < 1 && fraction >= 0.9995 ? ">99.9%" : d3.format(".1%")(fraction);
}

/**
 * Create an element. String children become text nodes, so they are never parsed as HTML.
 * @param {string} tag
 * @param {object} properties
 * @param {...(Node|string)} children
 */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** @param {[label: string, background: string][]} entries */
export function createLegend(entries) {
  const items = entries.map(([label, background]) =>
    createElement("span", {}, createElement("i", { style: `background: ${background}` }), label),
  );
  return createElement("div", { className: "legend" }, ...items);
}

/** Call `Plot.plot` with demur's default margins and axes. */
export function createPlot({ x, y, ...options }) {
  const axisDefaults = { tickSize: 0, tickPadding: 8, labelArrow: "none" };
  return Plot.plot({
    height: 270,
    marginTop: 30,
    marginRight: 20,
    marginBottom: 42,
    marginLeft: 46,
    x: { ...axisDefaults, labelAnchor: "center", labelOffset: 38, ...x },
    y: { ...axisDefaults, ...y },
    ...options,
  });
}

/** The `y` channel of a row plot's mark that has one datum per row. */
export const getRowIndex = (_, index) => index;

/**
 * Create a plot with one row per label. Marks give `y` as an index into `labels`, so labels need not be unique.
 * @param {string[]} labels
 */
export function createRowPlot(labels, { width, rowHeight = 24, marks, ...options }) {
  const maxLabelLength = Math.min(
    d3.max(labels, (label) => label.length),
    Math.floor((width * MAX_LABEL_WIDTH_FRACTION) / CHARACTER_WIDTH_PX),
  );
  const [marginTop, marginBottom] = [6, 42];
  return createPlot({
    width,
    height: labels.length * rowHeight + marginTop + marginBottom,
    marginTop,
    marginBottom,
    marginLeft: maxLabelLength * CHARACTER_WIDTH_PX + 20,
    y: { type: "linear", domain: [labels.length - 0.5, -0.5], axis: null },
    marks: [
      Plot.text(labels, {
        y: getRowIndex,
        text: (label) => truncateLabel(label, maxLabelLength),
        title: (label) => label,
        frameAnchor: "left",
        textAnchor: "end",
        dx: -12,
      }),
      ...marks,
    ],
    ...options,
  });
}

/** Truncate to `maxLength` code points. The middle is removed, because long names often differ only at one end. */
export function truncateLabel(label, maxLength) {
  const characters = [...label.replace(/\s+/g, " ")];
  if (characters.length <= maxLength) return characters.join("");
  const suffixLength = Math.floor((maxLength - 1) / 2);
  return [...characters.slice(0, maxLength - 1 - suffixLength), "…", ...characters.slice(-suffixLength)].join("");
}

/** Maps each container to its render function and the width of its last rendering. */
const mountedPlots = new WeakMap();
const resizeObserver = new ResizeObserver((entries) => {
  // Rendering changes the height, which the browser reports as a resize loop if it happens inside this callback.
  requestAnimationFrame(() => {
    for (const { target } of entries) {
      const { renderPlot, width } = mountedPlots.get(target);
      if (target.clientWidth !== width) mountPlot(target, renderPlot);
    }
  });
});

/**
 * Render into `container` at its width, and again whenever the width changes. Scaling the SVG would scale its text.
 * @param {HTMLElement} container
 * @param {(width: number) => Node | Node[]} renderPlot
 */
export function mountPlot(container, renderPlot) {
  const width = container.clientWidth;
  if (!mountedPlots.has(container)) resizeObserver.observe(container);
  mountedPlots.set(container, { renderPlot, width });
  if (width) container.replaceChildren(...[renderPlot(width)].flat());
}
