// A classifier's plots. Each takes the object that `demur check --json` prints, and a width in pixels.
import {
  DASHED_LINE,
  NEUTRAL_COLOR,
  PERCENT_AXIS,
  SERIES_COLORS,
  createLegend,
  createPlot,
  formatPercent,
} from "../../assets/chart.js";
import { MAX_PLOTTED_CLASSES, computeClassRowHeight, createCoveragePlot, isBelowFloor } from "./layout.js";

export function renderReliabilityDiagram({ reliability: bins }, width) {
  const confidenceDomain = [Math.min(Math.floor(bins[0].confidence * 10) / 10, 0.5), 1];
  return createPlot({
    width,
    height: 297,
    x: { ...PERCENT_AXIS, grid: false, domain: confidenceDomain, label: "Confidence" },
    y: { ...PERCENT_AXIS, domain: [0, 1], label: "Share that was right" },
    r: { range: [2.5, 9] },
    marks: [
      Plot.line(confidenceDomain, { x: Plot.identity, y: Plot.identity, ...DASHED_LINE }),
      Plot.ruleX(bins, {
        x: "confidence",
        y1: "low",
        y2: "high",
        stroke: SERIES_COLORS[0],
        strokeOpacity: 0.45,
        strokeWidth: 2,
      }),
      Plot.dot(bins, {
        x: "confidence",
        y: "accuracy",
        r: "row_count",
        fill: SERIES_COLORS[0],
        title: (bin) =>
          `${bin.row_count} rows: confidence ${formatPercent(bin.confidence)}, accuracy ${formatPercent(bin.accuracy)}`,
      }),
    ],
  });
}

export function renderClassCoverage({ classes }, width) {
  const rows = Object.entries(classes)
    .filter(([, result]) => result.coverage)
    .map(([name, result]) => ({ name, ...result }));
  const plottedRows = d3
    .sort(
      rows,
      (row) => !isBelowFloor(row),
      (row) => row.coverage.estimate,
    )
    .slice(0, MAX_PLOTTED_CLASSES);
  const note = plottedRows.length < rows.length ? ` (lowest ${plottedRows.length} of ${rows.length} classes)` : "";
  return createCoveragePlot(plottedRows, `Coverage${note}`, width);
}

export function renderEntropyHistogram({ entropy: bins, scores }, width) {
  const getBinCenter = (bin) => (bin.low + bin.high) / 2;
  // The height follows that of the class coverage plot in the adjacent card.
  const classCount = Math.min(Object.keys(scores.classes).length, MAX_PLOTTED_CLASSES);
  const [correctColor, incorrectColor] = SERIES_COLORS;
  return [
    createLegend([
      ["Right", correctColor],
      ["Wrong", incorrectColor],
    ]),
    createPlot({
      width,
      height: Math.min(width, Math.max(200, classCount * computeClassRowHeight(classCount) + 40)),
      x: { ticks: 6, label: "Entropy (nats)" },
      y: { ...PERCENT_AXIS, nice: true, label: "Share of each group" },
      marks: [
        Plot.rectY(bins, { x1: "low", x2: getBinCenter, y: "correct_fraction", fill: correctColor, insetLeft: 1.5 }),
        Plot.rectY(bins, {
          x1: getBinCenter,
          x2: "high",
          y: "incorrect_fraction",
          fill: incorrectColor,
          insetRight: 1.5,
        }),
        Plot.ruleY([0], { stroke: NEUTRAL_COLOR }),
      ],
    }),
  ];
}
