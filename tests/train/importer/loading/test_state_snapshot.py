import runpy

import pyro
import pytest
import torch

from demur.train import from_pyro


@pytest.mark.integration
def test_from_pyro_preserves_parameter_store_modules_and_rng_state(train_program):
    program = train_program("residual")
    # As after a restart: new objects, and a loaded store whose values have not been copied into them.
    namespace = runpy.run_path(str(program.source_path))
    model, guide, store = namespace["model"], namespace["guide"], pyro.get_param_store()
    parameters, expected_rng_state = dict(store.named_parameters()), torch.get_rng_state()
    expected_ids = [(name, id(tensor)) for name, tensor in parameters.items()]
    expected_values = {name: tensor.clone() for name, tensor in (parameters | model.state_dict()).items()}

    imported_model = from_pyro(model, guide, program.table, "target", samples=16)

    assert torch.equal(torch.get_rng_state(), expected_rng_state)
    assert [(name, id(tensor)) for name, tensor in store.named_parameters()] == expected_ids
    torch.testing.assert_close(parameters | model.state_dict(), expected_values, rtol=0, atol=0)
    assert (guide.prototype_trace, guide.state_dict()) == (None, {})
    program.assert_matches_pyro(imported_model)
