from types import SimpleNamespace

import numpy as np
import pyro
import pytest
import torch

from demur.errors import ModelError
from demur.posterior.target_decoding import INTERVAL_Z_SCORE, TargetDecoder
from demur.train.variational.likelihoods.base import HeldOutOutputs
from demur.train.variational.likelihoods.regression import RegressionLikelihood
from demur.train.variational.likelihoods.target_scaling import TargetScaling, fit_target_scaling

ROW_COUNT = 4000
SIGNAL, NOISE = np.random.default_rng(0).normal(size=(2, ROW_COUNT))


def fit_constant_outputs(targets):
    """Return the mean, std, lower and upper scale that maximize the training objective with no features."""
    likelihood = RegressionLikelihood(fit_target_scaling(targets, np.ones(len(targets))))
    encoded_targets, outputs = likelihood.encode_targets(targets), likelihood.initial_bias.clone().requires_grad_()
    for step in range(50):
        trace = pyro.poutine.trace(likelihood.observe_targets).get_trace(
            outputs.expand(len(targets), 4), encoded_targets
        )
        (gradient,) = torch.autograd.grad(trace.log_prob_sum(), outputs)
        outputs = outputs + 0.5 * 0.88**step * gradient.sign()
    mean, *noise = likelihood.scaling.decoder.decode_outputs(outputs.detach()).tolist()
    return likelihood.scaling.decoder.center + mean, *noise


def check_predictions(means, targets, spread=0.1, weights=None):
    weights = np.ones(ROW_COUNT) if weights is None else weights
    predictions = SimpleNamespace(mean=means, std=np.full(ROW_COUNT, spread), predictive_std=np.ones(ROW_COUNT))
    return RegressionLikelihood(fit_target_scaling(targets, weights)).check_posterior(predictions, targets, weights)


def test_objective_is_maximized_by_mean_and_quantiles_of_skewed_target():
    targets = 1000 * np.exp(0.6 * NOISE)
    mean, std, lower_scale, upper_scale = fit_constant_outputs(targets)
    assert mean == pytest.approx(targets.mean(), rel=0.01)
    assert std == pytest.approx(targets.std(), rel=0.1)
    interval = [mean - INTERVAL_Z_SCORE * lower_scale, mean + INTERVAL_Z_SCORE * upper_scale]
    assert interval == pytest.approx(np.quantile(targets, [0.05, 0.95]), rel=0.02)


def test_objective_is_maximized_by_mean_of_mostly_zero_target():
    targets = np.where(SIGNAL > 2, 500 + 100 * NOISE, 0)
    assert fit_constant_outputs(targets)[0] == pytest.approx(targets.mean(), rel=0.02)


def test_objective_resists_outliers_and_large_offset():
    mean, std, *_ = fit_constant_outputs(1e9 + np.where(np.arange(ROW_COUNT) < 40, 1e6, NOISE))
    assert mean == pytest.approx(1e9, abs=0.1)
    assert std == pytest.approx(1, abs=0.25)


def test_held_out_loss_is_weighted_rmse_of_mean_over_samples():
    outputs = torch.zeros(4, 2, 2)
    outputs[0] = torch.tensor([[0.0, 1.0], [1.0, 1.0]])
    held_out = HeldOutOutputs(outputs, torch.zeros(2), torch.tensor([3.0, 1.0]))
    loss = RegressionLikelihood(TargetScaling()).compute_held_out_loss(held_out)
    assert loss == pytest.approx(((3 * 0.5**2 + 1) / 4) ** 0.5)


def test_decoder_is_calibrated_to_held_out_noise():
    true_stds = np.hypot(3 * np.exp(SIGNAL), 1.5)
    outputs = torch.from_numpy(np.stack([0 * SIGNAL, SIGNAL, SIGNAL, SIGNAL])).float()[:, None]
    likelihood = RegressionLikelihood(TargetScaling(TargetDecoder(center=50.0, scale=10.0)))
    held_out = HeldOutOutputs(outputs, likelihood.encode_targets(50 + 10 * true_stds * NOISE), torch.ones(ROW_COUNT))
    decoder = likelihood.fit_target_decoder(held_out)
    assert decoder.center == 50
    assert np.allclose(decoder.decode_outputs(outputs)[1:, 0], 10 * true_stds, rtol=0.15)


def test_posterior_check_reports_errors_in_target_units():
    check = check_predictions(1e9 + 3 * SIGNAL, 1e9 + 3 * SIGNAL + NOISE)
    assert (check.rmse, check.baseline_rmse, check.rms_spread) == pytest.approx((1, 10**0.5, 0.1), rel=0.05)


@pytest.mark.parametrize(
    ("means", "spread", "expected_code"), [(0.01 * NOISE, 0.1, "insufficient_data"), (SIGNAL, 0.0, "training_failed")]
)
def test_uninformative_or_collapsed_posterior_is_rejected(means, spread, expected_code):
    with pytest.raises(ModelError) as raised:
        check_predictions(means, SIGNAL, spread)
    assert raised.value.code == expected_code
