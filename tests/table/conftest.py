import pytest

from demur.table.schema import Column, Schema


@pytest.fixture(name="schema", scope="session")
def create_mixed_schema():
    """A schema with one column of each kind."""
    return Schema(
        columns=(
            Column(name="amount", kind="number"),
            Column(name="color", kind="category", categories=("1", "007", "Red", "Zürich")),
            Column(name="member", kind="boolean", categories=("false", "true")),
            Column(name="joined", kind="date"),
        ),
        target="outcome",
        classes=("left", "stayed"),
    )


@pytest.fixture(name="write_file")
def create_file_writer(tmp_path):
    """A function that writes text or bytes to a file in `tmp_path` and returns its path."""

    def write_file(content, name="table.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write_file
