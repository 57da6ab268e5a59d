"""Snapshot `nn.Module` state and the Pyro parameter store; restore both on exit."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import pyro
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils.weak import WeakTensorKeyDictionary


class StateSnapshot:
    """The state of modules before their first call, in which an autoguide adds parameters and batch norm updates."""

    def __init__(self) -> None:
        # Weak keys, because `random_module` creates a new network for every sample.
        self._attributes: WeakKeyDictionary[nn.Module, dict[str, tuple[Any, Any]]] = WeakKeyDictionary()
        self._parameters: WeakKeyDictionary[nn.Module, list[Tensor]] = WeakKeyDictionary()
        self._tensor_copies = WeakTensorKeyDictionary()

    def save_module(self, root: object, *_inputs: object) -> None:
        """Save `root` and its submodules unless already saved. The signature is that of a forward pre-hook."""
        for module in root.modules() if isinstance(root, nn.Module) else ():
            if module not in self._attributes:
                # A dict attribute is saved with a copy of its items, because registration modifies it in place.
                self._attributes[module] = {
                    name: (value, dict(value) if isinstance(value, dict) else None)
                    for name, value in vars(module).items()
                }
                # The base method, because a user's override may not accept `recurse`.
                self._parameters[module] = list(nn.Module.parameters(module, recurse=False))
                for buffer in module.buffers(recurse=False):
                    self.save_tensor(buffer)

    def save_tensor(self, tensor: Tensor) -> None:
        """Save the value of a caller's `tensor`. Call this before modifying it in place."""
        if tensor not in self._tensor_copies:
            self._tensor_copies[tensor] = tensor.detach().clone()

    def list_parameters(self) -> list[Tensor]:
        """Return the parameters that the modules had when they were saved."""
        return [parameter for parameters in self._parameters.values() for parameter in parameters]

    def restore_state(self) -> None:
        """Restore every saved module and tensor in place."""
        for module, attributes in self._attributes.items():
            vars(module).clear()
            for name, (value, saved_items) in attributes.items():
                vars(module)[name] = value
                if saved_items is not None:
                    value.clear()
                    value.update(saved_items)
        for tensor, saved_value in self._tensor_copies.items():
            if not tensor.equal(saved_value):
                tensor.detach().copy_(saved_value)


@contextmanager
def preserve_module_state(*callables: object) -> Iterator[StateSnapshot]:
    """On exit, restore Pyro's store, the modules of `callables`, and every module called within the context."""
    store, snapshot = pyro.get_param_store(), StateSnapshot()
    for function in callables:
        snapshot.save_module(getattr(function, "__self__", function))
    with store.scope(store.get_state()), register_module_forward_pre_hook(snapshot.save_module):
        try:
            yield snapshot
        finally:
            snapshot.restore_state()
