"""One test per private interface of torch and Pyro. A failure here means that an upgrade changed that interface."""

import ast
import re
from pathlib import Path

import pyro
import torch
from torch import nn

from demur.train.importer import library_internals

aten = torch.ops.aten


def test_torch_dispatch_mode_intercepts_aten_operators():
    operators = []

    class RecordingMode(library_internals.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            operators.append(func)
            return func(*args, **kwargs or {})

    with RecordingMode():
        torch.randn(2).neg()
    assert operators == [aten.randn.default, aten.neg.default]


def test_torch_pytree_traverses_nested_containers_in_order():
    tree = {"self": 1, "indices": [None, 2], "dim": ("text",)}
    assert library_internals.tree_leaves(tree) == [1, None, 2, "text"]
    assert library_internals.tree_map_only(int, str, tree) == {"self": "1", "indices": [None, "2"], "dim": ("text",)}


def test_torch_make_fx_records_scalar_read_as_node():
    module = library_internals.create_fx_tracer(lambda tensor: tensor * tensor.sum().item())(torch.ones(2))
    assert aten._local_scalar_dense.default in [node.target for node in module.graph.nodes]


def test_torch_has_decompositions_for_normalization_operators():
    assert {operator.overloadpacket.__name__ for operator in library_internals.get_normalization_decompositions()} == {
        "native_layer_norm",
        "native_group_norm",
        "native_batch_norm",
        "_native_batch_norm_legit",
        "_native_batch_norm_legit_no_training",
        "_weight_norm_interface",
    }


def test_torch_schema_gives_argument_names_and_defaults():
    arguments = library_internals.bind_schema_arguments(aten.slice.Tensor, ("input", 1), {"end": 4})
    assert arguments == {"self": "input", "dim": 1, "start": None, "end": 4, "step": 1}


def test_torch_batch_norm_layers_have_common_base_class():
    for layer_type in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.LazyBatchNorm1d, nn.SyncBatchNorm):
        assert issubclass(layer_type, library_internals.BatchNormBase)
    assert not issubclass(nn.InstanceNorm1d, library_internals.BatchNormBase)


def test_pyro_marks_deterministic_sites():
    trace = pyro.poutine.trace(lambda: pyro.deterministic("site", torch.ones(()))).get_trace()
    assert trace.nodes["site"]["infer"][library_internals.DETERMINISTIC_SITE_KEY]


def test_pyro_plate_subsampling_is_disabled_only_within_context():
    def list_indices(plate_name):
        with pyro.plate(plate_name, 5, subsample_size=2) as indices:
            return indices.tolist()

    with library_internals.disable_subsampling({"rows": 3}):
        assert (list_indices("rows"), list_indices("columns")) == ([0, 1, 2], [0, 1, 2, 3, 4])
        assert pyro.plate("unsized").size == -1
    assert len(list_indices("rows")) == 2


def test_no_other_importer_module_imports_private_interface():
    internals_path = Path(library_internals.__file__)
    private_imports = [
        (path.name, statement)
        for path in internals_path.parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if path != internals_path and isinstance(node, ast.Import | ast.ImportFrom)
        if re.match(r"\w+ (torch|pyro)\b.*(\b_|experimental)", statement := ast.unparse(node))
    ]
    assert private_imports == []
