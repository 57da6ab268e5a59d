"""Imported models match Pyro, for many kinds of model and guide."""

import numpy as np
import pytest

import demur
from demur.train.importer.model_validation import POINT_ESTIMATE_NOTE

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore:The `random_module` primitive")]

EXPECTED_FAMILIES = {
    "binary": "graph",
    "convolutional": "graph",
    "dropout": "graph",
    "experts": "graph",
    "gamma": "graph",
    "hierarchical": "graph",
    "random_module": "dense",
    "recurrent": "graph",
    "residual": "graph",
    "subsampled": "dense",
}


@pytest.mark.parametrize(("example_name", "family"), EXPECTED_FAMILIES.items())
def test_saved_model_matches_pyro_for_batch_and_single_row(train_program, tmp_path, example_name, family):
    program = train_program(example_name, step_count=15)
    program.import_model().save(tmp_path / "model")
    predictor = demur.load(tmp_path / "model", device="cpu")
    assert predictor.describe_model()["network"] == family
    program.assert_matches_pyro(predictor.model)
    batch, single_row = predictor.predict(program.table), predictor.predict(program.table[5])
    np.testing.assert_allclose(single_row.probabilities[0], batch.probabilities[5], atol=1e-3)
    assert any("dropout" in note for note in predictor.manifest.record.notes) == (example_name == "dropout")
    assert (POINT_ESTIMATE_NOTE in predictor.manifest.record.notes) == (example_name == "dropout")
