import pytest

from demur.table.dataset import read_labeled_dataset
from table.sample_tables import assert_input_error, create_single_column_schema

SCHEMA = create_single_column_schema()


def test_unlabeled_rows_are_skipped():
    dataset = read_labeled_dataset([{"x": 1, "y": "b"}, {"x": 2, "y": None}, {"x": 3, "y": "A"}], SCHEMA)
    assert (dataset.values.tolist(), dataset.labels.tolist()) == ([[1], [3]], [1, 0])


@pytest.mark.parametrize(
    ("rows", "code", "pattern"),
    [
        ([{"x": 1, "y": "a"}, {"x": 2, "y": "c"}], "unknown_class", 'row 1, column "y"'),
        ([{"x": "one", "y": "a"}], "invalid_row", 'row 0, column "x"'),
        ([{"x": 1, "y": None}], "insufficient_data", '"y"'),
        ([{"x": 1}], "missing_column", '"y"'),
    ],
)
def test_invalid_labeled_table_is_rejected(rows, code, pattern):
    with assert_input_error(code, pattern):
        read_labeled_dataset(rows, SCHEMA)


def test_weights_and_groups_align_with_rows_of_positive_weight():
    rows = [{"x": x, "y": "a", "w": w, "g": g} for x, w, g in [(1, 2, 7), (2, 0, 7), (3, 0.5, "7.0"), (4, 1, None)]]
    dataset = read_labeled_dataset(rows, SCHEMA, weight="w", group="g")
    assert (dataset.values.tolist(), dataset.weights.tolist()) == ([[1], [3], [4]], [2, 0.5, 1])
    assert dataset.group_keys.tolist() == ["7", "7", ""]
