// The error of the accepted rows against the share referred, for either task.
import {
  DASHED_LINE,
  MUTED_COLOR,
  NEUTRAL_COLOR,
  PERCENT_AXIS,
  SERIES_COLORS,
  SURFACE_COLOR,
  TEXT_COLOR,
  createLegend,
  createPlot,
  formatPercent,
} from "../../assets/chart.js";
import { createAmountAxis, formatAmount } from "./layout.js";

const DASHED_SWATCH = `repeating-linear-gradient(90deg, ${MUTED_COLOR} 0 4px, transparent 0 6px) center / 100% 2px no-repeat`;
const DOT_SWATCH = `radial-gradient(closest-side, ${TEXT_COLOR} 90%, transparent)`;

/** The curve is an error rate or, for a model that does not define an error, an RMSE. */
function selectErrorMeasure({ risk: points, scores, expected }) {
  const { accepted_error: errorRate, accepted_rmse: rmse } = scores ?? expected;
  if (expected.error !== null) {
    return {
      error: errorRate,
      formatError: (error) => `${formatPercent(error)} wrong`,
      y: { ...PERCENT_AXIS, zero: true, nice: true, label: "Error among accepted rows" },
    };
  }
  const errors = points.flatMap((point) => [point.error, point.expected_error]);
  const { axis, marginLeft } = createAmountAxis([0, rmse, ...errors]);
  const formatError = (error) => `RMSE ${formatAmount(error)}`;
  return { error: rmse, formatError, y: { ...axis, label: "RMSE of accepted rows" }, marginLeft };
}

export function renderRiskCurve(evaluation, width) {
  const { risk: points, scores, expected, thresholds } = evaluation;
  const { error, formatError, ...axisOptions } = selectErrorMeasure(evaluation);
  const operatingPoints = error === null ? [] : [[expected.referred, error]];
  const errorText = error === null ? "" : `, ${scores ? "" : "estimated "}${formatError(error)}`;
  const errorTargets = thresholds.max_error === null ? [] : [thresholds.max_error];
  const expectedColor = scores ? NEUTRAL_COLOR : SERIES_COLORS[0];
  return [
    // The operating point is described here, because text beside it could cover a curve.
    createLegend([
      [`This model: ${formatPercent(expected.referred)} referred${errorText}`, error === null ? "none" : DOT_SWATCH],
      ...(scores ? [["Measured", SERIES_COLORS[0]]] : []),
      ["The model's estimate", expectedColor],
      ...errorTargets.map((target) => [`Target ${formatPercent(target)}`, DASHED_SWATCH]),
    ]),
    createPlot({
      width,
      x: { ...PERCENT_AXIS, grid: false, domain: [0, 1], label: "Share of rows referred" },
      ...axisOptions,
      marks: [
        Plot.ruleY(errorTargets, DASHED_LINE),
        Plot.line(points, { x: "referral_rate", y: "expected_error", stroke: expectedColor, strokeWidth: 2 }),
        scores && Plot.line(points, { x: "referral_rate", y: "error", stroke: SERIES_COLORS[0], strokeWidth: 2 }),
        Plot.dot(operatingPoints, { r: 6, fill: TEXT_COLOR, stroke: SURFACE_COLOR, strokeWidth: 2 }),
      ],
    }),
  ];
}
