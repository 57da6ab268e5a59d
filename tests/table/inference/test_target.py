import numpy as np
import polars as pl
import pytest

from demur.errors import TooLargeError
from demur.table.inference.schema_inference import infer_dataset
from table.sample_tables import AMOUNTS, LABELS, ROW_COUNT, assert_input_error, create_training_frame, cycle_cells


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        ((10, 2, 1), ("1", "2", "10")),
        ((1.0, 0.0, np.nan), ("0", "1")),
        (("Yes", "Yes", "TRUE", "y", "No", "No", "0"), ("No", "Yes")),
        ((True, False), ("false", "true")),
    ],
)
def test_classes_are_sorted_and_use_most_frequent_spelling(cells, classes):
    assert infer_dataset(create_training_frame(y=cycle_cells(*cells)), "y").schema.classes == classes


def test_singleton_class_is_dropped_and_labels_are_reindexed():
    dataset = infer_dataset(create_training_frame(y=["fair", None, *LABELS[2:]]), "y")
    assert [dataset.schema.classes[label] for label in dataset.rows.labels] == LABELS[2:]
    assert '"fair"' in dataset.notes[1]


@pytest.mark.parametrize(
    ("labels", "code", "pattern"),
    [
        (cycle_cells("a"), "insufficient_data", "only one class"),
        (["b", *cycle_cells("a")[1:]], "insufficient_data", "only one class"),
        (cycle_cells(*range(21)), "invalid_option", "task='regression'"),
        (cycle_cells(*range(100)), "invalid_option", "task='classification'"),
        ([f"n{index}" for index in range(ROW_COUNT)], "invalid_input", "only once"),
        (LABELS[:19] + [None] * (ROW_COUNT - 19), "insufficient_data", "at least 20"),
    ],
)
def test_unusable_target_is_rejected_by_name(labels, code, pattern):
    with assert_input_error(code, f'"y".*{pattern}'):
        infer_dataset(create_training_frame(y=labels), "y")


@pytest.mark.parametrize(
    ("cells", "task", "expected_task"),
    [
        (np.arange(20) / 2, "auto", "classification"),
        (np.arange(21) / 2, "auto", "regression"),
        (range(101), "auto", "regression"),
        ([f"{code:03}" for code in range(101)], "auto", "classification"),
        (range(50), "classification", "classification"),
        (range(3), "regression", "regression"),
    ],
)
def test_task_follows_option_or_distinct_values(cells, task, expected_task):
    dataset = infer_dataset(create_training_frame(y=cycle_cells(*cells)), "y", task=task)
    assert dataset.schema.task == expected_task
    assert dataset.rows.labels.dtype == {"classification": np.int64, "regression": np.float64}[expected_task]


def test_numeric_target_is_parsed_as_number_column():
    cells = [None, *(f"{amount:.2f} €".replace(".", ",") for amount in AMOUNTS[1:])]
    dataset = infer_dataset(create_training_frame(y=cells), "y")
    assert (dataset.schema.classes, dataset.schema.numeric_target.unit) == ((), "€")
    assert (dataset.rows.labels.tolist(), dataset.rows.unlabeled_row_count) == (AMOUNTS[1:], 1)


@pytest.mark.parametrize(
    ("labels", "task", "code"),
    [
        (LABELS, "regression", "invalid_row"),
        (cycle_cells(5), "regression", "insufficient_data"),
        (LABELS, "rank", "invalid_option"),
    ],
)
def test_task_that_does_not_fit_target_is_rejected(labels, task, code):
    with assert_input_error(code):
        infer_dataset(create_training_frame(y=labels), "y", task=task)


def test_too_many_classes_raise_limit_exceeded():
    with pytest.raises(TooLargeError, match="1,000"):
        infer_dataset(pl.DataFrame({"x": range(2002), "y": [f"c{index // 2}" for index in range(2002)]}), "y")


def test_codes_with_many_suffixes_are_classes():
    labels = cycle_cells(*(f"{row}{seat}" for row in range(1, 7) for seat in "ABCEF"))
    assert len(infer_dataset(create_training_frame(y=labels), "y").schema.classes) == 30


@pytest.mark.parametrize("classes", [("NA", "high", "low"), ("NA", "no", "yes")])
def test_frequent_na_label_is_class_in_typed_source_and_ambiguous_in_csv(write_file, classes):
    frame = create_training_frame(y=cycle_cells(*classes))
    path = write_file(frame.write_csv())
    assert infer_dataset(frame, "y").schema.classes == classes
    with assert_input_error("ambiguous_input", "\"y\".*na_label='class'"):
        infer_dataset(path, "y")
    assert infer_dataset(path, "y", na_label="class").schema.classes == classes
    assert infer_dataset(path, "y", na_label="missing").schema.classes == classes[1:]


@pytest.mark.parametrize(
    "columns",
    [
        {"y": ["NA", "NA", *LABELS[2:]]},
        {"y": cycle_cells("NA", "1", "2")},
        {"y": cycle_cells("NA", "high", "low"), "x": ["NA", *map(str, AMOUNTS[1:])]},
    ],
)
def test_na_label_is_missing_if_rare_or_among_numbers(write_file, columns):
    assert len(infer_dataset(write_file(create_training_frame(**columns).write_csv()), "y").schema.classes) == 2
