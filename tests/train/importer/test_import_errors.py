"""A model that cannot be served with Pyro's results is rejected, and the error names the cause."""

import pyro
import pytest

pytestmark = pytest.mark.integration

LOCAL_LATENT_LIKELIHOOD = (
    'pyro.sample("obs", dist.Categorical(logits=logits * pyro.sample("z", dist.Normal(1.0, 1))[..., None]), obs=y)'
)
AMORTIZED_GUIDE = """lambda x, y=None: pyro.sample(
    "w", dist.Normal(pyro.param("loc", torch.zeros(8, 3)) + x[0, 0], 0.1).to_event(2))"""

UNSUPPORTED_MODELS = {
    "mean_over_rows": ({"logits": "(x - x.mean(0)) @ w"}, "other rows"),
    "batch_norm_in_training_mode": (
        {"setup": "norm = nn.BatchNorm1d(8, affine=False)", "logits": "norm(x) @ w"},
        r"other rows.*\.eval\(\)",
    ),
    "batch_size_dependence": ({"logits": "x @ w * 96 / len(x)"}, "other rows"),
    "latent_in_row_plate": ({"likelihood": LOCAL_LATENT_LIKELIHOOD}, 'per-row at "z"'),
    "latent_with_row_axis": (
        {"logits": 'x @ w + pyro.sample("z", dist.Normal(torch.zeros(len(x), 3), 1).to_event(2))'},
        'per-row at "z"',
    ),
    "amortized_guide": ({"guide": AMORTIZED_GUIDE}, 'per-row at "w"'),
    "poisson_likelihood": (
        {"likelihood": 'pyro.sample("count", dist.Poisson(logits[:, 0].exp()), obs=y.float())'},
        '"count" is Poisson',
    ),
    "log_normal_likelihood_with_auxiliary_normal_site": (
        {
            "likelihood": 'pyro.sample("price", dist.LogNormal(logits[:, 0], 1), obs=y + 1.0); '
            'pyro.sample("x0", dist.Normal(logits[:, 1], 1), obs=x[:, 0])'
        },
        '"price" is LogNormal',
    ),
    "transformed_target": (
        {"likelihood": 'pyro.sample("height", dist.Normal(logits[:, 0], 1), obs=(y - 1) / 2)'},
        'transforms the target.*"height"',
    ),
    "broadcast_mean": (
        {"likelihood": 'pyro.sample("height", dist.Normal(logits[:, :1], 1), obs=y.float())'},
        r"4,096 labels for 64 rows.*squeeze",
    ),
    "scale_depends_on_other_rows": (
        {"likelihood": 'pyro.sample("height", dist.Normal(logits[:, 0], x.std()), obs=y.float())'},
        "other rows",
    ),
    "scale_computed_in_numpy": (
        {"likelihood": 'pyro.sample("y", dist.Normal(logits[:, 0], torch.tensor(numpy.exp(x.numpy()[:, 0]))), obs=y)'},
        "does not match Pyro",
    ),
    "multilabel": (
        {"likelihood": 'pyro.sample("tags", dist.Bernoulli(logits=logits).to_event(1), obs=torch.eye(3)[y])'},
        '192 labels for 64 rows at "tags"',
    ),
    "no_observed_site": ({"likelihood": "pass"}, "no observed site"),
    "label_leakage": ({"logits": "x @ w + torch.eye(3)[y]"}, "depend on the labels"),
    "numpy_operation": ({"logits": "torch.tensor(numpy.tanh(x.numpy())) @ w"}, "does not match Pyro"),
    "data_dependent_branch": ({"logits": "x @ w if x.max() < 100 else x[:, :3]"}, "branches on a tensor's value"),
    "unsupported_operation": ({"logits": "torch.digamma(x.exp()) @ w"}, "operation digamma"),
    # Constant until tracing has finished, so only the comparison with Pyro's own sampling detects it.
    "state_between_calls": (
        {"setup": "calls = []", "logits": "x @ w * (calls.append(1) or 1 + 9 * (len(calls) > 100))"},
        "does not match Pyro over 128 samples",
    ),
}


@pytest.mark.parametrize(("template_fields", "pattern"), UNSUPPORTED_MODELS.values(), ids=UNSUPPORTED_MODELS)
def test_unsupported_model_error_names_cause(train_program, template_fields, pattern):
    # Pyro's validation would reject the broadcast mean during training.
    with pyro.validation_enabled(False):
        program = train_program(step_count=1, **template_fields)
    program.assert_import_fails("unsupported_model", pattern)


def test_wrong_column_count_error_names_count(train_program):
    program = train_program(step_count=1)
    program.assert_import_fails("import_failed", "7 feature columns", program.table.drop("x0"))


def test_missing_value_error_names_column(train_program):
    program = train_program(step_count=1)
    table = program.table.with_columns(program.table["x0"].scatter(3, None))
    program.assert_import_fails("invalid_row", '"x0"', table)
