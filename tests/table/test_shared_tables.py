"""Tests on the public data sets and edge-case tables of the shared directory, by the values that they parse to."""

import json

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from demur.table.batch_reader import read_batches
from demur.table.inference.schema_inference import infer_dataset
from demur.table.parsing.row_parser import raise_for_row_errors
from support.shared_data import get_shared_path
from table.sample_tables import assert_input_error

pytestmark = pytest.mark.integration


def predict_with_forest(case_directory, target):
    dataset = infer_dataset(next(case_directory.glob("train.*")), target)
    (batch,) = read_batches(next(case_directory.glob("new.*")), dataset.schema)
    raise_for_row_errors(batch.errors)
    forest = RandomForestClassifier(20, max_features=None, random_state=0).fit(dataset.rows.values, dataset.rows.labels)
    return np.array(dataset.schema.classes)[forest.predict(batch.values)]


def load_case(case_number):
    (case_directory,) = get_shared_path("tables").glob(f"{case_number:02}-*")
    return case_directory, json.loads((case_directory / "case.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("case_number", [1, 2, 3, 4, 8, 9, 10, 11, 12, 13])
def test_edge_case_table_reaches_minimum_accuracy(case_number):
    case_directory, case = load_case(case_number)
    assert case["expect"] != "refuses"
    assert np.mean(predict_with_forest(case_directory, case["target"]) == case["truth"]) >= case["min_accuracy"]


@pytest.mark.parametrize(
    ("case_number", "code"),
    [(5, "missing_column"), (6, "invalid_row"), (7, "insufficient_data"), (14, "duplicate_column")],
)
def test_invalid_table_error_names_column(case_number, code):
    case_directory, case = load_case(case_number)
    assert case["expect"] != "works"
    with assert_input_error(code) as exception_info:
        predict_with_forest(case_directory, case["target"])
    assert all(word in str(exception_info.value) for word in case["message_mentions"])


@pytest.mark.parametrize(
    ("name", "number_column_count", "excluded_columns", "nullable_columns"),
    [
        ("adult", 6, [], ["workclass", "occupation", "native-country"]),
        ("german_credit", 7, [], []),
        ("letter", 16, [], []),
        ("phoneme", 5, [], []),
        ("satellite", 36, [], []),
        ("spambase", 57, [], []),
        ("telco_churn", 3, ["customerID"], ["TotalCharges"]),
        ("wdbc", 30, [], []),
    ],
)
def test_public_dataset_has_published_schema(name, number_column_count, excluded_columns, nullable_columns):
    dataset = infer_dataset(get_shared_path("data", name, "train.csv.gz"), "target")
    columns = dataset.schema.columns
    assert sum(column.kind == "number" for column in columns) == number_column_count
    assert list(dataset.excluded_columns) == excluded_columns
    assert [columns[index].name for index in np.flatnonzero(np.isnan(dataset.rows.values).any(0))] == nullable_columns
    (batch,) = read_batches(get_shared_path("data", name, "test.csv.gz"), dataset.schema, with_labels=True)
    assert (batch.errors, batch.labels.min()) == ([], 0)
