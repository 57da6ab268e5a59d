// The view of a regression model's predictions.
import {
  PERCENT_AXIS,
  SERIES_COLORS,
  TEXT_COLOR,
  createLegend,
  createRowPlot,
  formatPercent,
} from "../../assets/chart.js";
import { createRangeFormatter, formatNumber, formatRange } from "../format.js";
import {
  createFigure,
  createRowTracks,
  createSampleDots,
  generateAxisTicks,
  jitterSamples,
  renderUncertaintyBar,
} from "./figures.js";

const [MEAN_COLOR, , TOLERANCE_COLOR] = SERIES_COLORS;
const ROW_HEIGHT_PX = 36;
/** The margin on each side of the plotted values, as a fraction of their range. */
const AXIS_PADDING_FRACTION = 0.06;

const formatLevel = d3.format(".3~p");
const createTint = (color, percentage) => `color-mix(in srgb, ${color} ${percentage}%, transparent)`;

/** @implements {import("../results.js").TaskView} */
export class RegressionView {
  #model;

  /** @param {import("../api.js").Model} model */
  constructor(model) {
    this.#model = model;
  }

  describeTarget() {
    return "regression";
  }

  formatPrediction({ mean, prediction_interval: interval }) {
    return createRangeFormatter(interval)(mean);
  }

  describePrediction(prediction) {
    const bestGuess = prediction.decision === "refer" ? `Best guess: ${this.formatPrediction(prediction)}. ` : "";
    return `${bestGuess}Prediction interval: ${formatRange(prediction.prediction_interval)}.`;
  }

  /** A regression policy has at most one rule, so the reason `uncertain` identifies it. */
  evaluateRules({ reasons, prediction_interval: [low, high] }) {
    const { thresholds } = this.#model;
    const isMet = !reasons.some(({ code }) => code === "uncertain");
    if (thresholds.max_interval_width !== null) {
      const width = thresholds.is_non_negative && low === 0 ? "before clipping at zero" : formatNumber(high - low);
      const comparison = `${isMet ? "is within" : "exceeds"} the limit of ${formatNumber(thresholds.max_interval_width)}`;
      return [{ isMet, message: `The prediction interval's width, ${width}, ${comparison}.` }];
    }
    if (thresholds.tolerance === null) return [];
    const probability = `The probability of missing by at most ${formatTolerance(thresholds)}`;
    const comparison = `${isMet ? "reaches" : "is under"} the required ${formatPercent(thresholds.confidence_threshold)}`;
    return [{ isMet, message: `${probability} ${comparison}.` }];
  }

  createFigures() {
    const hasTolerance = this.#model.thresholds.tolerance !== null;
    return [
      createFigure({
        id: "estimate",
        title: "The predicted value",
        caption:
          "Each dot is one sample, the mean of one plausible network, and the line is their mean. " +
          "The prediction interval also covers the noise." +
          (hasTolerance ? " A true value outside the tolerance makes the prediction an error." : ""),
        renderPlot: (prediction, width) => renderEstimate(this.#model, prediction, width),
      }),
      createFigure({
        id: "uncertainty",
        title: "Where the uncertainty comes from",
        caption:
          "More training rows would reduce the model uncertainty, and only better columns the noise. " +
          "The numbers are standard deviations, whose squares add up.",
        renderPlot: renderUncertainty,
      }),
    ];
  }

  createSweepData(_, predictions) {
    const { target } = this.#model;
    const bands = ["prediction_interval", "interval"].map((field) =>
      predictions.map((prediction) => prediction[field]),
    );
    return {
      series: [{ name: target, color: MEAN_COLOR, means: predictions.map(({ mean }) => mean), bands }],
      legend: [
        ["Mean", MEAN_COLOR],
        ["90% of the samples' means", createTint(MEAN_COLOR, 40)],
        ["Prediction interval", createTint(MEAN_COLOR, 22)],
      ],
      axis: createTargetAxis(target, bands.flat(2)),
      minLabeledMean: Infinity,
      caption: "",
    };
  }
}

const formatTolerance = ({ tolerance, is_tolerance_relative: isRelative }) =>
  isRelative ? `${formatLevel(tolerance)} of the true value` : formatNumber(tolerance);

/** Return the range of true values for which the prediction `mean` is not an error. */
function computeToleranceRange({ tolerance, is_tolerance_relative: isRelative, is_non_negative: isNonNegative }, mean) {
  // A relative tolerance is a fraction of the true value, not of `mean`.
  if (isRelative) return d3.sort([mean / (1 + tolerance), mean / (1 - tolerance)]);
  return [Math.max(mean - tolerance, isNonNegative ? 0 : -Infinity), mean + tolerance];
}

function createTargetAxis(label, values) {
  const [min, max] = d3.extent(values);
  const padding = (max - min) * AXIS_PADDING_FRACTION || 1;
  const domain = [min >= 0 ? Math.max(0, min - padding) : min - padding, max + padding];
  return { domain, label, grid: true, tickFormat: createRangeFormatter(domain) };
}

function renderEstimate({ target, thresholds }, { mean, draws, prediction_interval: interval }, width) {
  const level = formatLevel(thresholds.interval_coverage ?? thresholds.coverage);
  const bars = [{ name: "Interval", text: `${level} prediction interval`, range: interval, color: MEAN_COLOR }];
  if (thresholds.tolerance !== null) {
    const range = computeToleranceRange(thresholds, mean);
    bars.push({ name: "Tolerance", text: `Within ${formatTolerance(thresholds)}`, range, color: TOLERANCE_COLOR });
  }
  const axis = createTargetAxis(target, [...draws, ...bars.flatMap(({ range }) => range)]);
  const rowNames = ["Samples", ...bars.map(({ name }) => name)];
  return [
    createLegend([
      [`Mean: ${createRangeFormatter(interval)(mean)}`, TEXT_COLOR],
      ...bars.map(({ text, range, color }) => [`${text}: ${formatRange(range)}`, color]),
    ]),
    createRowPlot(rowNames, {
      width,
      rowHeight: ROW_HEIGHT_PX,
      x: { ...axis, ticks: generateAxisTicks(axis.domain, Math.max(2, width / 160)) },
      marks: [
        createRowTracks(rowNames.length, axis.domain, ROW_HEIGHT_PX * 0.76),
        createSampleDots(jitterSamples(draws, 0, MEAN_COLOR)),
        bars.map(({ range: [x1, x2], color }, index) =>
          Plot.ruleY([index + 1], { x1, x2, stroke: color, strokeWidth: 12 }),
        ),
        Plot.ruleX([mean], { stroke: TEXT_COLOR, strokeWidth: 2 }),
      ],
    }),
  ];
}

/** Render the predictive variance as its aleatoric and epistemic fractions, by the law of total variance. */
function renderUncertainty({ std, predictive_std: predictiveStd }, width) {
  const noiseStd = Math.sqrt(Math.max(0, predictiveStd ** 2 - std ** 2));
  const epistemicFraction = std && Math.min(1, (std / predictiveStd) ** 2);
  return renderUncertaintyBar(
    [`Noise in the data: ±${formatNumber(noiseStd)}`, 1 - epistemicFraction],
    [`Model uncertainty: ±${formatNumber(std)}`, epistemicFraction],
    {
      ...PERCENT_AXIS,
      grid: false,
      domain: [0, 1],
      label: `Share of the variance (±${formatNumber(predictiveStd)} in all)`,
    },
    width,
  );
}
