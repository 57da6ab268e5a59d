import sys

import pytest
import torch

pytestmark = pytest.mark.integration


def test_source_may_use_custom_names_sibling_modules_and_global_settings(train_program, tmp_path, capsys):
    program = train_program(setup="torch.manual_seed(3); projection = torch.randn(8, 8)", logits="x @ projection @ w")
    (tmp_path / "model_sibling.py").write_text("GREETING = 'hello'")
    preamble = "import pyro, model_sibling; print(model_sibling.GREETING)\n"
    preamble += "pyro.clear_param_store(); pyro.enable_validation(True)\n"
    renaming = "network, posterior = model, guide; del model, guide"
    program.source_path.write_text(preamble + program.source_path.read_text() + renaming)
    program.assert_matches_pyro(program.import_model(model="network", guide="posterior"))
    assert capsys.readouterr()[:2] == ("", "hello\n")


def test_failed_source_does_not_change_default_dtype_or_sys_path(train_program):
    program, expected_path = train_program(step_count=1), list(sys.path)
    program.source_path.write_text("import torch; torch.set_default_dtype(torch.float64); 1 / 0")
    program.assert_import_fails("import_failed", "ZeroDivisionError")
    assert (torch.get_default_dtype(), sys.path) == (torch.float32, expected_path)


@pytest.mark.parametrize(
    ("source", "code", "pattern"),
    [
        ("def model(:", "import_failed", "SyntaxError"),
        ("x = 1\nimport missing_package", "import_failed", r"line 2 \(ModuleNotFoundError"),
        ("raise SystemExit(2)", "import_failed", "SystemExit"),
        ("model = print", "invalid_option", 'named "guide".* as guide'),
        ("class model: pass", "invalid_option", '"model".* is a class'),
        ("def model(x, y, width): pass\nguide = model", "import_failed", "missing 1 required positional argument"),
    ],
)
def test_invalid_source_error_names_cause(train_program, source, code, pattern):
    program = train_program(step_count=1)
    program.source_path.write_text(source)
    program.assert_import_fails(code, pattern)


def test_missing_source_error_names_path(train_program):
    program = train_program(step_count=1)
    program.source_path.unlink()
    program.assert_import_fails("unreadable_file", r"model\.py is not a file")
