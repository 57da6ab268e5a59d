import json
import os
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from demur.batch_prediction import predict_file
from demur.errors import DemurError, InputError
from demur.predictor import Predictor
from demur.train import fit
from support.server_process import wait_until
from support.shared_data import get_shared_path
from support.table_forms import write_table_forms


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def create_measurement_strategy(low, high):
    return st.none() | st.integers(low * 10, high * 10).map(lambda tenths: tenths / 10)


PENGUIN_STRATEGY = st.fixed_dictionaries(
    {
        "island": st.sampled_from(["Dream", "biscoe", "TORGERSEN ", "Atlantis"]),
        "bill_length_mm": create_measurement_strategy(30, 60),
        "bill_depth_mm": create_measurement_strategy(13, 22),
        "flipper_length_mm": create_measurement_strategy(170, 230),
        "body_mass_g": create_measurement_strategy(2500, 60_000),
        "sex": st.sampled_from(["male", "Female", None]),
    }
)


@pytest.mark.integration
@pytest.mark.parametrize("case_number", range(1, 15))
def test_edge_case_table_has_expected_outcome(case_number, tmp_path):
    (directory,) = get_shared_path("tables").glob(f"{case_number:02}-*")
    case = json.loads((directory / "case.json").read_text("utf-8"))
    try:
        predictor = Predictor(fit(next(directory.glob("train.*")), case["target"]))
        error = predict_file(predictor, next(directory.glob("new.*")), tmp_path / "out.parquet").first_error
    except DemurError as raised_error:
        error = raised_error
    assert ("refuses" if error else "works") in case["expect"], error
    if error:
        assert all(word in str(error) for word in case["message_mentions"])
    else:
        accuracy = (pl.read_parquet(tmp_path / "out.parquet")["label"] == pl.Series(case["truth"])).mean()
        assert accuracy >= case["min_accuracy"]


@pytest.mark.integration
@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(rows=st.lists(PENGUIN_STRATEGY, min_size=1, max_size=12))
def test_every_file_format_and_frame_match_http_predictions(predictor, server, tmp_path, tmp_path_factory, rows):
    frame = pl.DataFrame(rows)
    results = [list(predictor.predict(frame))]
    for path in write_table_forms(frame, tmp_path_factory.mktemp("forms")):
        predict_file(predictor, path, tmp_path / "out.jsonl", decimal="comma" if "european" in path.name else None)
        results.append(read_json_lines(tmp_path / "out.jsonl"))
    expected_predictions = server.predict(rows)
    for predictions in results:
        for prediction, expected in zip(predictions, expected_predictions, strict=True):
            assert prediction["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-3)
            assert prediction["reasons"] == expected["reasons"]


def test_json_lines_have_kept_columns_then_prediction_or_error(predictor, penguins, tmp_path):
    frame = penguins[:3].assign(body_mass_g=[3750, "heavy", 1e6], id=['"a}', "b", "c"])
    frame.to_csv(tmp_path / "in.csv", index=False)
    summary = predict_file(predictor, tmp_path / "in.csv", tmp_path / "out.jsonl", keep=["id"], samples=256)
    assert (summary.row_count, summary.referred_count, summary.unreadable_count) == (3, 2, 1)
    assert (summary.first_error.row, summary.first_error.column) == (1, "body_mass_g")
    first_row, error_row, last_row = read_json_lines(tmp_path / "out.jsonl")
    expected_first, expected_last = predictor.predict(frame.drop(1), samples=256)
    assert [first_row, last_row] == [{"id": '"a}'} | expected_first, {"id": "c"} | expected_last]
    assert list(first_row) == ["id", *expected_first]
    assert error_row.pop("error").startswith('column "body_mass_g"')
    assert error_row == dict.fromkeys(first_row) | {"id": "b", "decision": "refer", "reasons": []}


def test_rows_keep_order_across_batches(predictor, penguins, tmp_path, monkeypatch):
    monkeypatch.setattr("demur.batch_prediction.MAX_BATCH_ROW_COUNT", 2)
    frame = penguins.iloc[[0, 1, 2, 200, 300]].astype(object)
    frame.loc[[2, 300], "body_mass_g"] = "heavy"
    frame.to_json(tmp_path / "in.jsonl", orient="records", lines=True)
    fractions = []
    summary = predict_file(
        predictor, tmp_path / "in.jsonl", tmp_path / "out.parquet", lambda _, fraction: fractions.append(fraction)
    )
    output = pl.read_parquet(tmp_path / "out.parquet")
    assert output["label"].to_list() == ["Adelie", "Adelie", None, "Gentoo", None]
    assert np.flatnonzero(output["error"].is_not_null()).tolist() == [2, 4]
    assert (summary.row_count, summary.unreadable_count, summary.first_error.row) == (5, 2, 2)
    assert (len(fractions), fractions[-1]) == (3, 1)


@pytest.mark.parametrize(("suffix", "read_frame"), [("csv", pl.read_csv), ("jsonl", pl.read_ndjson)])
def test_table_of_only_unreadable_rows_has_one_referral_per_row(predictor, penguins, tmp_path, suffix, read_frame):
    penguins[:3].assign(body_mass_g="heavy").to_csv(tmp_path / "in.csv", index=False)
    assert predict_file(predictor, tmp_path / "in.csv", tmp_path / f"out.{suffix}").unreadable_count == 3
    assert read_frame(tmp_path / f"out.{suffix}").select("label", "decision").rows() == [(None, "refer")] * 3


@pytest.mark.parametrize("column", ["decision", "error", "probabilities", "probability_Adelie"])
def test_kept_column_with_output_name_is_rejected(predictor, penguins, tmp_path, column):
    penguins.assign(**{column: "accept"}).to_csv(tmp_path / "in.csv", index=False)
    with pytest.raises(InputError, match=column) as raised:
        predict_file(predictor, tmp_path / "in.csv", tmp_path / "out.csv", keep=[column])
    assert raised.value.code == "invalid_option"
    assert not (tmp_path / "out.csv").exists()


def test_table_without_rows_raises_and_writes_no_file(predictor, penguins, tmp_path):
    penguins[:0].to_csv(tmp_path / "in.csv", index=False)
    with pytest.raises(InputError) as raised:
        predict_file(predictor, tmp_path / "in.csv", tmp_path / "out.csv")
    assert raised.value.code == "empty_table"
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_kept_column_name_is_not_a_pattern(predictor, penguins, tmp_path, suffix):
    penguins[:2].assign(**{"^n.*$": "=1"}).to_json(tmp_path / "in.jsonl", orient="records", lines=True)
    assert predict_file(predictor, tmp_path / "in.jsonl", tmp_path / f"out.{suffix}", keep=["^n.*$"]).row_count == 2
    assert b"^n.*$" in (tmp_path / f"out.{suffix}").read_bytes()


@pytest.mark.integration
def test_sigterm_leaves_no_temporary_file(example, penguins, tmp_path):
    header, rows = penguins.to_csv(index=False).split("\n", 1)
    (tmp_path / "in.csv").write_text(f"{header}\n{rows * 2_000}")
    command = [
        sys.executable,
        "-m",
        "demur",
        "predict",
        example,
        tmp_path / "in.csv",
        "--out",
        tmp_path / "out.parquet",
    ]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}) as process:
        try:
            wait_until(lambda: any(tmp_path.glob(".demur-*/0")), timeout=120)
        finally:
            process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]
