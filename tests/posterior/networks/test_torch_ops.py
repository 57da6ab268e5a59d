import pytest
import torch

from demur.posterior.networks import torch_ops


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("row_count", [1, 300])
@pytest.mark.parametrize("has_bias", [False, True])
def test_onednn_linear_matches_float64_for_strided_operands(monkeypatch, row_count, has_bias):
    monkeypatch.setattr(torch_ops, "PREFER_ONEDNN", True)
    generator = torch.Generator().manual_seed(0)
    x, weight, bias = (
        torch.randn(*shape, 2, generator=generator)[..., 0] for shape in [(300, 200), (100, 200), (100,)]
    )
    with torch.inference_mode():
        actual = torch_ops.bind_linear(weight, bias if has_bias else None)(x[:row_count])
    expected = x[:row_count].double() @ weight.double().T + bias * has_bias
    torch.testing.assert_close(actual.double(), expected, atol=1e-4, rtol=0)


def test_row_count_is_padded_by_under_a_quarter_to_few_sizes():
    padded = {row_count: torch_ops.round_row_count(row_count) for row_count in range(1, 4097)}
    assert all(row_count <= size < 1.25 * row_count for row_count, size in padded.items())
    assert len(set(padded.values())) == 44
