// The sweep: predictions as one column varies while the other columns are fixed.
import {
  DASHED_LINE,
  MUTED_COLOR,
  SUBTLE_COLOR,
  SURFACE_COLOR,
  TEXT_COLOR,
  createLegend,
  createPlot,
  createRowPlot,
  truncateLabel,
} from "../assets/chart.js";
import { getCategoryValues, getScale, getTrainingRange, isIntegerColumn } from "./columns.js";
import { createRowTracks, generateAxisTicks } from "./views/figures.js";

/**
 * @typedef {object} Sweep
 * @property {import("./api.js").Column} column
 * @property {import("./api.js").Value[]} values
 * @property {number} currentIndex The index of the row's own value in `values`, or -1 if it has no position.
 *
 * @typedef {object} SweepData What a task's view plots. `means` and each band have one entry per swept value.
 * @property {{name: string, color: string, means: number[], bands: [number, number][][]}[]} series
 * @property {[label: string, background: string][]} legend
 * @property {{domain: [number, number], label: string, tickFormat: (value: number) => string}} axis
 * @property {number} minLabeledMean A line gets a label if its peak reaches this value.
 * @property {string} caption
 */

/** Enough for a smooth line, and few enough for one small request. Approximate, because steps are tick intervals. */
const SWEEP_POINT_COUNT = 80;
/** How far the sweep extends past each end of the training range, as a fraction of that range. */
const EXTRAPOLATION_FRACTION = 0.25;
const MAX_SWEPT_CATEGORIES = 20;
const MAX_LINE_LABEL_LENGTH = 14;
const REFERRAL_COLOR = "var(--warn)";
/** The distance of the strip that marks referred values below the y axis, as a fraction of that axis. */
const REFERRAL_STRIP_OFFSET = 0.08;
const DIGIT_WIDTH_PX = 7;
const BAND_OPACITY = 0.22;

/**
 * Choose the values to sweep. They include the row's own value and the exact ends of the training range.
 * @param {import("./api.js").Column} column
 * @returns {Sweep}
 */
export function createSweep(column, currentValue, exampleValue) {
  if (column.categories) {
    const values = [...new Set([...getCategoryValues(column).slice(0, MAX_SWEPT_CATEGORIES), currentValue])];
    return { column, values, currentIndex: values.indexOf(currentValue) };
  }
  const { toCoordinate, toValue, limits } = getScale(column);
  const [min, max] = getTrainingRange(column);
  const current = toCoordinate(currentValue);
  const isInteger = isIntegerColumn(column, exampleValue);
  const margin = Math.max((max - min) * EXTRAPOLATION_FRACTION || 1, isInteger ? 1 : 0);
  // Ticks are round numbers. Interpolation would give values such as -7e-18, just outside a range that starts at 0.
  const generateTicks = ([start, stop]) =>
    d3.ticks(start, stop, Math.min(SWEEP_POINT_COUNT, isInteger ? Math.floor(stop - start) : Infinity));
  const range = [min - margin, max + margin];
  // The second range differs from the first only for a distant value, which the lines must reach.
  const ticks = [range, d3.extent([...range, current])].flatMap(generateTicks);
  const valuesByCoordinate = new Map([
    ...ticks.filter((tick) => limits[0] <= tick && tick <= limits[1]).map((tick) => [tick, toValue(tick)]),
    [min, column.min],
    [max, column.max],
    ...(Number.isNaN(current) ? [] : [[current, currentValue]]),
  ]);
  const coordinates = d3.sort(valuesByCoordinate.keys());
  const values = coordinates.map((coordinate) => valuesByCoordinate.get(coordinate));
  return { column, values, currentIndex: coordinates.indexOf(current) };
}

export function formatSweepCaption({ column, currentIndex }, { caption }) {
  const sentences = column.categories
    ? [
        "A square marks a value that would be referred.",
        column.categories.length > MAX_SWEPT_CATEGORIES &&
          `The first ${MAX_SWEPT_CATEGORIES} of the column's ${column.categories.length} values are shown.`,
      ]
    : [
        "The gray areas are outside the training range, where the model is guessing.",
        currentIndex < 0 &&
          `This row is not marked, because its value is missing${column.kind === "date" ? " or not YYYY-MM-DD" : ""}.`,
      ];
  return [caption, ...sentences].filter(Boolean).join(" ");
}

/**
 * @param {Sweep} sweep
 * @param {SweepData} data
 * @param {boolean[]} referredMask Whether each swept value would be referred.
 */
export function renderSweep(sweep, data, referredMask, width) {
  const referredIndices = d3.range(referredMask.length).filter((index) => referredMask[index]);
  const renderPlot = sweep.column.categories ? renderCategoricalSweep : renderContinuousSweep;
  return [createLegend(data.legend), renderPlot(sweep, data, referredIndices, width)];
}

function renderContinuousSweep({ column, values, currentIndex }, data, referredIndices, width) {
  const { series, axis } = data;
  const { toCoordinate, toAxisValue, axisType } = getScale(column);
  const coordinates = values.map(toCoordinate);
  const xValues = coordinates.map(toAxisValue);
  const xDomain = [xValues[0], xValues.at(-1)];
  const [trainingMin, trainingMax] = getTrainingRange(column).map(toAxisValue);
  const extrapolationRanges = [
    [xDomain[0], trainingMin],
    [trainingMax, xDomain[1]],
  ];
  const [y1, y2] = axis.domain;
  const stripY = y1 - REFERRAL_STRIP_OFFSET * (y2 - y1);
  const yTicks = d3.ticks(y1, y2, 5);
  const getMidpoint = (index, neighborIndex) =>
    toAxisValue((coordinates[index] + (coordinates[neighborIndex] ?? coordinates[index])) / 2);
  const currentIndices = currentIndex < 0 ? [] : [currentIndex];
  const currentX = xValues[currentIndex];
  const createCurrentDot = (y, fill, ariaLabel) =>
    Plot.dot(currentIndices, { x: () => currentX, y, fill, r: 4.5, stroke: SURFACE_COLOR, ariaLabel: () => ariaLabel });
  const isCurrentReferred = referredIndices.includes(currentIndex);
  return createPlot({
    width,
    height: 300,
    marginTop: 40,
    marginLeft: Math.max(58, 12 + DIGIT_WIDTH_PX * d3.max(yTicks, (tick) => axis.tickFormat(tick).length)),
    x: { type: axisType, domain: xDomain, ticks: width / 130, label: column.name },
    y: { ...axis, domain: [stripY - 0.02 * (y2 - y1), y2], ticks: yTicks },
    marks: [
      Plot.rect(extrapolationRanges, { x1: "0", x2: "1", y1, y2, fill: MUTED_COLOR, fillOpacity: 0.13 }),
      Plot.ruleY([y1], { stroke: MUTED_COLOR, strokeOpacity: 0.5 }),
      series.map(({ bands, color }) =>
        bands.map((band) => Plot.areaY(band, { x: xValues, y1: "0", y2: "1", fill: color, fillOpacity: BAND_OPACITY })),
      ),
      series.map(({ means, color }) => Plot.lineY(means, { x: xValues, stroke: color, strokeWidth: 2.2 })),
      Plot.ruleY([stripY], { stroke: SUBTLE_COLOR, strokeWidth: 6 }),
      Plot.ruleY(referredIndices, {
        y: stripY,
        x1: (index) => getMidpoint(index, index - 1),
        x2: (index) => getMidpoint(index, index + 1),
        stroke: REFERRAL_COLOR,
        strokeWidth: 6,
        shapeRendering: "crispEdges",
      }),
      Plot.text(["referred"], { y: stripY, frameAnchor: "left", textAnchor: "end", dx: -8, fill: REFERRAL_COLOR }),
      Plot.ruleX(currentIndices, { x: () => currentX, y1: stripY, y2, ...DASHED_LINE, stroke: TEXT_COLOR }),
      series.map((line) => createLineLabel(line, xValues, data)),
      series.map(({ name, means, color }) =>
        createCurrentDot(means[currentIndex], color, `this row, ${name}: ${means[currentIndex]}`),
      ),
      // The row's own segment of the strip can be narrower than a pixel.
      isCurrentReferred
        ? createCurrentDot(stripY, REFERRAL_COLOR, "this row is referred")
        : createCurrentDot(stripY, MUTED_COLOR, "this row is accepted"),
      Plot.text(currentIndices, { x: () => currentX, y: y2, dy: -11, text: () => "this row", fill: TEXT_COLOR }),
    ],
  });
}

/** Label a line near its peak, so that color is not the only way to identify it. */
function createLineLabel({ name, color, means }, xValues, { minLabeledMean }) {
  // A label in the outer eighths of the axis would be clipped.
  const [start, stop] = [1 / 8, 7 / 8].map(d3.interpolateNumber(xValues[0], xValues.at(-1)));
  const innerIndices = d3.range(means.length).filter((index) => start <= xValues[index] && xValues[index] <= stop);
  const peakIndex = d3.greatest(innerIndices, (index) => means[index]);
  return Plot.text(means[peakIndex] >= minLabeledMean ? [peakIndex] : [], {
    x: (index) => xValues[index],
    y: (index) => means[index],
    text: () => truncateLabel(name, MAX_LINE_LABEL_LENGTH),
    dy: means[peakIndex] > 0.9 ? 12 : -10,
    fill: color,
    stroke: SURFACE_COLOR,
    fontWeight: 600,
  });
}

function renderCategoricalSweep({ values, currentIndex }, { series, axis }, referredIndices, width) {
  const rowHeight = 18 + 9 * series.length;
  return createRowPlot(
    values.map((value, index) => `${index === currentIndex ? "▸ " : ""}${value ?? "(missing)"}`),
    {
      width,
      rowHeight,
      marginRight: 28,
      x: { ...axis, ticks: generateAxisTicks(axis.domain, width < 480 ? 2 : 5) },
      marks: [
        createRowTracks(values.length, axis.domain, rowHeight - 5),
        series.map(({ means, bands, color }, seriesIndex) => {
          // The series are spaced evenly over the central 70% of each row.
          const y = (_, valueIndex) => valueIndex + (0.7 * (seriesIndex + 0.5)) / series.length - 0.35;
          return [
            bands.map((band) =>
              Plot.ruleY(band, { y, x1: "0", x2: "1", stroke: color, strokeOpacity: BAND_OPACITY, strokeWidth: 8 }),
            ),
            Plot.dot(means, { y, x: Plot.identity, r: 4, fill: color }),
          ];
        }),
        Plot.dot(referredIndices, {
          y: Plot.identity,
          frameAnchor: "right",
          dx: 18,
          symbol: "square",
          r: 4.5,
          fill: REFERRAL_COLOR,
        }),
      ],
    },
  );
}
