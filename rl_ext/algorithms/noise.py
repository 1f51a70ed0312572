"""Turns the exploration noise down at first, where no failure ends an episode and the reward is dense.

There nothing brings back a robot that the noise has toppled. Most steps then show it on the ground, and a fast learner
settles on a gait for that.
"""

import math
from typing import Any

import torch
from rsl_rl.algorithms import PPO
from torch import Tensor

_QUIETEST_SHARE = 0.2
_LEAST_PERSISTENCE = 0.4  # Independent numbers keep their direction a third of the time.


def has_learned_deviation(ppo: PPO) -> bool:
    """Whether the actor learns one deviation for all states, as rsl_rl's Gaussian does."""
    distribution = ppo.actor.distribution
    parameter = getattr(distribution, "log_std_param", getattr(distribution, "std_param", None))
    return parameter is not None and parameter.requires_grad


def is_dense(rewards: Tensor) -> Tensor:
    """Whether rewards [T, N] follow the state, which moves smoothly, rather than the actions' noise or nothing.

    This counts turning points, so the drifting scale of a host's reward normaliser hardly matters.
    """
    directions = rewards.diff(dim=0).sign()
    agreements = directions[1:] * directions[:-1]
    kept, turned = (agreements > 0).sum(), (agreements < 0).sum()
    return kept > _LEAST_PERSISTENCE * (kept + turned)


class NoiseWarmUp:
    """Scales the actor's own parameter between updates, so every step is scored under the policy that took it."""

    def __init__(self, ppo: PPO) -> None:
        self._ppo = ppo
        self.share: float | None = None  # Of the learned deviation. None until an actor's first update.

    def advance(self, rewards: Tensor, failures: Tensor, updates: int) -> float:
        """Follow an update, given its newest steps [T, N]. The noise is whole again after so many `updates`."""
        if self.share is None:
            share = 1.0 if self._needs_all_noise(rewards, failures) else _QUIETEST_SHARE
        else:
            share = min(self.share / _QUIETEST_SHARE ** (1 / updates), 1.0)
        self._scale_deviation(share / (self.share or 1.0))
        self.share = share
        return share

    def _needs_all_noise(self, rewards: Tensor, failures: Tensor) -> bool:
        """A failure undoes what the noise does, and only noise can find a sparse reward."""
        reasons = failures.sum() + ~is_dense(rewards)
        if self._ppo.is_multi_gpu:  # The ranks train one actor.
            torch.distributed.all_reduce(reasons)
        return bool(reasons)

    @torch.no_grad()
    def _scale_deviation(self, factor: float) -> None:
        distribution: Any = self._ppo.actor.distribution
        if hasattr(distribution, "log_std_param"):
            distribution.log_std_param.add_(math.log(factor))
        else:
            distribution.std_param.mul_(factor)
