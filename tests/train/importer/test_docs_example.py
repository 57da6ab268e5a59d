"""The examples in docs/import.md run unmodified."""

import json
import re
import shlex

import pyro
import pytest
import torch
from typer.testing import CliRunner

import demur
from demur.cli import app
from support.shared_data import ROOT


@pytest.mark.integration
def test_documented_example_trains_imports_and_predicts(tmp_path, monkeypatch):
    page = (ROOT / "docs/import.md").read_text()
    model_code, training_code, from_pyro_code, _ = re.findall(r"```python\n(.*?)```", page, re.S)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(model_code)
    with pyro.get_param_store().scope(), torch.random.fork_rng([]):
        torch.manual_seed(0)
        exec(model_code + training_code.replace("from model import guide, model", "") + from_pyro_code, {})
    arguments = shlex.split(re.search(r"^demur (import .*)", page, re.M)[1])
    result = CliRunner().invoke(app, [*arguments, "--overwrite"], catch_exceptions=False)
    assert result.exit_code == 0
    request = json.loads(re.search(r"-d '(.*)'", page)[1])
    assert demur.load("models/iris").predict(request["instances"])[0]["label"] == "0"


@pytest.mark.integration
def test_documented_regression_example_has_stated_coverage(tmp_path, monkeypatch):
    *_, code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/import.md").read_text(), re.S)
    monkeypatch.chdir(tmp_path)
    with pyro.get_param_store().scope(), torch.random.fork_rng([]):
        torch.manual_seed(0)
        exec(code, namespace := {})
    targets, (low, high) = namespace["table"]["progression"][400:], namespace["predictions"].prediction_interval.T
    assert ((low <= targets) & (targets <= high)).mean() > 0.8
    assert (namespace["predictions"].mean - targets).pow(2).mean() < 0.6 * targets.var()
