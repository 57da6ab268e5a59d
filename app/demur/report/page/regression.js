// A regression's plots. Each takes the object that `demur check --json` prints, and a width in pixels.
import { DASHED_LINE, SERIES_COLORS, createPlot, formatPercent } from "../../assets/chart.js";
import { createAmountAxis, createCoveragePlot, formatAmount } from "./layout.js";

export function renderPredictionDensity({ prediction_density: cells }, width) {
  const { axis, marginLeft } = createAmountAxis(cells.flatMap((cell) => [cell.predicted, cell.true]));
  return createPlot({
    width,
    height: 320,
    marginLeft,
    x: { ...axis, ticks: Math.min(5, width / (marginLeft + 30)), label: "Predicted" },
    y: { ...axis, label: "True" },
    r: { range: [1.2, 7] },
    marks: [
      Plot.dot(cells, {
        x: "predicted",
        y: "true",
        r: "fraction",
        fill: SERIES_COLORS[0],
        fillOpacity: 0.6,
        title: (cell) => `${formatPercent(cell.fraction)} of rows`,
      }),
      Plot.line(axis.domain, { x: Plot.identity, y: Plot.identity, ...DASHED_LINE }),
    ],
  });
}

export function renderWidthCoverage({ width_coverage: bins }, width) {
  const rows = bins.map((bin) => ({
    name: `Width ${formatAmount(bin.min_width)} to ${formatAmount(bin.max_width)}`,
    ...bin,
  }));
  return createCoveragePlot(rows, "Coverage", width);
}
