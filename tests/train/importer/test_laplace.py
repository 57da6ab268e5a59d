"""An `AutoLaplaceApproximation` is imported as the posterior that Pyro's `laplace_approximation` returns."""

import numpy as np
import pytest

from demur.predictor import Predictor
from demur.train import from_pyro

pytestmark = pytest.mark.integration

LAPLACE_GUIDE = "autoguide.AutoLaplaceApproximation(model)"


def assert_matches_linear_posterior(program, noise_std):
    """Compare with the closed-form posterior of the regression template, whose prior has a scale of 3."""
    features = program.table.drop("target").to_numpy()
    covariance = np.linalg.inv(features.T @ features / noise_std**2 + np.eye(8) / 3**2)
    predictions = Predictor(program.import_model(), device="cpu").predict(program.table, samples=1024)
    np.testing.assert_allclose(predictions.std, np.sqrt((features @ covariance * features).sum(1)), rtol=0.1)


def test_laplace_posterior_matches_pyro_from_files_and_memory(train_program):
    program = train_program(step_count=20, guide=LAPLACE_GUIDE)
    model, guide = program.namespace["model"], program.namespace["guide"]
    file_model = program.import_model()
    assert from_pyro(model, guide, program.table, "target", samples=16).version == file_model.version
    assert program.call_with_table(guide)["w"].equal(guide.loc.view(8, 3)), "the caller's guide must be unchanged"
    program.namespace["guide"] = program.call_with_table(guide.laplace_approximation)
    program.assert_matches_pyro(file_model)
    program.assert_matches_pyro(from_pyro(model, program.namespace["guide"], program.table, "target", samples=16))


def test_laplace_posterior_uses_class_order(train_program):
    likelihood = (
        'pyro.sample("obs", dist.Bernoulli(logits=logits[:, 1] - logits[:, 0]), obs=y if y is None else y * 1.0)'
    )
    program = train_program(
        step_count=20, setup="CLASS_COUNT = 2", logits="(x @ w)[:, :2]", likelihood=likelihood, guide=LAPLACE_GUIDE
    )
    table = program.table.with_columns(program.table["target"].replace_strict({0: "yes", 1: "no"}))
    model = program.import_model(table, classes=["yes", "no"])
    program.namespace["guide"] = program.call_with_table(program.namespace["guide"].laplace_approximation)
    program.assert_matches_pyro(model)


@pytest.mark.parametrize(
    "template_fields",
    [
        {"guide": LAPLACE_GUIDE},
        {"guide": f"autoguide.AutoGuideList(model); guide.append({LAPLACE_GUIDE})"},
        {"guide": f"lambda x, y=None: inner(x, y)\ninner = {LAPLACE_GUIDE}"},
        # The labels must be passed as (rows, 1). As (rows,) they would broadcast, and each row would count 96 times.
        {"guide": LAPLACE_GUIDE, "likelihood": "dist.Normal(mean[:, None], 1.0).to_event(1)"},
    ],
    ids=["plain", "guide_list", "wrapped_in_function", "column_labels"],
)
def test_laplace_posterior_of_linear_regression_is_exact(train_program, template_fields):
    program = train_program(task="regression", step_count=1, **template_fields)
    assert_matches_linear_posterior(program, noise_std=1)


def test_indefinite_hessian_is_rejected(train_program):
    program = train_program(task="regression", step_count=1, mean="(x @ w * 3).cos() * 9 + 20", guide=LAPLACE_GUIDE)
    program.assert_import_fails("import_failed", "not positive definite")


def test_laplace_part_is_conditioned_on_other_parts_of_guide(train_program):
    guide = """autoguide.AutoGuideList(model)
guide.append(autoguide.AutoLaplaceApproximation(pyro.poutine.block(model, hide=["scale"])))
guide.append(lambda x, y=None: {"scale": pyro.sample("scale", dist.Normal(2.0, 0.01))})"""
    likelihood = 'dist.Normal(mean, pyro.sample("scale", dist.LogNormal(0.0, 1)))'
    program = train_program(task="regression", step_count=1, likelihood=likelihood, guide=guide)
    assert_matches_linear_posterior(program, noise_std=2)
