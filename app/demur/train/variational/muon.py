"""The Muon optimizer (Jordan et al. 2024) for batches of matrices; `torch.optim.Muon` accepts only 2-D parameters.

It orthogonalizes each update, which on tables reaches a lower held-out loss than Adam in fewer steps.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from demur.posterior.networks.torch_ops import supports_bfloat16

MOMENTUM = 0.9
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
"""Jordan's coefficients, which move every singular value close to 1 in few iterations."""
NEWTON_SCHULZ_ITERATION_COUNT = 4
ADAM_UPDATE_RMS = 0.2
"""Updates are scaled to Adam's typical RMS, so that both optimizers can use the same learning rate."""


class Muon(torch.optim.Optimizer):
    """Each of `parameters` has shape (fold_count, input_size, output_size)."""

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float) -> None:
        super().__init__(parameters, {"lr": learning_rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - MOMENTUM)
                step_size = group["lr"] * ADAM_UPDATE_RMS * max(weight.shape[1:]) ** 0.5
                weight.sub_(_orthogonalize_matrices(weight.grad.lerp_(momentum, MOMENTUM)), alpha=step_size)


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Approximate the nearest semi-orthogonal matrix to each of `matrices`, by Newton-Schulz iteration."""
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    # Transposing a tall matrix gives the smaller Gram matrix.
    is_tall = matrices.shape[1] > matrices.shape[2]
    estimate: Tensor = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)
    estimate = (
        (estimate.mT if is_tall else estimate)
        .to(torch.bfloat16 if supports_bfloat16(matrices.device) else matrices.dtype)
        .contiguous()
    )
    for _ in range(NEWTON_SCHULZ_ITERATION_COUNT):
        gram = estimate @ estimate.mT
        estimate = torch.baddbmm(
            estimate, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), estimate, beta=linear
        )
    return (estimate.mT if is_tall else estimate).float()
