"""The candidate ensemble members. They depend only on a table's size; held-out rows then determine their weights."""

from collections.abc import Sequence

from demur.features.tabular import TabularEncoder
from demur.posterior.networks.rank1 import Member
from demur.train.variational.rank1 import MemberHyperparameters

WIDTH_BY_MAX_ROW_COUNT = {500: 64, 8000: 128, float("inf"): 256}
LARGE_REGRESSION_ROW_COUNT = 4000
"""From this many rows, regression members are wider, and their priors need more weight to have any effect."""
MAX_ADDITIVE_WEIGHT_COUNT = 10_000
"""The additive member stores a copy of its weights for each posterior sample, which limits its size."""

MEMBER_HYPERPARAMETERS = {
    "smooth": MemberHyperparameters(),
    "binned": MemberHyperparameters(),
    "gated": MemberHyperparameters(learning_rate=0.012, shrinkage=0.01, sparsity=1.5),
    "sparse": MemberHyperparameters(use_muon=False, shrinkage=0.02, sparsity=3),
    "additive": MemberHyperparameters(learning_rate=0.01, shrinkage=0.02),
    "regression_smooth": MemberHyperparameters(learning_rate=0.02),
    "regression_binned": MemberHyperparameters(learning_rate=0.01, shrinkage=0.1),
    "regression_gated": MemberHyperparameters(learning_rate=0.02),
    "regression_shrunk": MemberHyperparameters(shrinkage=1),
    "regression_selective": MemberHyperparameters(learning_rate=0.012, shrinkage=0.01, sparsity=5),
}


def create_classification_members(
    encoder: TabularEncoder, row_count: int, output_count: int, hidden_sizes: Sequence[int] | None
) -> list[Member]:
    """Return the candidates. `hidden_sizes` overrides the hidden layers of every member that has any."""
    width = next(width for max_row_count, width in WIDTH_BY_MAX_ROW_COUNT.items() if row_count <= max_row_count)
    return [
        # Smooth functions of the unbinned columns: measurements, pixels, signals.
        Member("smooth", (encoder.base_feature_count, *(hidden_sizes or [width] * 3), output_count), "silu"),
        # Sharp local structure, of the type that decision trees fit.
        Member("binned", (encoder.feature_count, *(hidden_sizes or [min(width, 128)] * 2), output_count)),
        # Smooth interactions between a few of the binned columns.
        Member("gated", (encoder.feature_count, *(hidden_sizes or [min(width, 128)] * 2), output_count), "silu"),
        # A few relevant columns among many irrelevant ones.
        Member("sparse", (encoder.feature_count, *(hidden_sizes or [64]), output_count)),
        *_create_additive_members(encoder, output_count),
    ]


def create_regression_members(
    encoder: TabularEncoder, row_count: int, output_count: int, hidden_sizes: Sequence[int] | None
) -> list[Member]:
    """Return the candidates: narrower counterparts of the classification members, which train for more steps."""
    width = 128 if row_count >= LARGE_REGRESSION_ROW_COUNT else 64
    binned_sizes = (encoder.feature_count, *(hidden_sizes or [width] * 2), output_count)
    members = [
        Member("regression_smooth", (encoder.base_feature_count, *(hidden_sizes or [width] * 3), output_count), "silu"),
        Member("regression_binned", binned_sizes),
    ]
    if row_count >= LARGE_REGRESSION_ROW_COUNT:
        # Fine bins overfit a noisy target unless the weights are shrunk, or most bins are switched off.
        return [
            *members,
            Member("regression_shrunk", binned_sizes),
            Member("regression_selective", binned_sizes, "silu"),
        ]
    return [
        *members,
        Member("regression_gated", binned_sizes, "silu"),
        Member("sparse", (encoder.feature_count, *(hidden_sizes or [64]), output_count)),
        *_create_additive_members(encoder, output_count),
    ]


def _create_additive_members(encoder: TabularEncoder, output_count: int) -> list[Member]:
    # One curve per column and no interactions, which is all that a small, noisy table can support.
    member = Member("additive", (encoder.feature_count, output_count))
    return [member] if encoder.feature_count * output_count <= MAX_ADDITIVE_WEIGHT_COUNT else []
