import numpy as np
import polars as pl
import pytest
import torch

from demur.decision.novelty import CENTERS_KEY, WHITENING_KEY
from demur.predictor import Predictor
from demur.train import fit
from support.synthetic_data import FAST_FIT_OPTIONS, generate_loans

pytestmark = pytest.mark.integration

TRAINING_TABLE, TEST_TABLE = generate_loans(3000), generate_loans(2000, seed=1)


def train_predictor(table):
    return Predictor(fit(table, "outcome", **FAST_FIT_OPTIONS))


@pytest.fixture(name="loan_predictor", scope="module")
def train_loan_predictor():
    return train_predictor(TRAINING_TABLE)


def test_in_distribution_rows_have_uniform_novelty_and_are_rarely_flagged(loan_predictor):
    predictions = loan_predictor.predict(TEST_TABLE)
    np.testing.assert_allclose(np.quantile(predictions.novelty, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.07)
    assert predictions.input_flagged_mask.mean() <= 0.02


@pytest.mark.parametrize(
    ("column", "value", "expected_code"),
    [
        ("age", 79 + 61 / 2, "out_of_range"),
        ("income", -1, "out_of_range"),
        ("region", "west", "unknown_category"),
        ("age", None, "missing_value"),
    ],
)
def test_referral_reason_names_column(loan_predictor, column, value, expected_code):
    for prediction in loan_predictor.predict(TEST_TABLE[:50].with_columns(pl.lit(value).alias(column))):
        assert prediction["decision"] == "refer"
        assert {"code": expected_code, "column": column} in prediction["reasons"]


def test_unusual_combination_of_in_range_values_is_novel(loan_predictor):
    (prediction,) = loan_predictor.predict([{"income": 20_000, "debt": 40_000, "age": 40, "region": "north"}])
    assert prediction["novelty"] == 1
    assert {reason["code"] for reason in prediction["reasons"]} - {"uncertain"} == {"novel"}


def test_missing_values_and_new_categories_are_not_flagged_if_frequent_in_training():
    def add_missing_values_and_singletons(table, prefix):
        index = pl.int_range(pl.len())
        region = pl.when(index % 10 == 0).then(pl.lit(prefix) + index.cast(str)).otherwise("region")
        return table.with_columns(region=region, age=pl.when(index % 7 > 0).then("age"))

    predictor = train_predictor(add_missing_values_and_singletons(TRAINING_TABLE, "old"))
    assert predictor.predict(add_missing_values_and_singletons(TEST_TABLE, "new")).input_flagged_mask.mean() <= 0.02


def test_date_after_training_range_is_not_flagged():
    days = pl.date_range(pl.date(2023, 1, 1), pl.date(2023, 3, 31), eager=True)
    table = generate_loans(400).with_columns(opened=days.sample(400, with_replacement=True, seed=0))
    predictions = train_predictor(table).predict(table.with_columns(opened=pl.date(2026, 8, 15)))
    assert predictions.input_flagged_mask.mean() <= 0.02


def test_no_center_equals_a_training_row_even_with_duplicates():
    outlier = generate_loans(1, seed=5).with_columns(income=pl.lit(9e5))
    table = pl.concat([generate_loans(300), *[outlier] * 40])
    predictor = train_predictor(table)
    _, features = predictor.manifest.encoder(predictor.parser.parse_rows(table.to_dicts()))
    whitened = torch.from_numpy(features) @ predictor.model.tensors[WHITENING_KEY]
    assert torch.cdist(whitened, predictor.model.tensors[CENTERS_KEY]).min() > 0.02
