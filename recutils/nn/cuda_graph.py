"""CUDA graphs: capture a function's kernels once, then launch them all with one call.

A step on small tensors is a few hundred kernels, which take longer to launch than to run.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

type TensorFunction = Callable[..., Sequence[Tensor]]

ENVIRONMENT_VARIABLE = "RECUTILS_CUDA_GRAPHS"


def uses_cuda_graphs(device: torch.device) -> bool:
    """Graphs are opt-in, with ``RECUTILS_CUDA_GRAPHS=1``, because they have not run on a GPU."""
    return device.type == "cuda" and os.environ.get(ENVIRONMENT_VARIABLE) == "1"


def capture_on_cuda(
    function: TensorFunction, device: torch.device, warmup_calls: int = 1
) -> TensorFunction:
    """Return ``function`` as a :class:`GraphedFunction` where graphs are on, or else unchanged."""
    return GraphedFunction(function, device, warmup_calls) if uses_cuda_graphs(device) else function


def capture_training_step(
    step: TensorFunction, parameter_groups: Sequence[dict], has_lr_schedule: bool
) -> TensorFunction:
    """Apply :func:`capture_on_cuda` to a step of the optimizers with these parameter groups."""
    device = parameter_groups[0]["params"][0].device
    for group in parameter_groups if uses_cuda_graphs(device) else ():
        group["capturable"] = True
        if has_lr_schedule:  # a graph would keep the captured value of a Python float
            group["lr"] = torch.tensor(group["lr"], device=device)
    return capture_on_cuda(step, device)


class GraphedFunction:
    """Computes ``function(*tensors)`` by replaying one CUDA graph per combination of input shapes.

    A replay runs no Python. So ``function`` must update its state in place, never synchronize
    with the host, and use no shape that depends on the values in a tensor. The first
    ``warmup_calls`` with given shapes run eagerly, to initialize optimizer state and libraries.
    Call it inside ``fork_seeded_rng``, whose lock protects the CUDA generator during a capture.
    """

    def __init__(self, function: TensorFunction, device: torch.device, warmup_calls: int) -> None:
        self.function, self.device, self.warmup_calls = function, device, warmup_calls
        self.call_counts: Counter[tuple] = Counter()
        self.graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, list[Tensor], Sequence[Tensor]]] = {}
        self.memory_pool = torch.cuda.graph_pool_handle()  # graphs run one at a time, so can share

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self.graphs:
            self.call_counts[shapes] += 1
            with self._use_capture_stream():
                if self.call_counts[shapes] <= self.warmup_calls:
                    return self.function(*inputs)
                self._capture(shapes, [tensor.clone() for tensor in inputs])
        graph, static_inputs, static_outputs = self.graphs[shapes]
        for static_input, tensor in zip(static_inputs, inputs, strict=True):
            static_input.copy_(tensor)
        graph.replay()
        return [output.clone() for output in static_outputs]  # the next replay overwrites them

    def _capture(self, shapes: tuple, static_inputs: list[Tensor]) -> None:
        graph = torch.cuda.CUDAGraph()
        # "thread_local" lets other threads predict on the same GPU meanwhile.
        graph.capture_begin(self.memory_pool, capture_error_mode="thread_local")
        try:
            static_outputs = self.function(*static_inputs)
        finally:
            graph.capture_end()
        self.graphs[shapes] = graph, static_inputs, static_outputs

    @contextmanager
    def _use_capture_stream(self) -> Iterator[None]:
        """CUDA cannot capture the default stream."""
        with torch.cuda.device(self.device):
            outer, stream = torch.cuda.current_stream(), _get_stream(torch.cuda.current_device(), 0)
            stream.wait_stream(outer)
            with torch.cuda.stream(stream):
                yield
            outer.wait_stream(stream)


def run_branches(branches: Sequence[Callable[[], Tensor]], device: torch.device) -> list[Tensor]:
    """Call independent ``branches``. In a graphed function, their kernels run concurrently."""
    if not uses_cuda_graphs(device) or torch.cuda.current_stream(device) != _get_stream(
        device.index, 0
    ):
        return [branch() for branch in branches]
    streams = [_get_stream(device.index, index) for index in range(len(branches))]
    for stream in streams[1:]:
        stream.wait_stream(streams[0])
    outputs = []
    for stream, branch in zip(streams, branches, strict=True):
        with torch.cuda.stream(stream):
            outputs.append(branch())
    for stream in streams[1:]:
        streams[0].wait_stream(stream)
    return outputs


@cache
def _get_stream(device_index: int, stream_index: int) -> torch.cuda.Stream:
    """Streams are reused, because cuBLAS keeps a workspace for each one that it has run on."""
    return torch.cuda.Stream(device_index)
