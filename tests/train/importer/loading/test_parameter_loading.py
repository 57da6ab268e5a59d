"""Saved parameters take effect, or the import fails."""

import pyro
import pytest
import torch

from demur import DemurError
from demur.train import from_pyro

pytestmark = pytest.mark.integration


@pytest.mark.parametrize(
    ("old_text", "new_text", "pattern"),
    [
        ('"w"', '"weight"', 'uses the saved "AutoNormal.locs.w"'),
        ("x @ w", 'x @ w + pyro.param("bias", torch.zeros(3))', 'lacks "bias"'),
        ("zeros(8, 3)", "zeros(8, 4)", r"\[8, 3\] in the checkpoint and \[8, 4\] in the code"),
    ],
)
def test_checkpoint_of_different_source_is_rejected(train_program, old_text, new_text, pattern):
    program = train_program(step_count=1)
    program.source_path.write_text(program.source_path.read_text().replace(old_text, new_text))
    program.assert_import_fails("import_failed", pattern)


def test_state_dict_of_different_guide_is_rejected(train_program):
    program = train_program(step_count=1)
    torch.save({"loc": torch.zeros(24)}, program.checkpoint_path)
    program.assert_import_fails("import_failed", 'guide differs from the checkpoint in "loc"')


def test_model_with_own_weights_requires_both_state_dicts(train_program):
    program = train_program("residual", step_count=1)
    state_dicts = {role: program.namespace[role].state_dict() for role in ("model", "guide")}
    torch.save(state_dicts["guide"], program.checkpoint_path)
    program.assert_import_fails("import_failed", "lacks .*input_layer")
    torch.save(state_dicts, program.checkpoint_path)
    program.assert_matches_pyro(program.import_model())


def test_unregistered_layer_is_rejected(train_program):
    program = train_program(step_count=1, setup="layer = nn.Linear(8, 8)", logits="layer(x) @ w")
    program.assert_import_fails("import_failed", "model uses randomly initialized weights")


def test_flow_permutation_requires_state_dict(train_program):
    program = train_program(guide="autoguide.AutoIAFNormal(model)")
    program.assert_import_fails("import_failed", "guide uses randomly initialized weights.*state_dict")
    torch.save(program.namespace["guide"].state_dict(), program.checkpoint_path)
    program.assert_matches_pyro(program.import_model())


def test_batch_norm_without_saved_statistics_is_rejected(train_program):
    program = train_program(step_count=1, setup="norm = nn.BatchNorm1d(8, affine=False).eval()", logits="norm(x) @ w")
    program.assert_import_fails("import_failed", "running statistics")


def test_batch_norm_in_eval_mode_uses_saved_statistics(train_program, tmp_path):
    program = train_program("batch_norm")
    model, guide = program.namespace["model"].eval(), program.namespace["guide"]
    torch.save({"model": model.state_dict(), "guide": guide.state_dict()}, program.checkpoint_path)
    program.assert_import_fails("unsupported_model", "other rows")
    source, program.source_path = program.source_path.read_text(), tmp_path / "model.py"
    program.source_path.write_text(f"{source}model.eval()")
    program.assert_matches_pyro(program.import_model())


def test_untrained_guide_is_rejected_and_store_stays_empty(train_program):
    program = train_program(step_count=0)
    with pytest.raises(DemurError, match=r'no trained values for "AutoNormal\.locs\.w"') as raised:
        from_pyro(program.namespace["model"], program.namespace["guide"], program.table, "target")
    assert raised.value.code == "import_failed"
    assert not pyro.get_param_store()
