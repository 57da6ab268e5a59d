import pytest

from demur.predictor import Predictor


@pytest.mark.integration
def test_out_of_range_index_is_referred_and_does_not_fail_batch(train_program):
    program = train_program(logits="x @ w + w[:4][x[:, 7].long()]")
    rows = [[0.0] * 7 + [index] for index in (1, 99, -99)]
    predictions = Predictor(program.import_model(), device="cpu").predict(rows)
    is_out_of_range = [{"code": "out_of_range", "column": "x7"} in prediction["reasons"] for prediction in predictions]
    assert is_out_of_range == [False, True, True]
