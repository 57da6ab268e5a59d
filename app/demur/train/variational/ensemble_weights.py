"""Mixture weights, fitted to held-out rows and regularized where those are few."""

import math
from collections.abc import Sequence
from itertools import product

import torch

from demur.train.variational.likelihoods.base import HeldOutOutputs, Likelihood

TOTAL_WEIGHT = 6
"""Member weights are integers with this sum, so that every posterior sample has equal weight."""
ENTROPY_BONUS = 2.5
"""The total held-out log likelihood, in nats, that a mixture must gain per nat of entropy that its weights lose."""


def fit_member_weights(likelihood: Likelihood, members: Sequence[HeldOutOutputs]) -> list[int]:
    """Return an integer weight for each of `members`, in lowest terms, by exhaustive search."""
    candidates = [
        weights for weights in product(range(TOTAL_WEIGHT + 1), repeat=len(members)) if sum(weights) == TOTAL_WEIGHT
    ]
    fractions = torch.tensor(candidates, device=members[0].targets.device) / TOTAL_WEIGHT
    objective = likelihood.score_mixtures(members, fractions) + ENTROPY_BONUS * torch.special.entr(fractions).sum(1)
    best_weights = candidates[int(objective.argmax())]
    return [weight // math.gcd(*best_weights) for weight in best_weights]
