"""The GPU path's buffers, padding and placement, tested on a CPU."""

import weakref

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode

from demur.posterior.backends.cuda_graph import BufferedPass, bind_eager_pass
from demur.posterior.sampler import CPU, build_pass
from support.random_posteriors import FEATURE_COUNT, each_family, generate_features


@each_family
def test_padded_batch_matches_eager_pass_after_any_earlier_batch(create_posterior):
    posterior, parameters = create_posterior()
    run_pass = build_pass(posterior, parameters, CPU, torch.float32, posterior.sample_count)
    buffered_pass = BufferedPass(run_pass, FEATURE_COUNT, [1, 8, 64], CPU, bind_eager_pass)
    buffered_pass(torch.full((64, FEATURE_COUNT), torch.nan))
    for row_count in (1, 2, 8, 9, 64, 3):
        features = torch.from_numpy(generate_features(row_count))
        torch.testing.assert_close(buffered_pass(features), run_pass(features), atol=1e-5, rtol=0)


def test_batch_uses_smallest_sufficient_buffer():
    batch_sizes = []
    buffered_pass = BufferedPass(lambda x: batch_sizes.append(len(x)) or x.T, 2, [8, 1, 64], CPU, bind_eager_pass)
    batch_sizes.clear()
    for row_count in (1, 2, 8, 9):
        buffered_pass(torch.zeros(row_count, 2))
    assert batch_sizes == [1, 8, 8, 64]


def test_graph_that_ignores_input_falls_back_to_eager_pass(caplog):
    def capture_stale_output(run_pass, features):
        output = run_pass(features)
        return lambda: output

    buffered_pass = BufferedPass(lambda x: 2 * x.T, 2, [4], CPU, capture_stale_output)
    assert "differs from the eager pass" in caplog.text
    assert buffered_pass(torch.ones(3, 2)).eq(2).all()


def test_buffered_pass_keeps_weights_allocated():
    def run_pass(features):
        return features.T

    pass_reference = weakref.ref(run_pass)
    buffered_pass = BufferedPass(run_pass, 2, [4], CPU, lambda _, features: lambda: features.T)
    del run_pass
    assert pass_reference() is not None
    assert buffered_pass(torch.ones(1, 2)).eq(1).all()


class WithoutDeviceGuards(TorchFunctionMode):
    """Two Python bindings select the device first, which a CPU build cannot do. These are the operators they call."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.contiguous:
            return torch.ops.aten.clone(args[0], memory_format=torch.contiguous_format)
        if function is torch.Tensor.__getitem__:
            tensor, index = args
            view = torch.empty_strided(tensor.shape, tensor.stride())[index]
            return tensor.as_strided(view.shape, view.stride(), tensor.storage_offset() + view.storage_offset())
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@each_family
def test_pass_stays_on_device_and_reads_no_values(create_posterior, dtype):
    # Fake tensors raise on mixed devices, and on anything that needs their data, as a synchronization does.
    posterior, parameters = create_posterior()
    noise_size = posterior.network.get_noise_size(parameters)
    with FakeTensorMode(), WithoutDeviceGuards():
        device_parameters = {name: torch.empty(value.shape, device="cuda") for name, value in parameters.items()}
        compute_logits = posterior.network.bind_noise(
            device_parameters, torch.empty(posterior.sample_count, noise_size, device="cuda"), dtype
        )
        statistics = posterior.summarizer.reduce_outputs(
            compute_logits(torch.empty(8, FEATURE_COUNT, device="cuda")), posterior.layout, keep_draws=False
        )
    assert (statistics.device.type, statistics.dtype, statistics.shape) == ("cuda", torch.float32, (10, 8))
