// The view of a classifier's predictions.
import {
  PERCENT_AXIS,
  SERIES_COLORS,
  TEXT_COLOR,
  createElement,
  createRowPlot,
  formatPercent,
  getRowIndex,
} from "../../assets/chart.js";
import { formatDistinctly, formatList, formatNumber, quoteName } from "../format.js";
import { createFigure, createRowTracks, createSampleDots, jitterSamples, renderUncertaintyBar } from "./figures.js";

/** How many of the most probable classes are plotted until the user asks for all. */
const TOP_CLASS_COUNT = 6;
/** A line that stays below this probability clutters the baseline: it gets no label, or among many classes no line. */
const MIN_PEAK_PROBABILITY = 0.05;

const hasColorPerClass = (classes) => classes.length <= SERIES_COLORS.length;

/** @implements {import("../results.js").TaskView} */
export class ClassificationView {
  #model;

  /** @param {import("../api.js").Model} model */
  constructor(model) {
    this.#model = model;
  }

  describeTarget() {
    return `${this.#model.classes.length} classes`;
  }

  formatPrediction({ label }) {
    return label;
  }

  describePrediction({ label, probabilities, prediction_set: predictionSet, decision }) {
    const { classes, thresholds } = this.#model;
    const sentences = [`Prediction set: ${formatList(predictionSet)}.`];
    if (decision === "refer")
      sentences.unshift(`${thresholds.miss_costs ? "Least costly label" : "Best guess"}: ${label}.`);
    const mostProbableClass = d3.greatest(classes, (name) => probabilities[name]);
    if (probabilities[mostProbableClass] > probabilities[label]) {
      sentences.push(
        `${quoteName(mostProbableClass)} is more probable, at ${formatPercent(probabilities[mostProbableClass])},`,
        `but missing ${quoteName(label)} costs ${formatNumber(thresholds.miss_costs[label])}`,
        `against ${formatNumber(thresholds.miss_costs[mostProbableClass])}.`,
      );
    }
    return sentences.join(" ");
  }

  /** Mirrors `ClassificationTask`, because the response does not say which rule made a row `uncertain`. */
  evaluateRules(prediction) {
    const { thresholds } = this.#model;
    return [
      evaluateConfidenceRule(thresholds, prediction),
      ...(thresholds.max_error === null ? [] : [evaluateSetRule(prediction)]),
      ...(thresholds.review_cost === null ? [] : [evaluateCostRule(thresholds, prediction)]),
    ];
  }

  createFigures() {
    const { classes } = this.#model;
    let showsAllClasses = false;
    const toggle = createElement("button", { type: "button", hidden: classes.length <= TOP_CLASS_COUNT });
    const probabilityFigure = createFigure({
      id: "probabilities",
      title: "Probability of each class",
      controls: [toggle],
      caption:
        "Each dot is one sample, the prediction of one plausible network, and the bar is their mean: " +
        "the wider the spread, the less the model knows.",
      renderPlot(prediction, width) {
        toggle.textContent = showsAllClasses ? `Show the top ${TOP_CLASS_COUNT}` : `Show all ${classes.length}`;
        return renderProbabilities(classes, prediction, showsAllClasses, width);
      },
    });
    toggle.onclick = () => {
      showsAllClasses = !showsAllClasses;
      probabilityFigure.redrawPlot();
    };
    const uncertaintyFigure = createFigure({
      id: "uncertainty",
      title: "Where the uncertainty comes from",
      caption:
        "More training rows would reduce the model uncertainty, and only better columns the noise; " +
        "a full bar means that all classes are equally likely.",
      renderPlot: (prediction, width) => renderUncertainty(classes, prediction, width),
    });
    return [probabilityFigure, uncertaintyFigure];
  }

  createSweepData({ label }, predictions) {
    const { classes } = this.#model;
    const series = selectSweptClasses(classes, label, predictions).map((name, seriesIndex) => ({
      name,
      color: SERIES_COLORS[seriesIndex],
      means: predictions.map(({ probabilities }) => probabilities[name]),
      // Many wide bands overlap and become unreadable.
      bands: hasColorPerClass(classes) || name === label ? [predictions.map(({ interval }) => interval[name])] : [],
    }));
    return {
      series,
      legend: series.map(({ name, color }) => [name, color]),
      axis: { ...PERCENT_AXIS, domain: [0, 1], label: "Probability" },
      minLabeledMean: MIN_PEAK_PROBABILITY,
      caption: `The shading holds 90% of the samples${hasColorPerClass(classes) ? "" : ` for ${quoteName(label)}`}.`,
    };
  }
}

function evaluateConfidenceRule({ confidence_threshold: threshold }, { label, probabilities }) {
  const confidence = probabilities[label];
  // The server compares in float32.
  const isMet = Math.fround(confidence) >= Math.fround(threshold);
  if (!threshold) return { isMet, message: `The model is ${formatPercent(confidence)} sure of ${quoteName(label)}.` };
  const [actual, required] = formatDistinctly([confidence, threshold], formatPercent, "%");
  return { isMet, message: `The model is ${actual} sure, where it needs ${required}.` };
}

function evaluateSetRule({ label, prediction_set: predictionSet }) {
  const otherClasses = predictionSet.filter((name) => name !== label).map(quoteName);
  const message = otherClasses.length
    ? `The prediction set has more than one class: the model cannot rule out ${formatList(otherClasses)}.`
    : "The prediction set has no other class.";
  return { isMet: !otherClasses.length, message };
}

function evaluateCostRule({ miss_costs: missCosts, review_cost: reviewCost }, { label, probabilities }) {
  const otherClasses = Object.keys(probabilities).filter((name) => name !== label);
  const expectedCost = d3.sum(otherClasses, (name) => probabilities[name] * (missCosts?.[name] ?? 1));
  const isMet = expectedCost <= reviewCost;
  const [actual, limit] = formatDistinctly([expectedCost, reviewCost], d3.format(".3~r"), "r");
  const comparison = isMet ? "is within" : "exceeds";
  return { isMet, message: `The label's expected cost, ${actual}, ${comparison} the review cost, ${limit}.` };
}

/** Return every class if each has a color; otherwise `label` and the classes with the highest peak probabilities. */
function selectSweptClasses(classes, label, predictions) {
  if (hasColorPerClass(classes)) return classes;
  const getPeakProbability = (name) => d3.max(predictions, ({ probabilities }) => probabilities[name]);
  const otherClasses = classes.filter((name) => name !== label && getPeakProbability(name) >= MIN_PEAK_PROBABILITY);
  return [label, ...d3.sort(otherClasses, (name) => -getPeakProbability(name))].slice(0, SERIES_COLORS.length);
}

function renderProbabilities(classes, { label, probabilities, draws }, showsAllClasses, width) {
  const getProbability = (name) => probabilities[name];
  // A short list keeps the model's class order, so that rows do not move while the user edits a value.
  const orderedClasses = classes.length > TOP_CLASS_COUNT ? d3.sort(classes, (name) => -getProbability(name)) : classes;
  // With miss costs, the label can be an improbable class.
  const plottedClasses = orderedClasses.filter(
    (name, rank) => showsAllClasses || rank < TOP_CLASS_COUNT || name === label,
  );
  const samplePoints = plottedClasses.flatMap((name, rowIndex) =>
    jitterSamples(draws[name], rowIndex, SERIES_COLORS[hasColorPerClass(classes) ? rowIndex : 0]),
  );
  const rowHeight = plottedClasses.length > 3 ? 30 : 44;
  return createRowPlot(plottedClasses, {
    width,
    rowHeight,
    marginRight: 64,
    x: { ...PERCENT_AXIS, ticks: width < 480 ? 2 : 5, domain: [0, 1], label: "Probability" },
    marks: [
      createRowTracks(plottedClasses.length, [0, 1], rowHeight * 0.76),
      createSampleDots(samplePoints),
      Plot.ruleX(plottedClasses, {
        x: getProbability,
        y1: (_, rowIndex) => rowIndex - 0.38,
        y2: (_, rowIndex) => rowIndex + 0.38,
        stroke: TEXT_COLOR,
        strokeWidth: 3,
      }),
      Plot.text(plottedClasses, {
        y: getRowIndex,
        text: (name) => formatPercent(getProbability(name)),
        frameAnchor: "right",
        dx: 62,
        fontWeight: 600,
        fontSize: 13,
      }),
    ],
  });
}

/** Render the entropy as a stacked bar of its aleatoric and epistemic parts, in nats. */
function renderUncertainty(classes, { entropy, mutual_information: epistemic }, width) {
  const aleatoric = Math.max(0, entropy - epistemic);
  const maxEntropy = Math.log(classes.length);
  return renderUncertaintyBar(
    [`Noise in the data: ${aleatoric.toFixed(3)}`, aleatoric],
    [`Model uncertainty: ${epistemic.toFixed(3)}`, epistemic],
    { domain: [0, maxEntropy], label: `Entropy: ${entropy.toFixed(3)} of at most ${maxEntropy.toFixed(3)} nats` },
    width,
  );
}
