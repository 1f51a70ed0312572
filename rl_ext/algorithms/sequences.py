"""Stored steps as the padded episodes that rsl_rl's recurrent models take."""

from collections.abc import Iterator
from typing import Any

import torch
from rsl_rl.models import MLPModel
from tensordict import TensorDict
from torch import Tensor

from rl_ext.models import TAKEN_ACTIONS


class Sequences:
    """The steps `rows` [T, n] of a buffer's tensors, cut into S pieces that each lie within one episode."""

    def __init__(
        self, rows: Tensor, obs: dict[str, Tensor], actions: Tensor, dones: Tensor, states: dict[str, Tensor]
    ) -> None:
        self.rows, self._states = rows, states
        self._sources = {**obs, TAKEN_ACTIONS: actions}
        starts = torch.ones_like(rows, dtype=torch.bool)
        starts[1:] = dones.flatten()[rows[:-1]]
        self.ends = starts.roll(-1, 0)
        steps = torch.arange(len(rows), device=rows.device)[:, None]
        # Where each step goes in a padded tensor [T, S]. Pieces are numbered column by column, as rsl_rl expects.
        self.position = steps - (steps * starts).cummax(0).values
        self.piece = starts.T.flatten().cumsum(0).view(-1, len(rows)).T - 1
        self._first_rows = rows.T[starts.T]

    def padded(self, extra_steps: int = 0) -> tuple[TensorDict, Tensor]:
        """Return the observations [T + extra_steps, S] and the mask of real steps."""
        shape = (len(self.rows) + extra_steps, len(self._first_rows))
        padded = {}
        for name, source in self._sources.items():
            padded[name] = source.new_zeros(*shape, *source.shape[2:])
            padded[name][self.position, self.piece] = source.flatten(0, 1)[self.rows]
        masks = self.ends.new_zeros(shape)
        masks[self.position, self.piece] = True
        return TensorDict(padded, batch_size=shape), masks

    def first_state(self, role: str) -> Any:
        """Return the state in which the "actor" or the "critic" began each piece."""
        parts = [
            stored.flatten(0, 1)[self._first_rows].transpose(0, 1).contiguous()
            for name, stored in self._states.items()
            if name.startswith(role)
        ]
        return parts[0] if len(parts) == 1 else tuple(parts)

    def run(self, model: MLPModel, role: str, **options: bool) -> Tensor:
        """Return the output [T, n, ...] of a recurrent model."""
        obs, masks = self.padded()
        return model(obs, masks=masks, hidden_state=self.first_state(role), **options)


def state_entries(role: str, before: Any, after: Any) -> Iterator[tuple[str, Tensor]]:
    """Name the parts of the state before a step, as [N, layers, H]. A model with none yet starts from zeros."""
    for index, part in enumerate(_parts(after if before is None else before)):
        yield f"{role}{index}", (torch.zeros_like(part) if before is None else part).transpose(0, 1)


def clone_state(model: MLPModel, sources: Tensor) -> None:
    """Give environment i the live recurrent state of environment `sources[i]`."""
    state = model.get_hidden_state()
    if state is not None:
        parts: Any = tuple(part[:, sources] for part in _parts(state))
        model.reset(hidden_state=parts if isinstance(state, tuple) else parts[0])


def _parts(state: Any) -> tuple[Tensor, ...]:
    return state if isinstance(state, tuple) else (state,)
