// The figure element, and the marks that the views of both tasks use.
import {
  NEUTRAL_COLOR,
  SUBTLE_COLOR,
  TEXT_COLOR,
  createElement,
  createLegend,
  createPlot,
  mountPlot,
} from "../../assets/chart.js";

/** More dots than this in one row only overplot. */
const MAX_PLOTTED_SAMPLES = 256;
/** Its multiples modulo 1 are a low-discrepancy sequence: even jitter that is the same for every prediction. */
const INVERSE_GOLDEN_RATIO = 0.618034;

/**
 * Create a card with a plot of one prediction.
 * @param {{id: string, title: string, caption: string, controls?: Node[],
 *   renderPlot: (prediction: object, width: number) => Node | Node[]}} options
 */
export function createFigure({ id, title, caption, controls = [], renderPlot }) {
  const header = createElement("div", { className: "card-header" }, createElement("h2", {}, title), ...controls);
  const plot = createElement("div", { id, className: "plot" });
  let shownPrediction;
  const redrawPlot = () => mountPlot(plot, (width) => renderPlot(shownPrediction, width));
  return {
    element: createElement("figure", { className: "card" }, header, plot, createElement("figcaption", {}, caption)),
    redrawPlot,
    showPrediction(prediction) {
      shownPrediction = prediction;
      redrawPlot();
    },
  };
}

/** Return the points of `createSampleDots` for the posterior samples `draws`, in row `rowIndex` of a row plot. */
export function jitterSamples(draws, rowIndex, fill) {
  // Subsample with a stride, because adjacent samples may come from the same ensemble member.
  const stride = Math.ceil(draws.length / MAX_PLOTTED_SAMPLES);
  return draws
    .filter((_, index) => index % stride === 0)
    .map((x, index) => ({ x, y: rowIndex + 0.56 * (((index * INVERSE_GOLDEN_RATIO) % 1) - 0.5), fill }));
}

export const createSampleDots = (points) =>
  Plot.dot(points, { x: "x", y: "y", fill: "fill", r: 2.8, fillOpacity: 0.45 });

/** Return about `tickCount` ticks, or more if that gives fewer than the two that show an axis's scale. */
export const generateAxisTicks = ([start, stop], tickCount) =>
  d3.ticks(start, stop, tickCount).length < 2
    ? d3.ticks(start, stop, tickCount + 1.5)
    : d3.ticks(start, stop, tickCount);

/** Create the background of each row of a row plot, `trackHeight` pixels high. */
export const createRowTracks = (rowCount, [x1, x2], trackHeight) =>
  Plot.ruleY(d3.range(rowCount), { x1, x2, stroke: SUBTLE_COLOR, strokeOpacity: 0.6, strokeWidth: trackHeight });

/** Render a stacked bar of the aleatoric and the epistemic uncertainty, each given as [legend text, amount]. */
export function renderUncertaintyBar([aleatoricText, aleatoric], [epistemicText, epistemic], axis, width) {
  const createSegment = (x1, x2, fill) => Plot.rect([0], { x1, x2, fill });
  return [
    createLegend([
      [aleatoricText, NEUTRAL_COLOR],
      [epistemicText, TEXT_COLOR],
    ]),
    createPlot({
      width,
      height: 64,
      marginTop: 0,
      marginLeft: 8,
      marginRight: 14,
      x: { ticks: 5, ...axis },
      marks: [
        createSegment(...axis.domain, SUBTLE_COLOR),
        createSegment(0, aleatoric, NEUTRAL_COLOR),
        createSegment(aleatoric, aleatoric + epistemic, TEXT_COLOR),
      ],
    }),
  ];
}
