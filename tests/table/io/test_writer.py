import csv
import stat

import numpy as np
import polars as pl
import pytest

from demur.table.io.writer import TableWriter
from support.resource_limits import limit_file_size
from table.sample_tables import assert_input_error

FRAME = pl.DataFrame({"id": ["007", None], "p": [0.25, -1.0]})


@pytest.mark.parametrize("name", ["out.csv", "out.PARQUET"])
def test_batches_are_concatenated_in_order(tmp_path, name):
    path = tmp_path / name
    with TableWriter(path, source=None) as writer:
        writer.write_frame(FRAME)
        writer.write_frame(FRAME.reverse())
        assert not path.exists()
    actual = pl.read_csv(path, schema=FRAME.schema) if name == "out.csv" else pl.read_parquet(path)
    assert actual.equals(pl.concat([FRAME, FRAME.reverse()]))
    assert list(tmp_path.iterdir()) == [path]


def test_jsonl_lines_are_written_unchanged(tmp_path):
    with TableWriter(tmp_path / "out.jsonl", source=None) as writer:
        writer.write_lines(b'{"a":1}\n')
        writer.write_lines(b'{"a":"=2"}\n')
    assert (tmp_path / "out.jsonl").read_bytes() == b'{"a":1}\n{"a":"=2"}\n'


def test_parquet_column_may_change_dtype_between_batches(tmp_path):
    with TableWriter(tmp_path / "out.parquet", source=None) as writer:
        for cell in (None, 1, "a"):
            writer.write_frame(pl.DataFrame({"id": [cell]}))
    assert pl.read_parquet(tmp_path / "out.parquet")["id"].to_list() == [None, "1", "a"]


@pytest.mark.parametrize("exception_type", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_caller_exception_propagates_and_leaves_only_old_file(write_file, tmp_path, name, exception_type):
    path = write_file("old", name)

    def write_then_raise():
        with TableWriter(path, source=None) as writer:
            writer.write_frame(FRAME)
            raise exception_type

    with pytest.raises(exception_type):
        write_then_raise()
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_overwrite_follows_symlink_and_preserves_permissions(write_file, tmp_path, suffix):
    path, link = write_file("old", f"out{suffix}"), tmp_path / f"link{suffix}"
    path.chmod(0o440)
    link.symlink_to(path)
    with TableWriter(link, source=None) as writer:
        writer.write_frame(FRAME)
    assert link.is_symlink()
    assert path.read_bytes() != b"old"
    assert stat.S_IMODE(path.stat().st_mode) == 0o440


def test_input_file_is_rejected_as_output_even_through_links(write_file, tmp_path):
    source = write_file("x\n1\n")
    (tmp_path / "soft.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    for name in (source.name, "soft.csv", "hard.csv"):
        with assert_input_error("invalid_option", name):
            TableWriter(tmp_path / name, source=str(source))


def test_unknown_suffix_is_rejected(tmp_path):
    with assert_input_error("unsupported_file_type", r"\.csv, \.jsonl, \.parquet"):
        TableWriter(tmp_path / "out.txt", source=None)


def test_directory_is_rejected_as_output(tmp_path):
    (tmp_path / "out.csv").mkdir()
    with assert_input_error("invalid_option", "out.csv"):
        TableWriter(tmp_path / "out.csv", source=None)


def test_missing_parent_directory_raises_write_failed(tmp_path):
    with assert_input_error("write_failed", "absent"), TableWriter(tmp_path / "absent" / "out.csv", source=None):
        pass


def test_csv_formulas_are_escaped(tmp_path):
    formulas, safe_texts = ["=1+1", " @SUM(A1)", "-2+3", "+cmd", "\tx"], ["-5", "-1.5e-3", "+44", "a=b"]
    with TableWriter(tmp_path / "out.csv", source=None) as writer:
        writer.write_frame(pl.DataFrame({"=name": formulas + safe_texts, "p": -0.5, "tags": [[1, 2]] * 9}))
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "p", "tags"]
    assert [row[0] for row in rows] == [f"'{text}" for text in formulas] + safe_texts
    assert rows[0][1:] == ["-0.5", "[1,2]"]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_column_name_is_not_a_pattern(tmp_path, name):
    with TableWriter(tmp_path / name, source=None) as writer:
        for cell in (1, "a"):
            writer.write_frame(pl.DataFrame({"^n.*$": [cell], "*": ["b"], "name": ["c"]}))
    actual = (pl.read_csv if name == "out.csv" else pl.read_parquet)(tmp_path / name)
    assert (actual.columns, actual.rows()) == (["^n.*$", "*", "name"], [("1", "b", "c"), ("a", "b", "c")])


@pytest.mark.parametrize(("name", "batch_count"), [("out.csv", 20), ("out.parquet", 20), ("out.parquet", 1)])
def test_full_disk_raises_write_failed_and_leaves_no_file(tmp_path, name, batch_count):
    frame = pl.DataFrame({"p": np.random.default_rng(0).random(20_000)})

    def write_batches():
        with limit_file_size(50_000), TableWriter(tmp_path / name, source=None) as writer:
            for batch in frame.iter_slices(frame.height // batch_count):
                writer.write_frame(batch)

    with assert_input_error("write_failed", name):
        write_batches()
    assert list(tmp_path.iterdir()) == []
