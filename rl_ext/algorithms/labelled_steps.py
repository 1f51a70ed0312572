"""The replay buffer of distillation."""

from collections.abc import Mapping

import torch
from tensordict import TensorDict
from torch import Tensor


class LabelledSteps:
    """A ring of flat entries. It holds a whole number of steps of all environments, so a write never wraps."""

    def __init__(self, num_steps: int, num_envs: int, device: str) -> None:
        self.capacity, self.device = num_steps * num_envs, device
        self.entries: dict[str, Tensor] = {}
        self.written = 0  # Overwritten rows too.

    def add(self, entries: Mapping[str, Tensor]) -> None:
        """Copy in one step, as tensors [N, ...]."""
        start = self.written % self.capacity
        for name, value in entries.items():
            if name not in self.entries:
                with torch.inference_mode(False):  # Tensors made in inference mode could not be learned from.
                    self.entries[name] = torch.empty(
                        self.capacity, *value.shape[1:], dtype=value.dtype, device=self.device
                    )
            self.entries[name][start : start + len(value)] = value
        self.written += len(value)

    def newest(self, count: int) -> TensorDict:
        return self._rows(torch.arange(max(0, self.written - count), self.written, device=self.device) % self.capacity)

    def draw(self, count: int) -> TensorDict:
        """Return rows drawn uniformly, with replacement."""
        return self._rows(torch.randint(min(self.written, self.capacity), (count,), device=self.device))

    def _rows(self, rows: Tensor) -> TensorDict:
        return TensorDict({name: entry.index_select(0, rows) for name, entry in self.entries.items()}, rows.shape)
