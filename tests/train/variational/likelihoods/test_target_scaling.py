import numpy as np
import pytest
import torch

from demur.errors import InputError
from demur.train.variational.likelihoods.target_scaling import fit_target_scaling

GENERATOR = np.random.default_rng(0)
NORMAL = GENERATOR.normal(size=2000)
TARGETS = {
    "signed": NORMAL,
    "offset": 1e9 + NORMAL,
    "prices": 1e4 * np.exp(NORMAL),
    "counts": GENERATOR.poisson(np.exp(NORMAL)).astype(float),
    "mostly_zero": np.where(NORMAL > 2, 500 * NORMAL, 0),
}


def fit_unweighted(targets):
    return fit_target_scaling(targets, np.ones(len(targets)))


@pytest.mark.parametrize("name", TARGETS)
def test_link_is_softplus_only_for_target_concentrated_near_zero(name):
    assert fit_unweighted(TARGETS[name]).decoder.link == ("identity" if name in ("signed", "offset") else "softplus")


@pytest.mark.parametrize("name", TARGETS)
def test_zero_outputs_decode_to_weighted_mean(name):
    targets, weights = TARGETS[name], np.exp(NORMAL / 2)
    decoder = fit_target_scaling(targets, weights).decoder
    mean = decoder.center + decoder.decode_outputs(torch.zeros(4, 1, 1))[0].item()
    assert mean == pytest.approx(np.average(targets, weights=weights), abs=0.01 * targets.std())


def test_gross_outliers_do_not_determine_scale_and_are_outside_fences():
    scaling = fit_unweighted(np.concatenate([NORMAL, np.full(20, -999.0), np.linspace(1e6, 1e7, 20)]))
    assert scaling.decoder.scale == pytest.approx(1, rel=0.15)
    assert -999 < scaling.fences[0] < NORMAL.min()
    assert NORMAL.max() < scaling.fences[1] < 1e6


def test_rare_nonzero_targets_are_not_outliers():
    targets = TARGETS["mostly_zero"]
    scaling = fit_unweighted(targets)
    assert targets.max() < scaling.fences[1]
    assert targets.max() < scaling.min_outlier_limit * scaling.decoder.scale


def test_constant_target_is_rejected():
    with pytest.raises(InputError) as raised:
        fit_unweighted(np.full(100, 3.5))
    assert raised.value.code == "insufficient_data"
