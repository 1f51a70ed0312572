"""Replay of a function's kernels as one CUDA graph."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch

Result = TypeVar("Result")

_WARM_UP_CALLS = 3


class Graphed(Generic[Result]):
    """Calls `function`, as a CUDA graph once it has warmed up. On other devices it is a plain call.

    `function` must read and write only tensors that keep their storage, and must not wait for the host.
    Every replay overwrites the result of the one before.
    """

    def __init__(self, function: Callable[[], Result], device: torch.device) -> None:
        self._function, self._device = function, device
        self._calls = 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> Result:
        if self._device.type != "cuda":
            return self._function()
        if self._calls < _WARM_UP_CALLS:
            self._calls += 1
            return self._warm_up()
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            # Outside inference mode: the capture registers generator state that later graphs update in place.
            inference = torch.is_inference_mode_enabled()
            with torch.inference_mode(False), torch.cuda.graph(self._graph), torch.inference_mode(inference):
                self._result = self._function()
        self._graph.replay()
        return self._result

    def _warm_up(self) -> Result:
        """Run on a side stream, as the capture will, so that libraries make their lazy allocations now."""
        main, side = torch.cuda.current_stream(self._device), torch.cuda.Stream(self._device)
        side.wait_stream(main)
        with torch.cuda.stream(side):
            result = self._function()
        side.synchronize()
        return result
