"""Replay of a function's kernels as one CUDA graph."""

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Generic, TypeVar

import torch

Result = TypeVar("Result")

_WARM_UP_CALLS = 3
_BRANCHES = 4


class Graphed(Generic[Result]):
    """Calls `function`, as a CUDA graph once it has warmed up. On other devices it is a plain call.

    `function` must read and write only tensors that keep their storage, and must not wait for the host.
    Every replay overwrites the result of the one before.
    """

    def __init__(self, function: Callable[[], Result], device: torch.device) -> None:
        self._function, self._device = function, device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._calls = 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> Result:
        if self._stream is None:
            return self._function()
        if self._calls < _WARM_UP_CALLS:
            self._calls += 1
            return self._warm_up()
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            inference, grad = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
            with (
                torch.inference_mode(False),  # The capture makes generator state that later graphs update in place.
                torch.cuda.graph(self._graph, stream=self._stream),
                torch.inference_mode(inference),
                torch.set_grad_enabled(grad),
            ):
                self._result = self._function()
        self._graph.replay()
        return self._result

    def _warm_up(self) -> Result:
        """Run on the capture's stream, so that libraries make their lazy allocations now."""
        assert self._stream is not None
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(self._stream):
            result = self._function()
        self._stream.synchronize()
        return result


class Branches:
    """Calls functions in turn. A CUDA graph gets them as branches, so that their small kernels run at once.

    A function may write only into tensors that exist already, and that no other of them touches.
    """

    def __init__(self, device: torch.device) -> None:
        self._streams = [torch.cuda.Stream(device) for _ in range(_BRANCHES)] if device.type == "cuda" else []

    def __call__(self, functions: Sequence[Callable[[], object]]) -> None:
        streams = self._streams[: len(functions)]
        if len(streams) < 2 or not torch.cuda.is_current_stream_capturing():
            for function in functions:
                function()
            return
        trunk = torch.cuda.current_stream(streams[0].device)
        for stream in streams:
            stream.wait_stream(trunk)
        for function, stream in zip(functions, cycle(streams)):
            with torch.cuda.stream(stream):
                function()
        for stream in streams:
            trunk.wait_stream(stream)
