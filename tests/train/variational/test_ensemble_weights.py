import pytest
import torch

from demur.train.variational.ensemble_weights import fit_member_weights
from demur.train.variational.likelihoods.base import HeldOutOutputs
from demur.train.variational.likelihoods.categorical import CategoricalLikelihood
from demur.train.variational.likelihoods.regression import RegressionLikelihood
from demur.train.variational.likelihoods.target_scaling import TargetScaling


def fit_binary_members(true_class_probabilities, weights=None):
    """`true_class_probabilities` is (member_count, row_count)."""
    probabilities = torch.tensor(true_class_probabilities)
    labels = torch.zeros(probabilities.shape[1], dtype=torch.long)
    weights = torch.ones(len(labels)) if weights is None else torch.tensor(weights)
    members = [HeldOutOutputs(torch.stack([p, 1 - p]).log()[:, None], labels, weights) for p in probabilities]
    return fit_member_weights(CategoricalLikelihood(["a", "b"]), members)


@pytest.mark.parametrize(("row_count", "expected_weights"), [(1000, [0, 1]), (1, [1, 1])])
def test_worse_member_is_dropped_only_with_enough_rows(row_count, expected_weights):
    assert fit_binary_members([[0.6] * row_count, [0.8] * row_count]) == expected_weights


@pytest.mark.parametrize(("row_weights", "expected"), [(None, [2, 1]), ([0.5] * 400 + [2.0] * 200, [1, 2])])
def test_complementary_members_get_proportional_weights_in_lowest_terms(row_weights, expected):
    members = [[0.99] * 400 + [0.01] * 200, [0.01] * 400 + [0.99] * 200]
    assert fit_binary_members(members, row_weights) == expected


def test_regression_members_are_weighted_to_cancel_their_biases():
    targets = torch.randn(2000, generator=torch.Generator().manual_seed(0)) / 10
    members = [HeldOutOutputs(torch.full((4, 1, 2000), bias), targets, torch.ones(2000)) for bias in (0.5, -1.0)]
    assert fit_member_weights(RegressionLikelihood(TargetScaling()), members) == [2, 1]
