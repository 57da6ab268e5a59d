"""Errors that a user can correct. Each has a stable code and an HTTP status."""

import shlex
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass

COMMAND_LINE_ACTIVE = ContextVar("COMMAND_LINE_ACTIVE", default=False)
"""Set by the command line, so that `format_option` spells options as flags."""


@dataclass(frozen=True)
class ErrorDetail:
    """One invalid row, column or cell. `row` is a zero-based index."""

    row: int | None
    column: str | None
    problem: str

    def __str__(self) -> str:
        location = [f"row {self.row}"] if self.row is not None else []
        location += [f'column "{self.column}"'] if self.column is not None else []
        return f"{', '.join(location)}: {self.problem}" if location else self.problem


class DemurError(Exception):
    """An error whose message names the cause and the fix.

    Args:
        message: Text for a person. It may change between releases.
        details: The invalid rows, columns or cells, if any.
        code: A stable identifier for programs, listed in docs/errors.md. Each subclass has a default.
    """

    status = 400
    code = "error"

    def __init__(self, message: str, details: Sequence[ErrorDetail] = (), *, code: str | None = None) -> None:
        super().__init__(message)
        self.details = tuple(details)
        self.code = code or self.code


class InputError(DemurError):
    """An invalid table, row or option."""

    status, code = 422, "invalid_input"


class OptionError(InputError):
    """An invalid option value, or options that exclude each other."""

    code = "invalid_option"


class NotFoundError(DemurError):
    """A resource that the server does not have."""

    status, code = 404, "not_found"


class TooLargeError(DemurError):
    """Input that exceeds a documented limit."""

    status, code = 413, "limit_exceeded"


class ModelError(DemurError):
    """A model that cannot be trained, imported, saved or loaded."""

    code = "invalid_model"


class UnavailableError(DemurError):
    """A request that the server cannot process now, and that may succeed on retry."""

    status, code = 503, "unavailable"


def format_option(keyword: str, value: object = None) -> str:
    """Spell an option as the caller passes it: `max_error=0.1` in Python, `--max-error 0.1` on the command line.

    Use it in error messages only. Text that is stored in a model must not depend on the interface.
    """
    if not COMMAND_LINE_ACTIVE.get():
        return keyword if value is None else f"{keyword}={value!r}"
    flag = f"--{keyword.replace('_', '-')}"
    return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"
