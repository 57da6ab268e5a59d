// Plots of the model's training record.
import {
  NEUTRAL_COLOR,
  PERCENT_AXIS,
  SERIES_COLORS,
  createLegend,
  createPlot,
  formatPercent,
  getRowIndex,
} from "../../assets/chart.js";
import { MAX_PLOTTED_CLASSES, computeClassRowHeight, createNamedRowPlot, createPanelGrid } from "./layout.js";

export function renderPriorCheck({ training }, width) {
  const fractions = training.prior_check.confidence_histogram;
  // The height follows that of the posterior check in the adjacent card.
  const classCount = Math.min(Object.keys(training.posterior_check?.classes ?? {}).length, MAX_PLOTTED_CLASSES);
  return createPlot({
    width,
    height: Math.min(width, Math.max(200, classCount * computeClassRowHeight(classCount) + 48)),
    x: { ...PERCENT_AXIS, grid: false, domain: [0, 1], label: "Confidence, before training" },
    y: { ...PERCENT_AXIS, nice: true, label: "Share of predictions" },
    marks: [
      Plot.rectY(fractions, {
        x1: (_, index) => index / fractions.length,
        x2: (_, index) => (index + 1) / fractions.length,
        y: Plot.identity,
        fill: SERIES_COLORS[0],
        insetLeft: 1,
      }),
      Plot.ruleY([0], { stroke: NEUTRAL_COLOR }),
    ],
  });
}

export function renderPosteriorCheck({ training }, width) {
  const classes = Object.entries(training.posterior_check.classes).map(([name, { low, high, observed }]) => {
    // Class frequencies differ by far more than an interval's width, so each class is centered on its own interval.
    const toOffset = (fraction) => 100 * (fraction - (low + high) / 2);
    return {
      name,
      observed,
      isInInterval: low <= observed && observed <= high,
      lowOffset: toOffset(low),
      highOffset: toOffset(high),
      observedOffset: toOffset(observed),
    };
  });
  const plottedClasses = d3.sort(classes, ({ isInInterval }) => isInInterval).slice(0, MAX_PLOTTED_CLASSES);
  const maxOffset = d3.max(plottedClasses, (entry) => Math.max(entry.highOffset, Math.abs(entry.observedOffset))) || 1;
  const truncationNote =
    plottedClasses.length < classes.length ? ` (${plottedClasses.length} of ${classes.length})` : "";
  return createNamedRowPlot(
    plottedClasses.map(({ name }) => name),
    {
      width,
      rowHeight: computeClassRowHeight(plottedClasses.length),
      marginRight: 56,
      x: {
        domain: [-maxOffset, maxOffset],
        nice: true,
        ticks: 4,
        grid: true,
        label: `Percentage points from simulated${truncationNote}`,
      },
      marks: [
        Plot.ruleY(plottedClasses, {
          y: getRowIndex,
          x1: "lowOffset",
          x2: "highOffset",
          stroke: NEUTRAL_COLOR,
          strokeOpacity: 0.4,
          strokeWidth: 9,
        }),
        Plot.dot(plottedClasses, {
          y: getRowIndex,
          x: "observedOffset",
          r: 4.5,
          fill: ({ isInInterval }) => SERIES_COLORS[isInInterval ? 0 : 1],
        }),
        Plot.text(plottedClasses, {
          y: getRowIndex,
          text: ({ observed }) => formatPercent(observed),
          frameAnchor: "right",
          dx: 54,
        }),
      ],
    },
  );
}

export function renderLearningCurves({ training: { learning_curve: points } }) {
  const pointsByMember = d3.groups(points, (point) => point.member);
  const lossDomain = d3.extent([0, ...points.flatMap((point) => [point.training_loss, point.held_out_loss])]);
  return [
    createLegend([
      ["Training objective", NEUTRAL_COLOR],
      ["Held-out loss", SERIES_COLORS[0]],
    ]),
    createPanelGrid(
      pointsByMember.map(([member, memberPoints]) => [
        member,
        (width) => renderLearningCurve(memberPoints, lossDomain, width),
      ]),
    ),
  ];
}

function renderLearningCurve(points, lossDomain, width) {
  const heldOutChannels = { x: "step", y: "held_out_loss" };
  const bestPoint = d3.least(points, (point) => point.held_out_loss);
  return createPlot({
    width,
    height: 190,
    marginLeft: 36,
    x: { ticks: 3, zero: true, label: "Step" },
    y: { domain: lossDomain, ticks: 4, grid: true, label: "Loss" },
    marks: [
      Plot.line(points, { x: "step", y: "training_loss", stroke: NEUTRAL_COLOR, strokeWidth: 2 }),
      Plot.line(points, { ...heldOutChannels, stroke: SERIES_COLORS[0], strokeWidth: 2 }),
      Plot.dot([bestPoint], { ...heldOutChannels, r: 4, fill: SERIES_COLORS[0] }),
    ],
  });
}
