"""CUDA graphs, which replay a training step's thousands of small kernels in one launch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

WARMUP_CALL_COUNT = 2


@cache
def _get_capture_stream(device_index: int) -> torch.cuda.Stream:
    """One stream for all captures, so that autograd nodes and cuBLAS workspaces stay valid."""
    return torch.cuda.Stream(device_index)


def capture_graph(function: Callable[[], None], memory_pool: Any) -> Callable[[], None]:
    """Capture ``function``, which must write its results into existing tensors."""
    stream = _get_capture_stream(torch.cuda.current_device())
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARMUP_CALL_COUNT):
            function()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, memory_pool, stream, capture_error_mode="thread_local"):
        function()
    return graph.replay


@contextmanager
def override_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    """For PyTorch's process-wide backend flags."""
    previous = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, previous)
