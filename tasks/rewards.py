"""Rewards that fall off with errors."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields

import numpy as np
import torch
from torch import Tensor, nn

from rl_ext.envs.task import constant
from rl_ext.errors import require
from rl_ext.schema import Checked


@dataclass(frozen=True, kw_only=True)
class RewardCfg(Checked):
    """Base of a task's reward terms. Each field is (weight, scale)."""

    def __post_init__(self) -> None:
        for term in fields(self):
            weight, scale = getattr(self, term.name)
            require(weight >= 0 and scale > 0, f"The reward {term.name} needs a weight >= 0 and a scale > 0.")
        require(any(weight for weight, _ in astuple(self)), "Some reward needs a weight above 0.")


class Rewards(nn.Module):
    """The weighted mean of exp(-error / scale) over all terms, in a few kernels however many there are.

    `shares` has a list for each term, in the order of `cfg`'s fields: the weight of each squared difference in it.
    """

    def __init__(self, cfg: RewardCfg, shares: Sequence[Sequence[float]]) -> None:
        super().__init__()
        weights, scales = np.array(astuple(cfg), dtype=float).T
        self._weights, self._rates = constant(weights / weights.sum()), constant(-1 / scales)
        self._sums = constant(torch.block_diag(*(torch.tensor(share)[:, None] for share in shares)))

    def forward(self, differences: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return rewards [N] from 0 to 1 and errors [N, terms], given all differences in order, each [N, ...]."""
        errors = (torch.cat(differences, 1).square_() @ self._sums).sqrt_()
        return (errors * self._rates).exp_() @ self._weights, errors
