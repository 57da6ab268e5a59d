import json

import numpy as np
import pytest

from demur.output_fields import OPTIONAL_OUTPUTS, count_output_numbers
from demur.output_formats import encode_json_rows
from demur.predictions import Predictions


@pytest.fixture(name="predictions")
def predict_shuffled_rows(predictor, penguins):
    return predictor.predict(penguins[:40].apply(np.random.default_rng(0).permutation), include=OPTIONAL_OUTPUTS)


def count_floats(value):
    if isinstance(value, dict | list):
        return sum(map(count_floats, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float)


def test_json_preserves_class_names_and_float32_values(predictions):
    predictions.classes = ("100%b, of", '"quoted"\n', "Пингвин")
    rows = [json.loads(row) for row in encode_json_rows(predictions)]
    assert [row["label"] for row in rows] == predictions.labels
    for name in ("probabilities", "std", "interval", "draws"):
        actual = np.array([[row[name][class_name] for class_name in predictions.classes] for row in rows], np.float32)
        np.testing.assert_array_equal(actual, getattr(predictions, name))


def test_size_limit_counts_every_float(predictions):
    assert count_floats(predictions[0]) == count_output_numbers(
        "classification", OPTIONAL_OUTPUTS, 3, predictions.sample_count
    )


def test_frame_has_interval_bounds_per_class(predictions):
    frame = predictions.to_frame()
    np.testing.assert_array_equal(frame["low_Chinstrap", "high_Chinstrap"], predictions.interval[:, 1])


def test_selecting_and_concatenating_preserves_each_rows_reasons(predictor, penguins):
    predictions = predictor.predict(penguins[:30].assign(body_mass_g=[3500, 3600, 1e6] * 10))
    is_even, rows = np.arange(30) % 2 == 0, list(predictions)
    joined = Predictions.concatenate_batches([predictions.select_rows(is_even), predictions.select_rows(~is_even)])
    assert list(joined) == rows[::2] + rows[1::2]
    assert joined.input_flagged_mask.sum() >= 10


def test_separator_in_class_name_is_escaped_in_prediction_set(predictor, penguins):
    predictions = predictor.predict(penguins[:1])
    predictions.classes = ("a|b", "d", "c\\")
    predictions.prediction_set_mask[:] = True
    frame = predictions.to_frame()
    assert (frame["label"][0], frame["prediction_set"][0]) == ("a|b", r"a\|b|c\\|d")
