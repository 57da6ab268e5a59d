import json
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.special import entr
from typer.testing import CliRunner

from demur.cli import app
from demur.decision.policy import ClassificationPolicy
from demur.predictions import ClassificationPredictions
from demur.predictor import Predictor
from demur.report.evaluation import evaluate_predictions
from demur.report.prediction_collector import RowCounts, TableColumns, TablePredictions
from demur.train import fit
from support import html_injection_data
from support.evaluation_data import create_sample, generate_prices
from support.synthetic_data import FAST_FIT_OPTIONS

DEFAULT_POLICY_FIELDS = {
    "max_error": 0.05,
    "coverage": 0.9,
    "guarantee": "exact",
    "confidence_threshold": 0.8,
    "set_thresholds": (0.3, 0.3, 0.3),
    "class_coverage": (0.9, 0.9, 0.9),
    "class_calibration_rows": (5000, 5000, 5000),
}


@pytest.fixture(name="model_directory", scope="session")
def save_injection_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models") / "injection"
    html_injection_data.fit_model().save(directory)
    return directory


@pytest.fixture(name="run_check")
def create_check_runner(model_directory, tmp_path):
    """A function that saves a frame as table.csv and runs `demur check` on it. A DemurError is `result.exception`."""

    def run_check(frame, *options, model=model_directory):
        frame.write_csv(tmp_path / "table.csv")
        arguments = ["check", model, tmp_path / "table.csv", "--device", "cpu", *options]
        return CliRunner().invoke(app, list(map(str, arguments)))

    return run_check


@pytest.fixture(name="evaluate_frame")
def create_frame_evaluator(run_check, model_directory):
    """A function that returns the output of a successful `demur check --json`."""

    def evaluate_frame(frame, *options, model=model_directory):
        result = run_check(frame, "--json", *options, model=model)
        assert result.exception is None
        return json.loads(result.stdout)

    return evaluate_frame


@pytest.fixture(name="evaluate_rows")
def create_row_evaluator(predictor):
    """A function that evaluates given probabilities (row_count, 3) as if the example model had predicted them.

    A negative label is missing. Other keywords replace fields of `DEFAULT_POLICY_FIELDS`.
    """

    def evaluate_rows(
        probabilities, labels, sample=None, by=None, drifted=False, is_training_table=False, **policy_fields
    ):
        policy, row_count = ClassificationPolicy(**DEFAULT_POLICY_FIELDS | policy_fields), len(labels)
        manifest = predictor.manifest.model_copy(update={"policy": policy})
        modified = Predictor(replace(predictor.model, manifest=manifest), device="cpu")
        probabilities, labels, zeros = np.array(probabilities, np.float32), np.array(labels), np.zeros(row_count, "f")
        predictions = ClassificationPredictions(
            sample_count=2,
            probabilities=probabilities,
            std=np.zeros_like(probabilities),
            entropy=entr(probabilities).sum(1),
            mutual_information=zeros,
            class_mc_errors=np.zeros_like(probabilities),
        )
        predictions.assign_labels(probabilities.argmax(1))
        modified.task.apply_policy(predictions)
        histograms = [np.ceil(np.array(profile.bin_fractions) * row_count).astype(int) for profile in manifest.profiles]
        histograms[0][-1] += row_count * drifted
        labeled_count = int((labels >= 0).sum())
        table = TablePredictions(
            predictions=predictions,
            labels=labels,
            has_label=labels >= 0,
            is_readable=np.ones(row_count, bool),
            sample=sample or create_sample(row_count),
            subgroup_cells={name: pl.Series(cells).cast(pl.String) for name, cells in (by or {}).items()},
            columns=TableColumns(has_target=True, weight=None, group=None, unused=()),
            row_counts=RowCounts(
                total=row_count,
                scored=row_count,
                labeled=labeled_count,
                unlabeled=row_count - labeled_count,
                unknown_class=0,
                unreadable=0,
                copies=0,
                first_error=None,
            ),
            histograms=histograms,
            flagged_row_counts=Counter(),
            is_training_table=is_training_table,
        )
        return evaluate_predictions(modified, table, "table", {})

    return evaluate_rows


@pytest.fixture(name="regression_model", scope="session")
def fit_regression_model():
    calibration = generate_prices(3000, seed=100)
    return fit(generate_prices(800, seed=0), "price", calibration=calibration, device="cpu", **FAST_FIT_OPTIONS)
