"""Taint tracking of random initial values, to detect those that reach the outputs because nothing overwrote them."""

from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import torch

from demur.train.importer.compiler.lowering import reads_only_shape
from demur.train.importer.compiler.reparameterization import is_random_operator
from demur.train.importer.library_internals import TorchDispatchMode, tree_leaves

OVERWRITING_OPERATIONS = ("copy_", "fill_", "zero_")


class RandomInitTracker(TorchDispatchMode):
    """Taints the storage of each random tensor created while `is_enabled()`, and of each tensor derived from one."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.is_enabled: Callable[[], bool] = lambda: True
        self._tainted_storages: WeakSet[torch.UntypedStorage] = WeakSet()

    def is_tainted(self, tree: object) -> bool:
        """Return whether any tensor in `tree`, a tensor or a nested container, is tainted."""
        return any(storage in self._tainted_storages for storage in _list_storages(tree))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **kwargs or {}), func.overloadpacket.__name__
        overwrites_storage = name in OVERWRITING_OPERATIONS and args[0].nbytes == args[0].untyped_storage().nbytes()
        inputs = () if reads_only_shape(name) else (args[1:] if overwrites_storage else args, kwargs)
        if self.is_tainted(inputs) or (is_random_operator(func) and self.is_enabled()):
            self._tainted_storages.update(_list_storages(result))
        elif overwrites_storage:
            self._tainted_storages.difference_update(_list_storages(result))
        return result


def _list_storages(tree: object) -> list[torch.UntypedStorage]:
    return [
        leaf.untyped_storage()
        for leaf in tree_leaves(tree)
        if isinstance(leaf, torch.Tensor) and leaf.layout is torch.strided
    ]
