"""Applies the rate rules to a `PPO`: its learning rate, and each model's share of it."""

import math

import torch
from rsl_rl.algorithms import PPO
from torch import Tensor

from rl_ext.algorithms.optimizers import Soap
from rl_ext.algorithms.rates import RateState, adapted_rate, annealed_share, guarded_kl
from rl_ext.algorithms.settings import MOST_LONG_PARTS, Settings
from rl_ext.errors import require

_FASTEST_CRITIC = 4  # Times the actor's rate. A part of a rollout ends sooner on the critic's word, which must keep up.


class Pace:
    """Reads `schedule` and `desired_kl` from `ppo` at each use, since a host may change them during a run."""

    settings: Settings  # Resolved, which takes `is_adaptive`. So the algorithm sets them later.

    def __init__(self, ppo: PPO) -> None:
        self._ppo = ppo
        self._configured_rate: float = ppo.learning_rate
        self.state = RateState()
        self.max_iterations: int | None = None

    @property
    def is_adaptive(self) -> bool:
        return self._ppo.schedule == "adaptive" and self._ppo.desired_kl is not None

    @property
    def is_guarded(self) -> bool:
        return bool(self.settings.guard_kl) and not self.is_adaptive and self.settings.max_kl is None

    @property
    def actor_factor(self) -> float:
        """The actor's rate over the optimiser's."""
        return self.state.kl_factor if self.is_guarded else 1.0

    @property
    def critic_factor(self) -> float:
        """The critic's rate over the optimiser's."""
        rate, factor = self._ppo.learning_rate, self.state.critic_factor(self.settings)
        if self._parts > MOST_LONG_PARTS:
            factor *= min(self._parts, _FASTEST_CRITIC)
        if self.settings.hold_critic_rate and self.is_adaptive and 0 < rate < self._configured_rate:
            factor *= self._configured_rate / rate
        return factor

    def configure_rate(self, rate: float) -> None:
        self._configured_rate = rate
        self._use_rate(rate)

    def start_rollout(self, progress: float | None) -> None:
        """Follow `final_rate` and the KL's limit. `progress` is the run's share that is done; None counts updates."""
        ppo, settings, state = self._ppo, self.settings, self.state
        if not (settings.moves_rate or self.is_guarded):
            return
        if progress is None:
            length = settings.anneal_iterations or self.max_iterations
            require(length or settings.final_rate == 1, "final_rate needs the run's length. Set anneal_iterations.")
            progress = state.updates / length if length and settings.final_rate != 1 else 0.0
        limit = guarded_kl(ppo.clip_param, settings) if self.is_guarded else settings.max_kl
        state.limit_kl(limit or math.inf, progress)
        if ppo.is_multi_gpu:
            shared = torch.tensor(state.kl_factor, device=ppo.device)
            torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX)
            state.kl_factor = shared.item()
        if settings.moves_rate:  # The guard alone leaves the rate to a host's own scheduler.
            share = annealed_share(settings.final_rate, progress) * (1 if self.is_guarded else state.kl_factor)
            self._use_rate(self._configured_rate * share)

    def adapt(self, kl: Tensor) -> None:
        """Apply rsl_rl's rule to a minibatch's KL. Every rank sees the same mean, so all reach the same rate."""
        ppo = self._ppo
        if not self.is_adaptive:
            return
        if ppo.is_multi_gpu:
            kl = kl / ppo.gpu_world_size
            torch.distributed.all_reduce(kl)
        desired_kl = ppo.desired_kl * (self.settings.kl_scale or 1) / self._parts
        rate = adapted_rate(ppo.learning_rate, kl.item(), desired_kl)
        # SOAP's first steps are short by design, so their small KL is no reason to raise the rate.
        if rate < ppo.learning_rate or not (isinstance(ppo.optimizer, Soap) and ppo.optimizer.is_warming_up):
            self._use_rate(rate)

    def end_rollout(self, mean_kl: float) -> None:
        """Count the rollout. `mean_kl` is the mean over its parts, and the limit holds for their sum."""
        self.state.updates += 1
        self.state.last_kl = mean_kl * self._parts

    @property
    def _parts(self) -> int:
        return self.settings.updates_per_rollout or 1

    def _use_rate(self, rate: float) -> None:
        self._ppo.learning_rate = rate
        for group in self._ppo.optimizer.param_groups:
            group["lr"] = rate
