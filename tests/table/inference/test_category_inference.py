import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from demur.table.inference.schema_inference import infer_dataset
from demur.table.schema import UNKNOWN_CATEGORY
from table.sample_tables import LABELS, ROW_COUNT, create_training_frame, cycle_cells, infer_column, infer_parser


@pytest.mark.parametrize(
    "names",
    [
        ("AA", "Aa", "OO"),
        ("AA", "Aa", "aa"),
        ("A", "B", "a", "b"),
        ("MW", "kW", "mW"),
        ("AABB", "AaBb", "aabb"),
        ("aB3xQ", "ab3Xq"),
    ],
)
def test_codes_that_differ_in_case_are_distinct_categories_and_classes(names):
    cells = cycle_cells(*names)
    column, values = infer_column(cells)
    assert [column.categories[int(value)] for value in values] == cells
    dataset = infer_dataset(create_training_frame(y=cells), "y")
    assert [dataset.schema.classes[label] for label in dataset.rows.labels] == cells


@pytest.mark.parametrize(
    ("cells", "categories"),
    [
        (cycle_cells("Red", "Red", "red", "RED", "Blue"), ("Blue", "Red")),
        (cycle_cells("M", "M", "m", "F", "F", "f"), ("F", "M")),
        (cycle_cells("OK", "OK", "ok", "Fail", "Fail", "FAIL"), ("Fail", "OK")),
        (["ny", "Ny", *cycle_cells("NY", "CA")[2:]], ("CA", "NY")),
    ],
)
def test_stray_letter_case_is_merged(cells, categories):
    assert infer_column(cells)[0].categories == categories


def test_letter_case_of_word_is_distinct_if_it_predicts_label():
    cells = [
        "wax" if index % 3 == 0 else "Polish" if label == "good" else "polish" for index, label in enumerate(LABELS)
    ]
    assert infer_column(cells)[0].categories == ("Polish", "polish", "wax")


def test_variant_matches_at_scoring_only_if_unambiguous():
    parse_cell = infer_parser(cycle_cells("AA", "Aa", "OO"))
    assert list(map(parse_cell, [" AA", "Aa ", "oo ", "aa"])) == [0, 1, 2, UNKNOWN_CATEGORY]


@pytest.mark.integration
@settings(max_examples=40, derandomize=True, deadline=None)
@given(names=st.sets(st.text("ABab", min_size=1, max_size=3), min_size=2, max_size=8))
def test_frequent_codes_round_trip_with_padding(names):
    parse_cell = infer_parser(cycle_cells(*sorted(names)), use=["x"])
    assert [parse_cell(f" {name} ") for name in sorted(names)] == list(range(len(names)))


@pytest.mark.parametrize("is_enum", [False, True])
@pytest.mark.parametrize("names", [("10", "20", "35"), ("0", "1"), ("2024-01-31", "2024-02-01"), ("NA", "Red", "red")])
def test_declared_categories_stay_categories(names, is_enum):
    cells = pl.Series(cycle_cells(*names), dtype=pl.Enum(names) if is_enum else pl.Categorical)
    column, _ = infer_column(cells)
    assert (column.kind, column.categories) == ("category", names)
    assert infer_parser(cells)(27) == UNKNOWN_CATEGORY


def test_declared_categorical_target_is_classification():
    labels = pl.Series((np.arange(ROW_COUNT) % 30).astype(str), dtype=pl.Categorical)
    assert len(infer_dataset(create_training_frame(y=labels), "y").schema.classes) == 30
