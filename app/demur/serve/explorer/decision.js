// The text of the banner: the decision and its reasons.
import { formatTrainingRange, getScale, getTrainingRange } from "./columns.js";
import { formatList, quoteName, truncateList } from "./format.js";

/** A longer list would push the plots out of the viewport. The form still highlights every flagged column. */
const MAX_LISTED_REASONS = 4;

/** Maps the code of an input reason to a function of (column, value). */
const INPUT_REASON_FORMATTERS = {
  novel: (column) => `The row is unlike the training rows${column ? `, mostly in ${quoteName(column.name)}` : ""}.`,
  out_of_range(column, value) {
    const [min, max] = getTrainingRange(column);
    const coordinate = getScale(column).toCoordinate(value);
    return coordinate < min || coordinate > max
      ? `${quoteName(column.name)} is outside its training range, ${formatTrainingRange(column)}.`
      : `${quoteName(column.name)} is outside the range that the model accepts, which stated limits or outliers ` +
          "can make narrower than the training range.";
  },
  unknown_category: ({ name }) => `${quoteName(name)} has a value that is not in the training data.`,
  missing_value: ({ name }) => `${quoteName(name)} is missing, which it never was in training.`,
};

/**
 * @param {import("./api.js").Model} model
 * @param {import("./results.js").TaskView} view
 * @returns {import("./results.js").Banner}
 */
export function describeDecision(model, view, row, prediction) {
  const note = view.describePrediction(prediction);
  const missingNames = model.columns
    .map(({ name }) => name)
    .filter((name) => row[name] === null)
    .filter((name) => !prediction.reasons.some(({ code, column }) => code === "missing_value" && column === name));
  const missingMessages = missingNames.length
    ? [`Missing: ${formatList(missingNames.map(quoteName))}. The prediction uses the other columns.`]
    : [];
  if (prediction.decision === "accept") {
    const sentences = [...view.evaluateRules(prediction).map(({ message }) => message), "The input passes its checks."];
    const messages = [sentences.join(" "), ...missingMessages];
    return { status: "pass", title: `Accept: ${view.formatPrediction(prediction)}`, messages, note };
  }
  const reasonMessages = prediction.reasons.flatMap(({ code, column: name }) => {
    if (code === "uncertain") return describeUncertainty(model, view, prediction);
    const column = model.columns.find((candidate) => candidate.name === name);
    return INPUT_REASON_FORMATTERS[code](column, row[name]);
  });
  const messages = [...truncateList(reasonMessages, MAX_LISTED_REASONS, "more reasons."), ...missingMessages];
  return { status: "warn", title: "Refer to a person", messages, note };
}

/** Return a sentence for each rule of the policy that `prediction` fails. */
function describeUncertainty({ thresholds }, view, prediction) {
  if (thresholds.confidence_threshold === null)
    return [`This model refers every row. ${thresholds.all_referred_reason}`];
  const failedRules = view.evaluateRules(prediction).filter(({ isMet }) => !isMet);
  // The server computes in float32, so a row at a limit can fail a rule there and meet it here.
  return failedRules.length
    ? failedRules.map(({ message }) => message)
    : ["The row is at the limit of the decision rule."];
}
