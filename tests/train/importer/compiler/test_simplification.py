import pytest

pytestmark = pytest.mark.integration


def test_large_layer_uses_local_reparameterization_with_any_activation(train_program):
    wide_weights = 'pyro.sample("wide", dist.Normal(torch.zeros(8, 512), 1).to_event(2))'
    program = train_program(logits=f"(x @ {wide_weights}).tanh().view(-1, 64, 8).mean(1) @ w * 8")
    model = program.import_model()
    assert model.manifest.posterior.network.get_noise_size(model.tensors) == 512 + 8 * 3
    program.assert_matches_pyro(model)


def test_tied_weights_are_not_treated_as_independent(train_program):
    program = train_program(logits="((x @ w).relu() @ w.T).relu() @ w")
    model = program.import_model()
    assert model.manifest.posterior.network.family == "graph"
    program.assert_matches_pyro(model)
