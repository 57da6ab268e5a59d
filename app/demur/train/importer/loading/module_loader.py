"""Execution of the user's source file, and lookup of the model and the guide in it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

import torch

from demur.errors import InputError, OptionError, format_option
from demur.table.parsing.normalization import format_cell
from demur.train.importer.pyro_program import PyroCallable, translate_user_errors

MODULE_NAME = "demur_imported_model"
"""Not `__main__`, so that training code under `if __name__ == "__main__":` does not run."""


@contextmanager
def create_module_context(path: Path) -> Iterator[ModuleType]:
    """Yield an empty module in which to execute the file `path`.

    Within the context, the file can import its sibling modules, and stdout is redirected to stderr with the other
    progress output. torch's default dtype, which the file may set, is restored on exit.
    """
    if not path.is_file():
        raise InputError(
            f"{path} is not a file: pass the Python file that defines the model and the guide.", code="unreadable_file"
        )
    module = sys.modules[MODULE_NAME] = ModuleType(MODULE_NAME)
    module.__file__, default_dtype = str(path.absolute()), torch.get_default_dtype()
    try:
        with (
            patch.multiple(sys, path=[str(path.absolute().parent), *sys.path], argv=[str(path)]),
            redirect_stdout(sys.stderr),
        ):
            yield module
    finally:
        torch.set_default_dtype(default_dtype)
        del sys.modules[MODULE_NAME]


def execute_module(
    path: Path, module: ModuleType, model_name: str, guide_name: str
) -> tuple[PyroCallable, PyroCallable]:
    """Execute the file `path` in `module`, and return the model and the guide. Their names may be dotted."""
    with translate_user_errors(f"Executing {path} failed", "it must run in this environment and define the model"):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return _find_callable(path, module, model_name, "model"), _find_callable(path, module, guide_name, "guide")


def _find_callable(path: Path, module: ModuleType, dotted_name: str, keyword: str) -> PyroCallable:
    member: object = module
    for attribute in dotted_name.split("."):
        member = getattr(member, attribute, None)
    if isinstance(member, type):
        raise OptionError(
            f"{format_cell(dotted_name)} in {path} is a class: create an instance there, and pass its name as "
            f"{format_option(keyword)}."
        )
    if not callable(member):
        raise OptionError(
            f"{path} has no callable named {format_cell(dotted_name)}: define it at the top level, or pass its name "
            f"as {format_option(keyword)}."
        )
    return member
