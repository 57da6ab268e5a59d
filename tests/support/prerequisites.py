"""Programs and data that tests require. A missing one skips the test, except in CI, where it fails the test."""

import os
import shutil

import pytest


def skip_or_fail(prerequisite):
    """Stop the current test because `prerequisite`, a description, is missing."""
    stop_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    stop_test(f"requires {prerequisite}")


def require_program(name):
    """Return the path of the executable `name`."""
    # Debian installs nginx and debootstrap in /usr/sbin, which is not on an unprivileged user's PATH.
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or skip_or_fail(f"{name} on PATH")
