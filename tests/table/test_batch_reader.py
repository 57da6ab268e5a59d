import polars as pl
import pytest

from demur.table.batch_reader import read_batches
from demur.table.schema import Column, Schema
from table.sample_tables import CSV_HEADER, CSV_ROW, RECORD, assert_input_error, encode_jsonl, parse_table


def test_absent_columns_are_rejected_by_name(schema, write_file):
    with assert_input_error("missing_column", '"member", "joined"') as exception_info:
        parse_table(write_file("amount,color\n1,Red\n"), schema)
    assert [detail.column for detail in exception_info.value.details] == ["member", "joined"]


def test_duplicate_column_is_rejected_by_name(schema, write_file):
    with assert_input_error("duplicate_column", '2 columns.*"amount"'):
        parse_table(write_file(f"amount,{CSV_HEADER}1,{CSV_ROW}"), schema)


def test_kept_columns_labels_and_progress_align_with_rows(schema, write_file):
    path = write_file(f"id,outcome,{CSV_HEADER}007,Stayed,{CSV_ROW} 1.50,moved,{CSV_ROW}=1,,{CSV_ROW}")
    batches = list(read_batches(path, schema, batch_size=2, keep=["id", "amount"], with_labels=True))
    kept_rows = pl.concat([batch.kept_columns for batch in batches]).rows()
    assert kept_rows == [("007", "1.5"), (" 1.50", "1.5"), ("=1", "1.5")]
    assert [batch.has_label.tolist() for batch in batches] == [[True, False], [False]]
    assert batches[0].labels[0] == 1
    assert [(error.row, error.column) for batch in batches for error in batch.label_errors] == [(1, "outcome")]
    assert not any(batch.errors for batch in batches)
    assert [batch.start_row for batch in batches] == [0, 2]
    assert batches[-1].progress == 1


@pytest.mark.parametrize("name", ["table.csv", "table.jsonl"])
def test_first_batch_reads_only_start_of_file(schema, write_file, name):
    content = CSV_HEADER + CSV_ROW * 50_000 if name == "table.csv" else encode_jsonl([RECORD]) * 50_000
    batch = next(read_batches(write_file(content, name), schema, batch_size=100))
    assert len(batch.values) == 100
    assert batch.progress < 0.1


def test_numeric_labels_determine_decimal_separator_and_have_own_errors(write_file):
    target = Column(name="y", kind="number", unit="€")
    schema = Schema(columns=(Column(name="x", kind="number"),), target="y", classes=(), numeric_target=target)
    (batch,) = read_batches(write_file("x;y\n1.234;-1\n1;2,5 €\n2;\n3;high\n"), schema, with_labels=True)
    assert (batch.values[:, 0].tolist(), batch.errors) == ([1234, 1, 2, 3], [])
    assert batch.labels[batch.has_label].tolist() == [-1, 2.5]
    assert [(error.row, error.column) for error in batch.label_errors] == [(3, "y")]


def test_table_without_rows_yields_no_batch(schema, write_file):
    assert list(read_batches(write_file(CSV_HEADER), schema)) == list(read_batches([], schema)) == []
