"""Install demur outside the checkout on each supported Python, then train and serve a model with it."""

from pathlib import Path

import polars as pl
import pytest

from support.external_programs import check_output, run_program
from support.prerequisites import require_program, skip_or_fail
from support.server_process import ServerProcess
from support.shared_data import ROOT, get_shared_path

pytestmark = [pytest.mark.slow, pytest.mark.integration]

PYTHON_VERSIONS = ("3.14", "3.15")
# orjson (Rust) and clevercsv (C) publish no wheels for these versions.
SOURCE_BUILD_VERSIONS = ("3.15",)
COMMAND_TIMEOUT_SECONDS = 900
# Predicting the majority class of telco_churn has an accuracy of 0.735, and the default model about 0.80.
MIN_ACCURACY = 0.77


@pytest.fixture(name="uv", scope="module")
def find_uv():
    """The uv executable of the `dev` extra."""
    # Imported here so that collecting the other tests does not require uv.
    from uv import find_uv_bin

    return find_uv_bin()


@pytest.fixture(name="requirement", scope="module", params=["wheel", "git"])
def create_requirement(request, uv, tmp_path_factory):
    """What to install: a wheel built from the working tree through its sdist, or the git URL of HEAD."""
    if request.param == "git":
        if not (ROOT / ".git").exists():
            skip_or_fail("a git checkout")
        commit = check_output("git", "rev-parse", "HEAD", cwd=ROOT).strip()
        return f"git+{ROOT.as_uri()}@{commit}"
    output_directory = tmp_path_factory.mktemp("dist")
    check_output(uv, "build", "--out-dir", output_directory, ROOT, timeout=COMMAND_TIMEOUT_SECONDS)
    (wheel,) = output_directory.glob("*.whl")
    return wheel


@pytest.fixture(name="environment", params=PYTHON_VERSIONS)
def create_environment(request, uv, tmp_path, monkeypatch):
    """An empty virtual environment. The working directory and import path no longer include the checkout."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    if request.param in SOURCE_BUILD_VERSIONS:
        require_program("cargo")
        require_program("cc")
    environment = tmp_path / "environment"
    result = run_program(uv, "venv", "--python", request.param, environment, timeout=COMMAND_TIMEOUT_SECONDS)
    if result.returncode != 0:
        skip_or_fail(f"Python {request.param}: {result.stderr}")
    return environment


def test_installed_package_trains_and_serves(uv, requirement, environment, tmp_path):
    data_directory = get_shared_path("data/telco_churn")
    check_output(uv, "pip", "install", "--python", environment, requirement, timeout=COMMAND_TIMEOUT_SECONDS)
    package_path = check_output(environment / "bin/python", "-c", "import demur; print(demur.__file__)")
    assert Path(package_path.strip()).is_relative_to(environment)

    executable, model_directory = environment / "bin/demur", tmp_path / "churn"
    options = ["--target", "target", "--out", model_directory]
    check_output(executable, "train", data_directory / "train.csv.gz", *options, timeout=COMMAND_TIMEOUT_SECONDS)

    test_rows = pl.read_csv(data_directory / "test.csv.gz", infer_schema=False)
    with ServerProcess(model_directory, launcher=[executable]) as server:
        predictions = server.predict(test_rows.drop("target").to_dicts())
    predicted_labels = pl.Series([prediction["label"] for prediction in predictions])
    assert len(predicted_labels) == len(test_rows)
    assert (predicted_labels == test_rows["target"]).mean() > MIN_ACCURACY

    # The example model and the explorer are package data, which only an installed copy can lack.
    with ServerProcess("--example", launcher=[executable]) as server:
        assert server.client.get("/model").json()["name"] == "penguins"
        assert server.client.get("/").status_code == 200
