"""The options and the result of `from_pyro` and `import_from_files`."""

from datetime import UTC, datetime

import numpy as np
import pyro
import pytest
import torch
from typer.testing import CliRunner

import demur
from demur import DemurError
from demur.cli import app
from demur.predictor import Predictor
from demur.train import from_pyro
from demur.version import __version__


@pytest.mark.integration
def test_calibration_fits_thresholds_without_changing_probabilities(train_program, held_out_table):
    program = train_program(step_count=15)
    uncalibrated = program.import_model(max_error=0.1)
    calibrated = program.import_model(calibration=held_out_table, max_error=0.1)
    policy = uncalibrated.manifest.policy
    assert (policy.calibrated, policy.confidence_threshold, policy.set_thresholds) == (False, 0.9, None)
    assert calibrated.manifest.policy.calibrated
    assert calibrated.manifest.record.held_out.coverage >= 0.9
    assert calibrated.provenance is not None
    np.testing.assert_array_equal(
        *(Predictor(model, device="cpu").predict(held_out_table).probabilities for model in (calibrated, uncalibrated))
    )


@pytest.mark.integration
def test_training_table_is_rejected_as_calibration_set(train_program):
    program = train_program()
    program.assert_import_fails("training_data_reused", None, calibration=program.table)


@pytest.mark.integration
def test_refer_rate_requires_calibration_set(train_program):
    train_program().assert_import_fails("invalid_option", "refer_rate.*calibration", refer_rate=0.1)


@pytest.mark.integration
def test_live_objects_and_files_give_same_version_with_provenance(train_program):
    program, started_at = train_program(), datetime.now(UTC)
    pyro.param("unrelated_parameter", torch.ones(1))
    live_model = from_pyro(program.namespace["model"], program.namespace["guide"], program.table, "target", samples=16)
    file_model = program.import_model()
    assert live_model.version == file_model.version
    assert started_at <= live_model.provenance.trained_at < file_model.provenance.trained_at <= datetime.now(UTC)
    assert (file_model.provenance.demur_version, file_model.provenance.parent_version) == (__version__, None)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("task", "flags", "expected_policy"),
    [
        ("classification", "--miss-cost 2=20 --review-cost 0.5", {"miss_costs": (1, 1, 20), "review_cost": 0.5}),
        ("regression", "--tolerance 10% --max-error 0.2", {"tolerance": 0.1, "max_error": 0.2}),
    ],
)
def test_command_applies_policy_options(train_program, tmp_path, task, flags, expected_policy):
    program = train_program(task=task)
    program.table.write_csv(tmp_path / "train.csv")
    paths = [program.source_path, program.checkpoint_path, "--data", tmp_path / "train.csv", "--out", tmp_path / "out"]
    arguments = ["import", *map(str, paths), *f"--target target --samples 8 --range x0=-0.5:0.5 {flags}".split()]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    predictor = demur.load(tmp_path / "out", device="cpu")
    assert {field: getattr(predictor.manifest.policy, field) for field in expected_policy} == expected_policy
    predictions = predictor.predict([[value] + [0.0] * 7 for value in (0.4, 0.6)])
    assert [{"code": "out_of_range", "column": "x0"} in row["reasons"] for row in predictions] == [False, True]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("task", "options", "code", "pattern"),
    [
        ("classification", {"tolerance": 1}, "invalid_option", "tolerance"),
        ("classification", {"miss_cost": {"7": 2}}, "unknown_class", "miss_cost"),
        ("classification", {"range": {"age": (0, 1)}}, "missing_column", "age"),
        ("classification", {"calibration": [{"x0": 1, "target": 1}]}, "missing_column", "x1"),
        ("regression", {"tolerance": "-1"}, "invalid_option", "tolerance"),
        ("regression", {"max_error": 0.1}, "invalid_option", "tolerance"),
        ("regression", {"miss_cost": {"1": 2}}, "invalid_option", "miss_cost"),
        ("regression", {"classes": ["a", "b"]}, "invalid_option", "classes"),
    ],
)
def test_invalid_option_fails_before_tracing(train_program, task, options, code, pattern):
    stages = []
    program = train_program(step_count=1, task=task)
    program.assert_import_fails(code, pattern, progress=lambda stage, _: stages.append(stage), **options)
    assert stages == ["Reading the table", "Running the model and the guide"]


def test_from_pyro_rejects_non_callable_model(held_out_table):
    with pytest.raises(DemurError, match="got str and str") as raised:
        from_pyro("model.py", "params.pt", held_out_table, "target")
    assert raised.value.code == "invalid_input"
