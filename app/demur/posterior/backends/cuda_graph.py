"""GPU execution of a pass: pinned buffers, one copy in each direction, and a CUDA graph per padded batch size."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

type ForwardPass = Callable[[Tensor], Tensor]
"""(row_count, feature_count) -> (statistic_count, row_count)."""
type CaptureFunction = Callable[[ForwardPass, Tensor], Callable[[], Tensor]]
"""Records a pass over an input buffer. Calling the result runs the pass on that buffer's current content."""

GRAPH_TOLERANCE = 1e-4
"""A graph replays the eager pass's kernels, so a larger difference than rounding means that it is invalid."""
WARM_UP_RUN_COUNT = 3

logger = logging.getLogger(__name__)


def bind_eager_pass(run_pass: ForwardPass, features: Tensor) -> Callable[[], Tensor]:
    return lambda: run_pass(features)


def capture_cuda_graph(run_pass: ForwardPass, features: Tensor) -> Callable[[], Tensor]:
    with torch.cuda.device(features.device):
        # Libraries allocate workspaces on first use, which must precede capture and use a non-default stream.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_RUN_COUNT):
                run_pass(features)
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        # In the default mode, another model's thread that uses the device would abort the capture.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = run_pass(features)

    def replay_graph() -> Tensor:
        graph.replay()
        return output

    return replay_graph


@dataclass(frozen=True)
class _Buffers:
    host_input: Tensor
    device_input: Tensor
    replay_pass: Callable[[], Tensor]
    host_output: Tensor


class BufferedPass:
    """A `ForwardPass` from host memory to host memory. Its result is valid until the next call."""

    def __init__(
        self,
        run_pass: ForwardPass,
        feature_count: int,
        row_counts: Iterable[int],
        device: torch.device,
        capture_pass: CaptureFunction,
    ) -> None:
        # A graph holds only the addresses of the weights and noise; this reference keeps them allocated.
        self._run_pass, self._device = run_pass, device
        self._buffers = [self._create_buffers((count, feature_count), capture_pass) for count in sorted(row_counts)]

    def _create_buffers(self, shape: tuple[int, int], capture_pass: CaptureFunction) -> _Buffers:
        is_pinned, device_input = self._device.type == "cuda", torch.zeros(shape, device=self._device)
        replay_pass = capture_pass(self._run_pass, device_input)
        # Other values than at capture, so that a graph that ignores its input fails the comparison.
        device_input.copy_(torch.randn(shape, generator=torch.Generator().manual_seed(0)))
        expected = self._run_pass(device_input)
        if not torch.allclose(replay_pass(), expected, atol=GRAPH_TOLERANCE):
            logger.warning("The CUDA graph for %d rows differs from the eager pass and is not used.", shape[0])
            replay_pass = bind_eager_pass(self._run_pass, device_input)
        host_output = torch.empty(expected.shape, pin_memory=is_pinned)
        return _Buffers(torch.zeros(shape, pin_memory=is_pinned), device_input, replay_pass, host_output)

    def __call__(self, features: Tensor) -> Tensor:
        row_count = len(features)
        buffers = next(buffers for buffers in self._buffers if len(buffers.host_input) >= row_count)
        # Rows are independent, so stale values in the padding do not affect the result.
        buffers.host_input[:row_count] = features
        buffers.device_input.copy_(buffers.host_input, non_blocking=True)
        buffers.host_output.copy_(buffers.replay_pass(), non_blocking=True)
        if self._device.type == "cuda":
            torch.cuda.current_stream(self._device).synchronize()
        return buffers.host_output[:, :row_count]
