// Entry point: renders the embedded evaluation into each plot container that the template emitted.
import { mountPlot } from "../../assets/chart.js";
import { renderClassCoverage, renderEntropyHistogram, renderReliabilityDiagram } from "./classification.js";
import { renderColumnHistograms, renderColumnShifts } from "./drift.js";
import { renderPredictionDensity, renderWidthCoverage } from "./regression.js";
import { renderRiskCurve } from "./risk.js";
import { renderLearningCurves, renderPosteriorCheck, renderPriorCheck } from "./training.js";

const RENDERERS_BY_CONTAINER_ID = {
  risk: renderRiskCurve,
  reliability: renderReliabilityDiagram,
  coverage: renderClassCoverage,
  entropy: renderEntropyHistogram,
  "prediction-density": renderPredictionDensity,
  "width-coverage": renderWidthCoverage,
  drift: renderColumnShifts,
  histograms: renderColumnHistograms,
  "prior-check": renderPriorCheck,
  "posterior-check": renderPosteriorCheck,
  "learning-curves": renderLearningCurves,
};

const evaluation = JSON.parse(document.getElementById("figures").textContent);

function mountPlots() {
  for (const [id, renderPlot] of Object.entries(RENDERERS_BY_CONTAINER_ID)) {
    const container = document.getElementById(id);
    if (container) mountPlot(container, (width) => renderPlot(evaluation, width));
  }
}

mountPlots();
// Resize observers do not run before a page is printed, so the plots would keep their width on the screen.
for (const eventName of ["beforeprint", "afterprint"]) {
  addEventListener(eventName, () => {
    document.body.classList.toggle("printing", eventName === "beforeprint");
    mountPlots();
  });
}
