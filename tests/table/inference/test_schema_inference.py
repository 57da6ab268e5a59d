import pandas as pd
import polars as pl
import pytest

from demur.errors import TooLargeError
from demur.table.inference.schema_inference import infer_dataset
from demur.table.schema import Schema
from table.sample_tables import LABELS, NOISE, ROW_COUNT, assert_input_error, create_training_frame, cycle_cells


def test_schema_round_trips_through_json():
    frame = create_training_frame(rate=cycle_cells("5%", "7%"), day=cycle_cells("31/01/2024", "01/02/2024"))
    schema = infer_dataset(frame, "y").schema
    assert (schema.columns[1].unit, schema.columns[2].date_order) == ("%", "dmy")
    assert Schema.model_validate_json(schema.model_dump_json()) == schema


def test_options_override_feature_selection():
    dataset = infer_dataset(create_training_frame(copy=LABELS), "y", use=["copy"], ignore=["NOISE"])
    assert [column.name for column in dataset.schema.columns] == ["copy"]
    assert list(dataset.excluded_columns) == ["noise"]


@pytest.mark.parametrize(
    ("options", "column_name"),
    [
        ({"ignore": ["y"]}, "y"),
        ({"use": ["y"]}, "y"),
        ({"group": "y"}, "y"),
        ({"weight": "y"}, "y"),
        ({"ignore": ["noise"], "use": ["noise"]}, "noise"),
        ({"ignore": ["noise"], "categorical": ["noise"]}, "noise"),
        ({"use": ["blank"]}, "blank"),
    ],
)
def test_conflicting_options_are_rejected(options, column_name):
    with assert_input_error("invalid_option", f'"{column_name}"'):
        infer_dataset(create_training_frame(blank=[None] * ROW_COUNT), "y", **options)


def test_table_without_usable_feature_is_rejected():
    with assert_input_error("insufficient_data", '"noise": target leakage.*use option'):
        infer_dataset(create_training_frame(noise=LABELS), "y")


def test_duplicate_feature_name_is_rejected(write_file):
    text = create_training_frame(size=cycle_cells(1, 2, 3)).write_csv().replace("size", "noise")
    with assert_input_error("duplicate_column", '"noise"'):
        infer_dataset(write_file(text), "y")


def test_groups_and_times_align_with_labeled_rows():
    frame = create_training_frame(
        y=[None, *LABELS[1:]], shop=cycle_cells("a", "b"), day=cycle_cells("1970-01-01", "1970-01-03")
    )
    dataset = infer_dataset(frame, "y", group="shop", time="day")
    assert dataset.rows.values.shape == (ROW_COUNT - 1, 1)
    assert dataset.rows.group_keys.tolist() == cycle_cells("a", "b")[1:]
    assert dataset.times.tolist() == cycle_cells(0, 2)[1:]
    assert dataset.notes == ('Dropped 1 row without a label in "y".',)


def test_time_column_of_categories_is_rejected():
    with assert_input_error("invalid_option", "time='shop'"):
        infer_dataset(create_training_frame(shop=cycle_cells("a", "b")), "y", time="shop")


def test_rows_of_weight_zero_are_dropped_with_their_class():
    frame = create_training_frame(y=cycle_cells("a", "b", "c", None), w=cycle_cells("0,5", "2", "0", None))
    dataset = infer_dataset(frame, "y", weight="w")
    assert ([column.name for column in dataset.schema.columns], dataset.schema.classes) == (["noise"], ("a", "b"))
    assert dataset.rows.weights.tolist() == [0.5, 2] * (ROW_COUNT // 4)


@pytest.mark.parametrize("weights", [("1", "-1"), ("1", None), ("1", "heavy"), ("0",)])
def test_invalid_weights_are_rejected(weights):
    with assert_input_error("invalid_row", "weight='w'"):
        infer_dataset(create_training_frame(w=cycle_cells(*weights)), "y", weight="w")


def test_passthrough_keeps_every_column_and_class():
    frame = create_training_frame(
        y=["rare", *LABELS[1:]], id=range(ROW_COUNT), one=cycle_cells(1), flag=cycle_cells(0, 1)
    )
    schema = infer_dataset(frame, "y", passthrough=True).schema
    assert [(column.kind, column.required) for column in schema.columns] == [("number", True)] * 4
    assert schema.classes == ("bad", "good", "rare")


def test_passthrough_rejects_missing_value():
    with assert_input_error("invalid_row", 'row 1, column "x"'):
        infer_dataset(create_training_frame(x=cycle_cells(1, None)), "y", passthrough=True)


def test_misspelled_target_error_suggests_column():
    with assert_input_error("missing_column", 'did you mean "outcome"'):
        infer_dataset(create_training_frame(outcome=LABELS), "outcom")


def test_integer_column_names_match_their_text():
    frame = pd.DataFrame({0: NOISE, 1: NOISE, 2: LABELS, 3: cycle_cells(1, 2)})
    schema = infer_dataset(frame, 2, ignore=[1], weight=3).schema
    assert ([column.name for column in schema.columns], schema.target) == (["0"], "2")


def test_column_of_oversized_cells_is_excluded_and_one_such_cell_is_missing():
    text = "x" * 32_768
    dataset = infer_dataset(
        create_training_frame(notes=[text] * 20 + [None] * 220, x=[text, *cycle_cells("a", "b")[1:]]), "y"
    )
    assert (dataset.excluded_columns, dataset.schema.columns[1].categories) == ({"notes": "free text"}, ("a", "b"))
    assert "32,767" in dataset.notes[0]


@pytest.mark.integration
def test_oversized_training_job_raises_limit_exceeded():
    frame = pl.select(x=pl.int_range(200_000) // 4, y=pl.int_range(200_000) % 500).select(
        x=pl.format("c{}", "x"), y=pl.format("c{}", "y")
    )
    with pytest.raises(TooLargeError, match=r"200,000 rows.*500 classes") as exception_info:
        infer_dataset(frame, "y")
    assert exception_info.value.code == "limit_exceeded"
