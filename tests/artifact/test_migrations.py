"""Each directory in formats/ was saved by a release. The JSON file beside it holds that release's predictions."""

from pathlib import Path

import numpy as np
import orjson
import pytest

import demur
from demur.artifact import migrations, storage
from demur.artifact.model import Model

FORMATS = Path(__file__).parent / "formats"
UNCERTAIN = {"code": "uncertain", "column": None}
each_fixture = pytest.mark.parametrize("name", ["1-rank1", "1-dense", "1-graph"])


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@each_fixture
def test_released_model_has_same_version_and_predictions(name, monkeypatch):
    # The expected values are float32.
    monkeypatch.setattr("demur.posterior.sampler.supports_bfloat16", lambda device: False)
    released = orjson.loads((FORMATS / f"{name}.json").read_bytes())
    predictor = demur.load(FORMATS / name, device="cpu")
    assert predictor.version == released["version"]
    for actual, expected in zip(predictor.predict(released["instances"]), released["predictions"], strict=True):
        for field in ("probabilities", "std", "entropy", "mutual_information", "mc_error", "novelty"):
            assert actual[field] == pytest.approx(expected[field], abs=1e-5)
        assert (actual["label"], actual["prediction_set"]) == (expected["label"], expected["prediction_set"])
        # An error target gains two rules: a single-class set, and a confidence of 0.8.
        fails_new_rules = len(expected["prediction_set"]) > 1 or max(expected["probabilities"].values()) < 0.8
        if fails_new_rules and predictor.manifest.policy.refer_rate is None and UNCERTAIN not in expected["reasons"]:
            expected |= {"decision": "refer", "reasons": [UNCERTAIN, *expected["reasons"]]}
        assert (actual["decision"], actual["reasons"]) == (expected["decision"], expected["reasons"])


def test_format_1_model_with_low_threshold_gains_minimum_confidence():
    sections = storage.read_model(FORMATS / "1-rank1").sections
    sections["policy"] |= {"accept_from": 0.503, "guarantee": "exact"}
    policy = migrations.migrate_manifest(sections, 1)["policy"]
    assert (policy["confidence_threshold"], policy["guarantee"]) == (0.8, "approximate")
    assert policy["set_thresholds"] == sections["policy"]["set_from"]


def test_format_1_date_column_does_not_drift_with_the_calendar():
    manifest = Model.load(FORMATS / "1-rank1").manifest
    profile = manifest.profiles[[column.kind for column in manifest.table.columns].index("date")]
    assert tuple(profile.compute_histogram(np.full(10, profile.high + 30)) / 10) == profile.bin_fractions


@each_fixture
def test_saving_released_model_reproduces_its_files(name, tmp_path):
    Model.load(FORMATS / name).save(tmp_path / "copy")
    assert read_files(tmp_path / "copy") == read_files(FORMATS / name)


@each_fixture
def test_migrated_model_round_trips_in_current_format(name, tmp_path):
    released = Model.load(FORMATS / name)
    Model(released.manifest, released.tensors).save(tmp_path / "current")
    assert storage.read_model(tmp_path / "current").format_version == migrations.CURRENT_FORMAT
    current = Model.load(tmp_path / "current")
    assert current.manifest == released.manifest
    for key, tensor in released.tensors.items():
        np.testing.assert_array_equal(current.tensors[key], tensor)


def test_new_format_does_not_change_version_of_saved_model(example, predictor, monkeypatch):
    def add_note(sections):
        sections["record"]["notes"] = ["migrated"]

    monkeypatch.setitem(migrations.MIGRATIONS, migrations.CURRENT_FORMAT, add_note)
    monkeypatch.setattr(migrations, "CURRENT_FORMAT", migrations.CURRENT_FORMAT + 1)
    model = Model.load(example)
    assert (model.version, model.manifest.record.notes) == (predictor.version, ("migrated",))
