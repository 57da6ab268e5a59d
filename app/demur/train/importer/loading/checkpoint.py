"""Reading of a parameter file without executing code from it."""

import pickle
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeGuard

import pyro.distributions.constraints
import safetensors.torch
import torch
from torch.distributions.constraints import Constraint

from demur.errors import InputError

type StateDict = dict[str, torch.Tensor]

CONSTRAINT_CLASSES: list[Any] = [
    member
    for module in (torch.distributions.constraints, pyro.distributions.constraints)
    for member in vars(module).values()
    if isinstance(member, type) and issubclass(member, Constraint)
]
"""The only classes in a saved parameter store other than tensors. They hold only data, so they are safe to unpickle."""


@dataclass(frozen=True)
class Checkpoint:
    """A saved Pyro parameter store, or the `state_dict` of one or two modules."""

    store_parameters: StateDict = field(default_factory=dict)
    """Unconstrained values, by their names in Pyro's parameter store."""
    constraints: dict[str, Constraint] = field(default_factory=dict)
    state_dicts: dict[str, StateDict] = field(default_factory=dict)
    """By role: "guide", "model" or both."""


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a `.safetensors` file or a `torch.save` file. Raise `InputError` if it is not a supported checkpoint."""
    content = _deserialize_file(path)
    if _is_state_dict(content):
        return Checkpoint(state_dicts={"guide": content})
    if isinstance(content, Mapping):
        parameters, constraints = content.get("params"), content.get("constraints")
        if _is_state_dict(parameters) and isinstance(constraints, dict) and constraints.keys() == parameters.keys():
            return Checkpoint(parameters, constraints)
        if state_dicts := {role: content[role] for role in ("guide", "model") if _is_state_dict(content.get(role))}:
            return Checkpoint(state_dicts=state_dicts)
    raise _create_read_error(path, "contains neither a Pyro parameter store nor a state_dict")


def _deserialize_file(path: Path) -> Any:
    if not path.is_file():
        raise _create_read_error(path, "is not a file")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(CONSTRAINT_CLASSES):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and (match := re.search(r"GLOBAL (\S+)", str(error))):
            raise _create_read_error(
                path, f"contains the Python object {match[1]}, which could execute code"
            ) from error
        raise _create_read_error(path, "is corrupt or is not a tensor file") from error


def _create_read_error(path: Path, problem: str) -> InputError:
    return InputError(
        f"{path} {problem}: pass the trained parameters, saved with pyro.get_param_store().save(path) or "
        "torch.save(guide.state_dict(), path).",
        code="unreadable_file",
    )


def _is_state_dict(content: object) -> TypeGuard[StateDict]:
    return isinstance(content, dict) and bool(content) and all(map(torch.is_tensor, content.values()))
