"""The six public guides, compared with reference predictions from 20,000 Pyro samples."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import demur
from demur.cli import app
from demur.train import load_guide
from support.server_process import ServerProcess
from support.shared_data import get_shared_path

pytestmark = pytest.mark.integration

EXPECTED_FAMILIES = {
    "autodiagonal": "graph",
    "autonormal": "dense",
    "bernoulli": "dense",
    "conv_digits": "graph",
    "lowrank": "graph",
    "random_module": "dense",
}
SAMPLE_COUNT = 1024
TAIL_TOLERANCES = {"probabilities": 0.002, "std": SAMPLE_COUNT**-0.5, "entropy": 0.005, "mutual_information": 0.005}
"""For tails that no sample reached. One extreme sample would add `SAMPLE_COUNT**-0.5` to a standard deviation."""


@pytest.fixture(name="imported_root", scope="module")
def import_shared_guides(tmp_path_factory):
    """A directory with each guide's model directory NAME and printed summary NAME.txt. The sources are deleted."""
    root = tmp_path_factory.mktemp("imported")
    for name in EXPECTED_FAMILIES:
        source_directory = root / "source"
        source_directory.mkdir()
        source_path, checkpoint_path, table_path = (
            shutil.copyfile(get_shared_path("guides", name, file_name), source_directory / file_name)
            for file_name in ("model.py", "params.pt", "train.csv")
        )
        arguments = [source_path, checkpoint_path, "--data", table_path, "--target", "target", "--out", root / name]
        if name == "conv_digits":
            # Tuning its default sample count would take most of this module's time, and no test here depends on it.
            arguments += ["--samples", 8]
        result = CliRunner().invoke(app, ["import", *map(str, arguments)], catch_exceptions=False)
        shutil.rmtree(source_directory)
        (root / f"{name}.txt").write_text(result.stdout)
    return root


def read_test_rows(name):
    return pl.read_csv(get_shared_path("guides", name, "rows.csv"))


@pytest.mark.parametrize("name", EXPECTED_FAMILIES)
def test_predictions_match_pyro_within_monte_carlo_error(imported_root, name):
    predictor = demur.load(imported_root / name, device="cpu")
    predictions = predictor.predict(read_test_rows(name), samples=SAMPLE_COUNT, include=["draws"])
    reference = json.loads(get_shared_path("guides", name, "expected.json").read_text())
    expected = {field: np.array([row[field] for row in reference["rows"]]) for field in reference["rows"][0]}
    assert predictor.describe_model()["network"] == EXPECTED_FAMILIES[name]
    assert predictions.classes == tuple(map(str, reference["classes"]))
    samples, mean = predictions.draws.transpose(2, 0, 1).astype(float), expected["probabilities"]
    cross_entropy = -(samples * np.log(mean + 1e-30)).sum(2)
    # Each sample's first-order influence on each statistic. Its standard deviation gives the standard error.
    influences = {
        "probabilities": samples,
        "std": (samples - mean) ** 2 / (predictions.std + expected["std"]),
        "entropy": cross_entropy,
        "mutual_information": cross_entropy + (samples * np.log(samples + 1e-30)).sum(2),
    }
    for field, influence in influences.items():
        tolerance = 4 * influence.std(0) / SAMPLE_COUNT**0.5 + TAIL_TOLERANCES[field]
        assert (np.abs(getattr(predictions, field) - expected[field]) < tolerance).all(), field


def test_models_serve_without_source_files_or_pyro(imported_root, tmp_path):
    (tmp_path / "pyro.py").write_text("raise ImportError('Pyro is not installed')")
    directories = [imported_root / name for name in EXPECTED_FAMILIES]
    with ServerProcess(*directories, "--device", "cpu", env={"PYTHONPATH": tmp_path}) as server:
        for directory in directories:
            rows = read_test_rows(directory.name)
            body = server.client.post(f"/models/{directory.name}/predict", json={"instances": rows.to_dicts()}).json()
            actual = [list(prediction["probabilities"].values()) for prediction in body["predictions"]]
            expected = demur.load(directory, device="cpu").predict(rows).probabilities
            np.testing.assert_allclose(actual, expected, atol=1e-3)
            assert body["calibrated"] is False


def test_model_directory_contains_only_manifest_and_tensors(imported_root):
    assert sorted(path.suffix for path in (imported_root / "conv_digits").iterdir()) == [".json", ".safetensors"]


def test_all_columns_are_kept_in_order_and_required(imported_root):
    predictor, rows = demur.load(imported_root / "lowrank"), read_test_rows("lowrank")
    assert [column["name"] for column in predictor.describe_model()["columns"]] == rows.columns
    with pytest.raises(demur.DemurError) as raised:
        predictor.predict([rows.row(0, named=True) | {rows.columns[9]: None}])
    assert raised.value.code == "invalid_row"
    assert [detail.column for detail in raised.value.details] == [rows.columns[9]]


def test_summary_reports_required_preprocessing_and_missing_calibration(imported_root):
    summary = (imported_root / "autonormal.txt").read_text()
    assert "clients must send values preprocessed" in " ".join(summary.split())
    assert "--calibration" in summary
    assert demur.load(imported_root / "autonormal").describe_model()["calibrated"] is False


def test_load_guide_rejects_imported_model(imported_root):
    with pytest.raises(demur.DemurError, match="imported") as raised:
        load_guide(imported_root / "autonormal")
    assert raised.value.code == "unsupported_model"
