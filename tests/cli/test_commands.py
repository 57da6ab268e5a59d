"""The commands end to end. A subprocess is used where the exit status or the imports are under test."""

import json
import re
import shlex
import subprocess
import sys

import polars as pl
import pytest
from typer.testing import CliRunner

import demur
from demur.cli import app
from demur.cli.option_groups import parse_policy_options
from demur.errors import format_option
from demur.version import __version__
from support import html_injection_data
from support.synthetic_data import generate_loans


def run_in_subprocess(*arguments, interpreter_flags=()):
    command = [sys.executable, *interpreter_flags, "-m", "demur", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def invoke_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.mark.integration
@pytest.mark.parametrize(("flag", "expected_text"), [("--help", "train"), ("--version", __version__)])
def test_help_and_version_do_not_import_torch(flag, expected_text):
    result = run_in_subprocess(flag, interpreter_flags=["-X", "importtime"])
    assert result.returncode == 0
    assert expected_text in result.stdout
    assert "typer" in result.stderr
    assert "torch" not in result.stderr


def test_version_flag_prints_package_version():
    result = invoke_command("--version")
    assert (result.exit_code, result.stdout) == (0, f"demur {__version__}\n")


@pytest.mark.parametrize(("flag", "value"), [("--max-error", "5.0"), ("--hidden", "wide")])
def test_option_error_names_flag_only_while_command_runs(tmp_path, flag, value):
    error = invoke_command("train", "rows.csv", "--target", "y", "--out", tmp_path / "model", flag, value).exception
    assert error.code == "invalid_option"
    assert flag in str(error)
    assert value in str(error)
    assert format_option("max_error") == "max_error"


@pytest.mark.integration
def test_train_prints_summary_and_does_not_overwrite_by_default(tmp_path):
    table_path, model_directory = tmp_path / "loans.parquet", tmp_path / "model"
    generate_loans(400).with_row_index("loan_id").write_parquet(table_path)
    arguments = ["train", table_path, "--target", "outcome", "--out", model_directory, "--network", "dense"]
    first_run, second_run = (invoke_command(*arguments, "--hidden", "16,8") for _ in range(2))
    assert first_run.exit_code == 0, first_run.exception
    assert "Fitting dense" in first_run.stderr
    predictor = demur.load(model_directory)
    assert list(predictor.manifest.posterior.network.get_layer_sizes(predictor.model.tensors)) == [16, 8, 2]
    for expected_text in ("loan_id", "excluded", "wrongly accepted", "referred", "Saved", predictor.version):
        assert expected_text in first_run.stdout
    assert (second_run.exit_code, second_run.exception.code) == (1, "output_exists")
    assert "--overwrite" in str(second_run.exception)
    assert "Fitting" not in second_run.stderr


@pytest.mark.integration
def test_refit_saves_new_model_and_overwrites_only_with_flag(tmp_path):
    old_directory, new_directory, table_path = tmp_path / "old", tmp_path / "new", tmp_path / "rows.csv"
    parent = html_injection_data.fit_model()
    parent.save(old_directory)
    html_injection_data.generate_table(1000, seed=21).write_csv(table_path)
    arguments = ["refit", old_directory, table_path, "--refer-rate", "0.15", "--out"]

    output = invoke_command(*arguments, new_directory).stdout
    refitted = demur.load(new_directory).model
    assert refitted.version in output
    assert (refitted.manifest.policy.refer_rate, refitted.manifest.policy.guarantee) == (0.15, "exact")
    assert refitted.manifest.record.held_out.rows == 1000
    assert refitted.provenance.parent_version == parent.version

    assert invoke_command(*arguments, old_directory).exception.code == "output_exists"
    assert demur.load(old_directory).version == parent.version != refitted.version
    assert invoke_command(*arguments, old_directory, "--overwrite").exit_code == 0
    assert demur.load(old_directory).version == refitted.version


@pytest.mark.integration
@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["train", "absent.csv", "--target", "y", "--out", "{}/model"], "absent.csv"),
        (["predict", "{}", "rows.csv", "--out", "scores.csv"], "not a demur model"),
        (["serve", "--example", "--port", "0", "--device", "cuda:99"], "CUDA"),
    ],
)
def test_cli_error_exits_1_without_traceback(tmp_path, arguments, expected_text):
    result = run_in_subprocess(*(argument.format(tmp_path) for argument in arguments))
    assert result.returncode == 1
    assert expected_text in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_predict_keeps_invalid_row_in_order_and_exits_1(example, predictor, penguins, tmp_path, suffix):
    input_path, output_path = tmp_path / "input.csv", tmp_path / f"output.{suffix}"
    rows = penguins.dropna()[::60].astype(str).assign(id=["007", "=1+1", "c", "d", "e", "f"])
    rows.iloc[2, rows.columns.get_loc("body_mass_g")] = "heavy"
    rows.to_csv(input_path, index=False)
    result = invoke_command("predict", example, input_path, "--out", output_path, "--keep", "id")
    assert result.exit_code == 1
    assert isinstance(result.exception, demur.DemurError)
    assert "1 of 6 rows" in str(result.exception)
    if suffix == "jsonl":
        output_rows = [json.loads(line) for line in output_path.read_text().splitlines()]
    else:
        frame = pl.read_csv(output_path, infer_schema=False) if suffix == "csv" else pl.read_parquet(output_path)
        output_rows = frame.to_dicts()
    assert [row["id"] for row in output_rows] == ["007", "'=1+1" if suffix == "csv" else "=1+1", "c", "d", "e", "f"]
    invalid_row = output_rows.pop(2)
    assert (invalid_row["label"], invalid_row["decision"]) == (None, "refer")
    assert "body_mass_g" in invalid_row["error"]
    expected = predictor.predict(rows.drop(rows.index[2]))
    assert [row["label"] for row in output_rows] == expected.labels
    assert [float(row["entropy"]) for row in output_rows] == pytest.approx(expected.entropy, abs=1e-4)
    assert not any(row.get("error") for row in output_rows)


@pytest.mark.integration
def test_each_printed_operating_point_command_selects_that_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    html_injection_data.fit_model().save("parent")
    output = invoke_command("refit", "parent", "--max-error", "0.0001", "--out", "my model").stdout
    assert "Every row is referred" in output
    points = re.findall(r"^ +[\d.]+% +([\d.]+)% .* demur (refit .*)", output, re.MULTILINE)
    for accepted_percent, command in (points[0], points[-1]):
        assert invoke_command(*shlex.split(command), "--overwrite").exit_code == 0
        assert 100 * (1 - demur.load("NEW").manifest.record.held_out.referred) == pytest.approx(
            float(accepted_percent), abs=0.05
        )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"miss_cost": ["<=50K=2", "b=0.5"]}, {"miss_cost": {"<=50K": 2, "b": 0.5}}),
        (
            {"ranges": ["a=b=-5:5", "opened=2020-01-01:"]},
            {"range": {"a=b": ("-5", "5"), "opened": ("2020-01-01", None)}},
        ),
    ],
)
def test_assignment_options_split_at_the_last_equals_sign(arguments, expected):
    assert {key: value for key, value in parse_policy_options(**arguments).items() if value} == expected


@pytest.mark.parametrize("arguments", [["--miss-cost", "fraud"], ["--miss-cost", "a=high"], ["--range", "age=5"]])
def test_malformed_assignment_error_names_flag_and_value(arguments):
    error = invoke_command("refit", "model", "--out", "new", *arguments).exception
    assert error.code == "invalid_option"
    assert all(argument in str(error) for argument in arguments)
