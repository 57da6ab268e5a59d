import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from demur.errors import ModelError
from demur.posterior.sampler import Sampler
from demur.train.variational.likelihoods.base import HeldOutOutputs
from demur.train.variational.likelihoods.categorical import TEMPERATURE_RANGE, CategoricalLikelihood, compute_log_loss
from support.random_posteriors import create_dense_posterior, generate_features

LIKELIHOOD = CategoricalLikelihood(["a", "b", "c"])


def generate_held_out(row_count, overconfidence):
    """Return logits (3, 1, row_count) times `overconfidence`, with labels sampled from the unscaled logits."""
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(3, 1, row_count, generator=generator)
    labels = torch.multinomial(logits[:, 0].softmax(0).T, 1, generator=generator)[:, 0]
    return HeldOutOutputs(logits * overconfidence, labels, torch.ones(row_count))


@pytest.mark.parametrize("first_weight", [1.0, 3.0])
def test_log_loss_averages_probabilities_over_samples_and_weights_rows(first_weight):
    probabilities = torch.tensor([[0.9, 0.5], [0.3, 0.1]])
    logits = torch.stack([probabilities, 1 - probabilities]).log()
    held_out = HeldOutOutputs(logits, torch.tensor([0, 1]), torch.tensor([first_weight, 1]))
    expected = -(first_weight * math.log(0.6) + math.log(0.7)) / (first_weight + 1)
    assert compute_log_loss(held_out) == pytest.approx(expected)


@pytest.mark.parametrize("overconfidence", [0.6, 1.0, 2.0])
def test_temperature_recovers_logit_scale(overconfidence):
    temperature = LIKELIHOOD.fit_temperature(generate_held_out(10_000, overconfidence))
    assert temperature == pytest.approx(overconfidence, rel=0.05)


def test_temperature_is_shrunk_toward_one_with_few_rows():
    assert 1 < LIKELIHOOD.fit_temperature(generate_held_out(20, 2)) < 1.4


def test_temperature_is_shrunk_toward_one_with_few_effective_rows():
    weights = torch.where(torch.arange(10_000) < 20, 1.0, 1e-6)
    assert LIKELIHOOD.fit_temperature(replace(generate_held_out(10_000, 2), weights=weights)) < 1.5


@pytest.mark.parametrize(("overconfidence", "expected"), list(zip([0.05, 20], TEMPERATURE_RANGE, strict=True)))
def test_temperature_is_clamped_to_range(overconfidence, expected):
    assert LIKELIHOOD.fit_temperature(generate_held_out(10_000, overconfidence)) == pytest.approx(expected, rel=0.01)


def test_initial_bias_is_log_of_smoothed_weighted_frequencies():
    likelihood = CategoricalLikelihood(["a", "b"], np.array([0, 1, 1]), np.array([2.0, 0.5, 0.5]))
    assert likelihood.initial_bias.exp().tolist() == pytest.approx([0.6, 0.4])


def test_collapsed_posterior_is_rejected():
    posterior, parameters = create_dense_posterior()
    point_mass = {name: value * 0 if name.endswith("scale") else value for name, value in parameters.items()}
    predictions = Sampler(replace(posterior, temperature=0.5), point_mass)(generate_features(500))
    with pytest.raises(ModelError) as raised:
        LIKELIHOOD.check_posterior(predictions, predictions.label_indices, np.ones(500))
    assert raised.value.code == "training_failed"


def test_underestimated_class_is_outside_simulated_interval():
    predictions = Sampler(*create_dense_posterior())(generate_features(2000))
    # Every label is the most probable class, so the majority class is more frequent than its probability implies.
    class_checks = LIKELIHOOD.check_posterior(predictions, predictions.label_indices, np.ones(2000)).classes.values()
    majority_check = max(class_checks, key=lambda check: check.observed)
    assert majority_check.observed > majority_check.high


def test_posterior_is_rejected_if_wrong_on_heavily_weighted_rows():
    predictions = Sampler(*create_dense_posterior())(generate_features(2000))
    is_wrong = np.arange(2000) < 50
    labels = np.where(is_wrong, predictions.probabilities.argmin(1), predictions.label_indices)
    LIKELIHOOD.check_posterior(predictions, labels, np.ones(2000))
    with pytest.raises(ModelError) as raised:
        LIKELIHOOD.check_posterior(predictions, labels, np.where(is_wrong, 100.0, 1.0))
    assert raised.value.code == "insufficient_data"
