"""Loading of trained parameters into a model and a guide, and verification that they take effect."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyro
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor, nn
from torch.distributions import Distribution, constraints
from torch.nn.modules.module import register_module_forward_pre_hook

from demur.errors import ModelError
from demur.table.parsing.normalization import format_cell, format_names
from demur.train.importer.library_internals import BatchNormBase
from demur.train.importer.likelihood import Site
from demur.train.importer.loading.checkpoint import Checkpoint, StateDict
from demur.train.importer.loading.module_loader import create_module_context, execute_module
from demur.train.importer.loading.state_snapshot import StateSnapshot, preserve_module_state
from demur.train.importer.loading.taint_tracking import RandomInitTracker
from demur.train.importer.pyro_program import PyroCallable, PyroProgram, translate_call_errors

MATCHING_CHECKPOINT_HINT = "pass the parameters that were saved from this exact model and guide"
SAVE_STATE_DICTS_CALL = 'torch.save({"model": model.state_dict(), "guide": guide.state_dict()}, path)'


@contextmanager
def load_saved_program(
    path: Path, model_name: str, guide_name: str, checkpoint: Checkpoint, table: Tensor
) -> Iterator[PyroProgram]:
    """Execute a source file, and yield its program with `checkpoint` loaded into a temporary parameter store.

    Args:
        path: The Python file.
        model_name: The name of the model in the file.
        guide_name: The name of the guide in the file.
        checkpoint: The trained parameters.
        table: The training rows, (row_count, column_count).
    """
    store, initial_seed = pyro.get_param_store(), torch.initial_seed()
    parameters = {name: nn.Parameter(value.detach().clone()) for name, value in checkpoint.store_parameters.items()}
    store_state: Any = {"params": parameters, "constraints": checkpoint.constraints}
    # The store is filled before the first call, and also before the file runs, because the file may read it.
    with store.scope(store_state), create_module_context(path) as module:
        with RandomInitTracker() as tracker, _ParameterLoader(checkpoint.store_parameters, StateSnapshot()) as loader:
            # Values that the file generates after seeding torch are the same as in training.
            tracker.is_enabled = lambda: torch.initial_seed() == initial_seed
            with torch.enable_grad():
                model, guide = execute_module(path, module, model_name, guide_name)
            # The file may have cleared or modified the store.
            store.clear()
            store.set_state(store_state)
            for name, parameter in parameters.items():
                parameter.detach().copy_(checkpoint.store_parameters[name])
            tracker.is_enabled = lambda: True
            with pyro.validation_enabled(False):
                program = loader.initialize_program(model, guide, table)
                # A state_dict is loaded after the first call, which creates an autoguide's parameters.
                loaded_tensors = _load_state_dicts({"model": model, "guide": guide}, checkpoint.state_dicts)
                tracker.is_enabled = lambda: False
                with register_module_forward_pre_hook(_check_running_statistics), translate_call_errors():
                    sites = program.record_likelihood_sites(table, latents := program.sample_latents(table))
        _check_parameter_store(checkpoint.store_parameters, loader.used_names, loaded_tensors)
        if tracker.is_tainted([_list_parameters(site) for site in sites]):
            raise ModelError(
                f"The {'guide' if tracker.is_tainted(latents) else 'model'} uses randomly initialized weights that "
                "are not in the checkpoint: register the layer with pyro.module before training, or save everything "
                f"with {SAVE_STATE_DICTS_CALL}.",
                code="import_failed",
            )
        yield program


@contextmanager
def load_live_program(model: PyroCallable, guide: PyroCallable, table: Tensor) -> Iterator[PyroProgram]:
    """Yield the program for in-memory objects, and restore their state on exit.

    Their trained parameters are in the objects or in Pyro's store. `table` is (row_count, column_count).
    """
    with preserve_module_state(model, guide, getattr(guide, "model", None)) as snapshot:
        store_parameters = dict(pyro.get_param_store().named_parameters())
        with _ParameterLoader(store_parameters, snapshot) as loader:
            program = loader.initialize_program(model, guide, table)
        if names := _find_untrained_names(store_parameters, [*store_parameters.values(), *snapshot.list_parameters()]):
            raise ModelError(
                f"The guide has no trained values for {format_names(names)}: train it, or load its parameters with "
                "pyro.get_param_store().load(path), before importing it.",
                code="import_failed",
            )
        yield program


class _ParameterLoader(Messenger):
    """Records which parameters are used, and copies stored values into `nn.Module` layers, which Pyro does not do."""

    def __init__(self, stored_values: StateDict, snapshot: StateSnapshot) -> None:
        super().__init__()
        self._stored_values, self._snapshot = stored_values, snapshot
        self.used_names: set[str] = set()
        self._shape_mismatches: list[str] = []

    def _pyro_param(self, msg: Any) -> None:
        self.used_names.add(name := msg["name"])
        stored, initial = self._stored_values.get(name), next(iter(msg["args"][1:]), None)
        is_unconstrained = msg["kwargs"].get("constraint", constraints.real) is constraints.real
        if stored is None or not isinstance(initial, Tensor) or not is_unconstrained:
            return
        if initial.shape != stored.shape:
            self._shape_mismatches.append(
                f"{format_cell(name)} has shape {[*stored.shape]} in the checkpoint and {[*initial.shape]} in the code"
            )
        elif isinstance(initial, nn.Parameter) and initial.data_ptr() != stored.data_ptr():
            self._snapshot.save_tensor(initial)
            initial.detach().copy_(stored)

    def initialize_program(self, model: PyroCallable, guide: PyroCallable, table: Tensor) -> PyroProgram:
        """Make the first call to `model` and `guide`, and raise `ModelError` if a stored value has the wrong shape."""
        self.used_names.clear()
        try:
            return PyroProgram.infer_calling_convention(model, guide, table)
        finally:
            # Also replaces an exception from the call, because the shape mismatch is its most likely cause.
            if self._shape_mismatches:
                raise _create_mismatch_error(self._shape_mismatches[0])


def _load_state_dicts(callables: dict[str, PyroCallable], state_dicts: dict[str, StateDict]) -> list[Tensor]:
    """Load each role's `state_dict` into its module, and return the tensors that were overwritten."""
    loaded_tensors: list[Tensor] = []
    for role, saved_state in state_dicts.items():
        module = getattr(callables[role], "__self__", callables[role])
        if not isinstance(module, nn.Module):
            raise _create_mismatch_error(
                f"the checkpoint is a state_dict and the {role} is not an nn.Module",
                "save the parameters with pyro.get_param_store().save(path)",
            )
        module_state = module.state_dict()
        module_shapes, saved_shapes = (
            {(name, tensor.shape) for name, tensor in state.items()} for state in (module_state, saved_state)
        )
        if mismatched_names := sorted({name for name, _ in module_shapes ^ saved_shapes}):
            raise _create_mismatch_error(f"the {role} differs from the checkpoint in {format_names(mismatched_names)}")
        module.load_state_dict(saved_state)
        loaded_tensors += module_state.values()
    return loaded_tensors


def _check_parameter_store(saved_values: StateDict, used_names: set[str], loaded_tensors: list[Tensor]) -> None:
    """Raise `ModelError` unless every saved value is used and every parameter in Pyro's store has a saved value."""
    current_values = dict(pyro.get_param_store().named_parameters())
    if unused_names := [
        name
        for name, value in saved_values.items()
        if not (name in used_names and name in current_values and current_values[name].equal(value))
    ]:
        raise _create_mismatch_error(
            f"neither the model nor the guide uses the saved {format_names(unused_names)}",
            f"{MATCHING_CHECKPOINT_HINT}, and call pyro.clear_param_store() before training",
        )
    if missing_names := _find_untrained_names(saved_values, loaded_tensors):
        raise _create_mismatch_error(
            f"the checkpoint lacks {format_names(missing_names)}",
            MATCHING_CHECKPOINT_HINT if saved_values else f"save Pyro's store instead, or use {SAVE_STATE_DICTS_CALL}",
        )


def _find_untrained_names(trained_names: Collection[str], trained_tensors: Iterable[Tensor]) -> list[str]:
    """Return the parameters in Pyro's store that match neither a trained name nor a trained tensor's memory."""
    addresses = {tensor.data_ptr() for tensor in trained_tensors}
    return [
        name
        for name, value in pyro.get_param_store().named_parameters()
        if name not in trained_names and value.data_ptr() not in addresses
    ]


def _list_parameters(site: Site) -> list[object]:
    """Return the attributes of the site's distribution, and of those that it delegates to."""
    attributes = list(vars(site.base_distribution).values())
    return [*attributes, *(vars(value) for value in attributes if isinstance(value, Distribution))]


def _check_running_statistics(module: nn.Module, _inputs: object) -> None:
    if isinstance(module, BatchNormBase) and not module.training and module.num_batches_tracked == 0:
        raise ModelError(
            "A batch normalization layer's running statistics are not in the checkpoint: save them with "
            f"{SAVE_STATE_DICTS_CALL}.",
            code="import_failed",
        )


def _create_mismatch_error(cause: str, hint: str = MATCHING_CHECKPOINT_HINT) -> ModelError:
    return ModelError(f"The saved parameters did not take effect, because {cause}: {hint}.", code="import_failed")
