"""The default sample count of an imported model."""

import numpy as np
import pytest

from demur.predictor import Predictor

pytestmark = pytest.mark.integration

LARGE_NETWORK_SETUP = """
def apply_layer(x, name, width):
    prior = dist.Normal(torch.zeros(x.shape[1], width), 1).to_event(2)
    return x @ pyro.sample(name, prior)
def apply_hidden_layers(x):
    for width in (1024, 256, 128, 8):
        x = apply_layer(x, f"layer{width}", width).relu()
    return x
"""


def test_point_estimate_has_minimum_sample_count_and_zero_std(train_program):
    program = train_program(guide="autoguide.AutoDelta(model)")
    predictions = Predictor(program.import_model(samples=None), device="cpu").predict(program.table)
    weights = program.namespace["guide"].median()["w"]
    expected = (program.table.drop("target").to_torch().float() @ weights).softmax(1)
    np.testing.assert_allclose(predictions.probabilities, expected, atol=1e-5)
    assert predictions.sample_count == 8
    assert predictions.std.max() < 1e-6


def test_large_network_has_limited_sample_count_and_file_size(train_program, tmp_path):
    program = train_program(
        step_count=1,
        setup=LARGE_NETWORK_SETUP,
        logits="apply_hidden_layers(x) @ w",
        guide="autoguide.AutoNormal(model)",
    )
    model = program.import_model(program.table.head(24), samples=None)
    model.save(tmp_path / "model")
    assert sum(path.stat().st_size for path in (tmp_path / "model").iterdir()) < 20e6
    assert (model.manifest.posterior.network.family, model.manifest.posterior.sample_count) == ("dense", 32)
    assert any("Monte Carlo error is about" in note for note in model.manifest.record.notes)
