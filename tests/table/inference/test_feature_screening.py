import numpy as np
import pytest

from demur.table.inference.schema_inference import infer_dataset
from table.sample_tables import AMOUNTS, LABELS, NOISE, ROW_COUNT, create_training_frame, cycle_cells

RNG = np.random.default_rng(1)
IS_POSITIVE = np.array(LABELS) == "bad"


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("x", [None] * ROW_COUNT, "empty"),
        ("x", cycle_cells("same", "Same "), "constant"),
        ("x", cycle_cells([1], [2, 3]), "nested values"),
        ("Unnamed: 0", list(range(ROW_COUNT // 2)) * 2, "row index"),
        ("x", RNG.permutation(ROW_COUNT) + 1000, "identifier"),
        ("x", RNG.integers(10**9, 10**10, ROW_COUNT), "identifier"),
        ("order_no", RNG.integers(10**7, size=ROW_COUNT), "identifier"),
        ("x", [f"user{index}@example.com" for index in range(ROW_COUNT)], "identifier"),
        ("x", [f"called about invoice {index} again" for index in range(ROW_COUNT)], "free text"),
        ("x", [{"good": "A", "bad": "B"}[label] for label in ["bad", "good", *LABELS[2:]]], "target leakage"),
        ("x", np.where(IS_POSITIVE, AMOUNTS, 0.0), "target leakage"),
        ("x", np.where(IS_POSITIVE, AMOUNTS, None).tolist(), "target leakage"),
    ],
)
def test_unusable_column_is_excluded_with_reason(name, cells, reason):
    dataset = infer_dataset(create_training_frame(**{name: cells}), "y")
    assert dataset.excluded_columns == {name: reason}
    assert [column.name for column in dataset.schema.columns] == ["noise"]


def test_legitimate_columns_are_not_excluded():
    frame = create_training_frame(
        predictive=NOISE + 3.5 * IS_POSITIVE,
        income=np.random.default_rng(2).integers(10**4, 10**6, ROW_COUNT),
        checkbox=cycle_cells("x", None),
    )
    assert infer_dataset(frame, "y").excluded_columns == {}


def test_continuous_column_may_separate_classes_only_in_small_table():
    frame = create_training_frame(x=NOISE + 100 * IS_POSITIVE)
    assert infer_dataset(frame.head(100), "y").excluded_columns == {}
    assert infer_dataset(frame, "y").excluded_columns == {"x": "target leakage"}


def test_only_copy_or_rescaling_of_numeric_target_is_leakage():
    target = np.array(AMOUNTS)
    leaking = {"copy": target, "thousands": (5 - target / 1000).round(2), "logarithm": np.log(target).round(4)}
    frame = create_training_frame(y=target, estimate=target + 200 * np.array(NOISE), is_high=target > 50_000, **leaking)
    assert infer_dataset(frame, "y").excluded_columns == dict.fromkeys(leaking, "target leakage")
