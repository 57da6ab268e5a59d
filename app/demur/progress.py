"""The callback through which long operations report their progress."""

from collections.abc import Callable

type ProgressCallback = Callable[[str, float], None]
"""Receives the name of the current stage and its completed fraction, from 0 to 1."""


def ignore_progress(stage: str, fraction: float) -> None:
    """Discard a progress report."""
