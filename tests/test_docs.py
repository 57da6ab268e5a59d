"""The examples in the README and the manual are run as written."""

import json
import re
import shlex
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from demur.cli import app
from support.shared_data import ROOT
from support.synthetic_data import generate_claims, generate_loans

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_commands(page):
    """Run the page's `demur` commands, except `serve`, in the current directory."""
    for command in re.findall(r"^demur (?!serve)(.*)", "".join(find_code_blocks(page, "sh")), re.MULTILINE):
        result = CliRunner().invoke(app, shlex.split(command, comments=True))
        assert result.exit_code == 0, result.exception


def test_readme_request_gets_documented_response(server):
    (curl,) = [block for block in find_code_blocks("README.md", "sh") if block.startswith("curl")]
    output = subprocess.check_output(curl.replace("localhost:8000", f"--noproxy '*' {server.url}"), shell=True)
    response, documented_response = map(json.loads, [output, *find_code_blocks("README.md", "json")])
    (actual,), (expected,) = response["predictions"], documented_response["predictions"]
    assert response["version"] == documented_response["version"]
    assert list(actual) == list(expected)
    assert actual["probabilities"] == pytest.approx(expected["probabilities"], abs=0.02)
    assert (actual["label"], actual["reasons"]) == (expected["label"], expected["reasons"])


@pytest.mark.integration
def test_readme_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generate_loans(200).write_csv("loans.csv")
    generate_loans(100, seed=1).write_csv("later.csv")
    generate_loans(10, seed=2).drop("outcome").write_csv("new.csv")
    run_commands("README.md")
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 11
    assert (tmp_path / "report.html").exists()


@pytest.mark.integration
def test_regression_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generate_claims(150).write_csv("claims.csv")
    generate_claims(10, seed=1).drop("amount").write_csv("new_claims.csv")
    run_commands("docs/regression.md")
    header, *rows = (tmp_path / "amounts.csv").read_text().splitlines()
    assert header.startswith("mean,std,predictive_std,prediction_interval_low,prediction_interval_high,")
    assert len(rows) == 10


@pytest.mark.integration
def test_python_example_runs(tmp_path):
    (example,) = find_code_blocks("docs/python.md", "python")
    assert subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path, text=True).startswith("Adelie accept")


def test_every_error_code_is_documented():
    sources = "".join(path.read_text() for path in (ROOT / "app").rglob("*.py"))
    codes = set(re.findall(r'(?:code=|code = (?:\d+, )?)"(\w+)"', sources)) - {"error", "unknown_category"}
    assert "corrupt_model" in codes
    assert codes <= set(re.findall(r"`(\w+)`", (ROOT / "docs/errors.md").read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_a_target(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]
