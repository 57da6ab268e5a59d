// Plots of column drift. The columns arrive sorted by shift / limit, in descending order.
import {
  NEUTRAL_COLOR,
  PERCENT_AXIS,
  SERIES_COLORS,
  createLegend,
  formatPercent,
  getRowIndex,
} from "../../assets/chart.js";
import { createNamedRowPlot, createPanelGrid, createRowTicks } from "./layout.js";

/** The table below the plot lists every column. */
const MAX_PLOTTED_COLUMNS = 20;
const HISTOGRAMS_PER_ROW = 3;

export function renderColumnShifts({ drift: columns }, width) {
  const plottedColumns = columns.slice(0, MAX_PLOTTED_COLUMNS);
  const truncationNote =
    plottedColumns.length < columns.length ? ` (top ${plottedColumns.length} of ${columns.length} columns)` : "";
  return [
    createLegend([
      ["Within its limit", SERIES_COLORS[0]],
      ["Drifted", SERIES_COLORS[1]],
    ]),
    createNamedRowPlot(
      plottedColumns.map(({ column }) => column),
      {
        width,
        rowHeight: 20,
        marginRight: 56,
        x: { ...PERCENT_AXIS, ticks: 4, zero: true, nice: true, label: `Shift${truncationNote}` },
        marks: [
          Plot.ruleY(plottedColumns, {
            y: getRowIndex,
            x: "shift",
            stroke: ({ drifted }) => SERIES_COLORS[drifted ? 1 : 0],
            strokeWidth: 12,
          }),
          createRowTicks(plottedColumns, "limit"),
          Plot.text(plottedColumns, {
            y: getRowIndex,
            text: ({ shift }) => formatPercent(shift),
            frameAnchor: "right",
            dx: 54,
          }),
        ],
      },
    ),
  ];
}

/** Render one row of histograms, or two if the drifted columns do not fit in one. */
export function renderColumnHistograms({ drift: columns }) {
  const panelRowCount = columns.filter(({ drifted }) => drifted).length > HISTOGRAMS_PER_ROW ? 2 : 1;
  const plottedColumns = columns.slice(0, panelRowCount * HISTOGRAMS_PER_ROW);
  return [
    createLegend([
      ["Training", NEUTRAL_COLOR],
      ["This table", SERIES_COLORS[0]],
    ]),
    createPanelGrid(plottedColumns.map(({ column, bins }) => [column, (width) => renderColumnHistogram(bins, width)])),
  ];
}

function renderColumnHistogram(bins, width) {
  const createBars = (x, stroke, dy) => Plot.ruleY(bins, { y: getRowIndex, x, stroke, dy, strokeWidth: 6 });
  return createNamedRowPlot(
    bins.map((bin) => bin.label),
    {
      width,
      rowHeight: 19,
      x: { ...PERCENT_AXIS, ticks: 3, zero: true, nice: true, label: "Share of rows" },
      marks: [createBars("training_fraction", NEUTRAL_COLOR, -3), createBars("table_fraction", SERIES_COLORS[0], 3)],
    },
  );
}
