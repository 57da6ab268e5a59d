"""The private and experimental interfaces of torch and Pyro that the importer uses.

None has a public equivalent, and any release may change them. Each has a direct test, which identifies the one
that an upgrade broke.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from pyro.poutine.subsample_messenger import SubsampleMessenger
from torch._decomp import get_decompositions
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.modules.batchnorm import _BatchNorm as BatchNormBase
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

__all__ = [
    "DETERMINISTIC_SITE_KEY",
    "BatchNormBase",
    "TorchDispatchMode",
    "bind_schema_arguments",
    "create_fx_tracer",
    "disable_subsampling",
    "get_normalization_decompositions",
    "tree_leaves",
    "tree_map_only",
]

DETERMINISTIC_SITE_KEY = "_deterministic"
"""The key that `pyro.deterministic` sets in a site's `infer` dictionary."""

create_fx_tracer = partial(make_fx, _error_on_data_dependent_ops=False)
"""`make_fx` that records a Python read of a tensor's value as a node, instead of raising an error."""


def get_normalization_decompositions() -> dict[Any, Any]:
    """Return the decompositions of layer, group, batch and weight normalization, by ATen operator."""
    aten = torch.ops.aten
    batch_norms = [aten.native_batch_norm, aten._native_batch_norm_legit, aten._native_batch_norm_legit_no_training]
    return get_decompositions(
        [aten.native_layer_norm, aten.native_group_norm, *batch_norms, aten._weight_norm_interface]
    )


def bind_schema_arguments(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of a call to an ATen `operator` by their schema names, including the defaults."""
    return {
        argument.name: args[index] if index < len(args) else kwargs.get(argument.name, argument.default_value)
        for index, argument in enumerate(operator._schema.arguments)
    }


def disable_subsampling(size_overrides: Mapping[str, int]) -> AbstractContextManager[object]:
    """Make every plate yield all its indices. `size_overrides` replaces the sizes of plates, by name.

    An effect handler cannot do this, because a plate rejects indices that differ in length from its `subsample_size`.
    """

    def select_all_indices(name: str, size: int | None = None, *_: object) -> tuple[int, int, torch.Tensor | None]:
        if size is None:
            return -1, -1, None
        size = size_overrides.get(name, size)
        return size, size, torch.arange(size)

    return patch.object(SubsampleMessenger, "_subsample", staticmethod(select_all_indices))
