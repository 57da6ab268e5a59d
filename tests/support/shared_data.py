"""Public data sets and test files, which are stored next to the checkout and never in it."""

from pathlib import Path

from support.prerequisites import skip_or_fail

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"


def get_shared_path(*parts):
    """Return a path under ../shared. Without that directory the test is skipped, or fails in CI."""
    if not SHARED.is_dir():
        skip_or_fail(f"the directory {SHARED}")
    return SHARED.joinpath(*parts)
