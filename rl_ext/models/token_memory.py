"""Memory across control steps for a token actor."""

import torch
from rsl_rl.utils import unpad_trajectories
from torch import Tensor, nn


class TokenMemory(nn.Module):
    """A GRU on the observation and the last step's codes. Its output starts at zero, so a prior begins unchanged.

    The state [1, N, hidden + codes] holds those codes too, so whatever stores, clones or resets it covers both.
    """

    def __init__(self, input_dim: int, code_dim: int, hidden_dim: int, output_dim: int) -> None:
        super().__init__()
        self._hidden_dim, self.state_size = hidden_dim, hidden_dim + code_dim
        self.gru = nn.GRU(input_dim + code_dim, hidden_dim)
        self.output = nn.Linear(hidden_dim, output_dim, bias=False)
        nn.init.zeros_(self.output.weight)

    def step(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output [N, out] and the hidden part of the next state."""
        hidden, codes = state[..., : self._hidden_dim], state[..., self._hidden_dim :]
        outputs, hidden = self.gru(torch.cat([features[None], codes], -1), hidden.contiguous())
        return self.output(outputs[0]), hidden

    def replay(self, features: Tensor, codes: Tensor, masks: Tensor, state: Tensor) -> Tensor:
        """Return the outputs [T * n, out] for padded episodes [T, S, ...] that began in `state` and chose `codes`."""
        earlier = torch.cat([state[..., self._hidden_dim :], codes[:-1]])
        outputs, _ = self.gru(torch.cat([features, earlier], -1), state[..., : self._hidden_dim].contiguous())
        return self.output(unpad_trajectories(outputs, masks).flatten(0, 1))
