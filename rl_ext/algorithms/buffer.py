"""The latest rollouts, side by side.

K rollouts of N environments lie in tensors [T, K * N, ...]. A column is one environment's T steps in one rollout,
so neither a trace nor a recurrent state can run from one rollout into another.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from rl_ext.algorithms.sequences import Sequences

Tensors = dict[str, Tensor]

# Each holds one float per step, and is written when an update starts.
TARGETS = ("old_log_probs", "weights", "values", "returns", "advantages")


@dataclass
class Batch:
    """B steps. Whole columns are flattened time first, and also come as `sequences` if a model is recurrent."""

    observations: TensorDict
    fields: Tensors
    sequences: Sequences | None = None


class RolloutBuffer:
    """A ring of rollouts. A tensor is allocated at its first write, and never moves after that."""

    def __init__(self, num_steps: int, num_envs: int, capacity: int, device: str) -> None:
        self.num_transitions_per_env, self.num_envs = num_steps, num_envs
        self.capacity, self.device = capacity, device
        self.obs: Tensors = {}  # Has a row T, for the observation that follows the rollout.
        self.final_obs: Tensors = {}  # Valid where fields["has_final_obs"].
        self.states: Tensors = {}  # Recurrent states before each step.
        self.fields: Tensors = {}
        self.step = 0
        self.finished = 0  # Rollouts so far, overwritten ones too.
        for name in TARGETS:
            self._allocate(self.fields, name, torch.zeros(num_envs))

    @property
    def kept(self) -> int:
        """How many whole rollouts there are, when none is being collected."""
        return min(self.finished, self.capacity)

    def columns_of(self, age: int) -> slice:
        """Return where a rollout lies. Age 0 is the newest whole one, and -1 the one being collected."""
        start = (self.finished - 1 - age) % self.capacity * self.num_envs
        return slice(start, start + self.num_envs)

    def record(self, store: Tensors, entries: Iterable[tuple[str, Any]]) -> None:
        """Copy tensors [N, ...] into one of this buffer's dicts, at the current step."""
        columns = self.columns_of(-1)
        for name, value in entries:
            if name not in store:
                self._allocate(store, name, value)
            store[name][self.step, columns] = value

    def finish(self, obs: TensorDict) -> None:
        """Close the rollout with the observation that follows its last step."""
        if self.step != self.num_transitions_per_env:
            raise RuntimeError(f"A rollout has {self.num_transitions_per_env} steps, but {self.step} were recorded.")
        self.record(self.obs, obs.items())
        self.finished += 1
        self.step = 0

    def append(self, other: "RolloutBuffer", age: int = 0) -> None:
        """Copy in a whole rollout of another buffer of the same steps and environments."""
        for group in ("obs", "final_obs", "states", "fields"):
            store = getattr(self, group)
            for name, tensor in getattr(other, group).items():
                rollout = tensor[:, other.columns_of(age)]
                if name not in store:
                    self._allocate(store, name, rollout[0])
                store[name][:, self.columns_of(-1)] = rollout
        self.finished += 1

    def clear(self) -> None:
        """Forget every rollout."""
        self.step = self.finished = 0

    def plan(self, num_epochs: int) -> tuple[Tensor, Tensor]:
        """Return the columns [epochs, N] that each epoch learns from, and their ages, on the host.

        An epoch takes one column per environment, in equal shares from each rollout. The shares rotate, so that
        over its life in the buffer every column is used `num_epochs` times, as in PPO.
        """
        envs = torch.arange(self.num_envs, device="cpu")
        ages = (envs + torch.arange(num_epochs, device="cpu")[:, None]) % self.kept
        return (self.finished - 1 - ages) % self.capacity * self.num_envs + envs, ages

    def sent(self, columns: Tensor) -> Tensor:
        """Return a plan's columns on the device. Only a copy from pinned memory does not wait for a GPU."""
        if torch.device(self.device).type != "cuda":
            return columns.to(self.device)
        return columns.pin_memory().to(self.device, non_blocking=True)

    def rows_of(self, columns: Tensor) -> Tensor:
        """Return the indices [T * n] of these columns' steps in the flattened tensors, time first."""
        steps = torch.arange(self.num_transitions_per_env, device=columns.device)
        return (steps[:, None] * (self.capacity * self.num_envs) + columns).flatten()

    def minibatches(self, columns: Tensor, count: int, order: Tensor | None) -> list[Tensor]:
        """Split an epoch's columns into flat indices: steps shuffled by `order`, or without one whole columns."""
        parts = columns if order is None else self.rows_of(columns)[order]
        batches = parts.tensor_split([i * len(parts) // count for i in range(1, count)])
        return [self.rows_of(batch) if order is None else batch for batch in batches]

    def batch(self, rows: Tensor, names: Iterable[str], recurrent: bool) -> Batch:
        """Gather the observations and the named fields. For recurrent models `rows` must come from `rows_of`."""
        obs = gather(self.obs, rows)
        fields = gather({name: self.fields[name] for name in names}, rows)
        sequences = self.sequences(rows) if recurrent else None
        return Batch(TensorDict(obs, batch_size=rows.shape), fields, sequences)

    def sequences(self, rows: Tensor) -> Sequences:
        """Split whole columns, given by `rows_of`, where their episodes end."""
        rows = rows.view(self.num_transitions_per_env, -1)
        return Sequences(rows, self.obs, self.fields["actions"], self.fields["dones"], self.states)

    def _allocate(self, store: Tensors, name: str, like: Tensor) -> None:
        shape = (self.num_transitions_per_env + (store is self.obs), self.capacity * self.num_envs, *like.shape[1:])
        # Runners collect in inference mode, whose tensors could not be used for learning.
        with torch.inference_mode(False):
            store[name] = torch.zeros(shape, dtype=like.dtype, device=self.device)


def gather(store: Mapping[str, Tensor], rows: Tensor) -> Tensors:
    """Pick steps from tensors [T, K * N, ...] by their flat indices."""
    return {name: tensor.flatten(0, 1).index_select(0, rows) for name, tensor in store.items()}


def scatter(store: Mapping[str, Tensor], rows: Tensor, entries: Mapping[str, Tensor]) -> None:
    """Write steps back: the inverse of `gather`."""
    for name, value in entries.items():
        flat = store[name].flatten(0, 1)
        flat.index_copy_(0, rows, value.reshape(len(rows), *flat.shape[1:]).to(flat.dtype))
