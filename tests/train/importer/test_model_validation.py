"""A guide without spread is imported with a note."""

import pytest

from demur.train import from_pyro
from demur.train.importer.model_validation import POINT_ESTIMATE_NOTE

pytestmark = pytest.mark.integration

MAP_SITE = 'pyro.sample("w", dist.Delta(pyro.param("loc", torch.ones({shape}))).to_event())'
POINT_ESTIMATES = {
    "custom_map_guide": {"guide": "lambda x, y=None: " + MAP_SITE.format(shape="8, 3")},
    "auto_delta_with_dropout": {"guide": "autoguide.AutoDelta(model)", "logits": "nn.Dropout()(x) @ w"},
    "posterior_over_noise_only": {
        "task": "regression",
        "likelihood": 'dist.Normal(mean, pyro.sample("scale", dist.LogNormal(0.0, 1)))',
        "guide": f'lambda x, y=None: ({MAP_SITE.format(shape=8)}, pyro.sample("scale", dist.LogNormal(0.0, 0.1)))',
    },
}


@pytest.mark.parametrize("template_fields", POINT_ESTIMATES.values(), ids=POINT_ESTIMATES)
def test_point_estimate_warns_and_has_first_note(train_program, template_fields):
    program = train_program(step_count=1, **template_fields)
    with pytest.warns(UserWarning, match="POINT ESTIMATE"):
        model = from_pyro(program.namespace["model"], program.namespace["guide"], program.table, "target", samples=8)
    assert model.manifest.record.notes[0] == POINT_ESTIMATE_NOTE
