"""PPO with an intent that lasts several steps as the action."""

from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from rl_ext.algorithms.buffer import Batch, Tensors
from rl_ext.algorithms.latent_ppo import LatentPPO
from rl_ext.errors import require
from rl_ext.functional.gaussians import gaussian_log_prob
from rl_ext.models.intent import HELD_INTENT, Planner
from rl_ext.models.latent_actor import LatentActor


class LatentIntentPPO(LatentPPO):
    """Trains the planner of a `TokenActor` or a `VAEActor`, whose prior and decoder belong to the environment.

    One drawn intent is held for `hold_steps`, which are one transition. `gamma` is a step's, and `lam` a transition's.
    """

    _actor_class = LatentActor
    _acts_by_latent = False

    def __init__(self, actor: Any, critic: Any, storage: Any, *args: Any, hold_steps: int = 8, **kwargs: Any) -> None:
        planners = [part for name, part in actor.named_modules() if name == "prior.inputs.planner"]
        require(planners, "LatentIntentPPO trains a planner. Give the actor planner_dims.")
        require(not (actor.is_recurrent or critic.is_recurrent), "LatentIntentPPO needs models with no memory.")
        require(not kwargs.get("rnd_cfg"), "LatentIntentPPO has no intrinsic reward. Remove rnd_cfg.")
        steps = storage.num_transitions_per_env
        hold_steps = min(hold_steps, steps)
        require(hold_steps >= 1 and steps % hold_steps == 0, f"hold_steps must divide a rollout's {steps} steps.")
        storage.num_transitions_per_env = steps // hold_steps
        super().__init__(actor, critic, storage, *args, **kwargs)
        self.gamma **= hold_steps
        self.hold_steps = hold_steps
        self._planner: Planner = planners[0]
        self._age = 0  # Of the intent, in steps.
        self._outcome: dict[str, Any] = {}  # Of the transition so far.

    @torch.no_grad()
    def act(self, obs: TensorDict) -> Tensor:
        if self._age == 0:
            self._intent = super().act(obs)
        seen = {name: obs[name] for name in self.actor.obs_groups}
        return self.actor({**seen, HELD_INTENT: self._intent}, stochastic_output=True)

    @torch.no_grad()
    def process_env_step(self, obs: TensorDict, rewards: Tensor, dones: Tensor, extras: dict[str, Any]) -> Tensors:
        """Sum a transition's rewards, up to the end of its episode. The next episode waits at the mean intent."""
        ended = dones.flatten().bool()
        news = {"rewards": rewards.flatten(), "dones": ended}
        news |= {name: extras[name] for name in ("time_outs", "final_obs", "exhausted") if name in extras}
        if self._age > 0:
            news["rewards"] = news["rewards"] + self._outcome["rewards"]
            goes_on = ~self._outcome["dones"]
            news = {name: value.where(goes_on, self._outcome[name]) for name, value in news.items()}
        self._outcome = {name: value.clone() for name, value in news.items()}
        self._intent = self._intent * ~ended[:, None]
        self._age = (self._age + 1) % self.hold_steps
        if self._age == 0:
            super().process_env_step(obs, news["rewards"], news["dones"], news)
        return {"Training/mean_reward": rewards}

    def _sample(self, obs: TensorDict) -> tuple[Tensor, Tensors]:
        mu, logvar = self._planner.moments(obs)
        intent = mu + (logvar / 2).exp() * torch.randn_like(mu)
        return intent, {"actions": intent, "log_probs": gaussian_log_prob(intent, mu, logvar)}

    def _log_probs(self, batch: Batch) -> Tensor:
        return gaussian_log_prob(batch.fields["actions"], *self._planner.moments(batch.observations))

    def _latent_loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        mu, logvar = self._planner.moments(batch.observations)
        loss, metrics = self._gaussian_loss(batch, mu, logvar)
        if self.prior_kl_coef:
            metrics["prior_kl"] = mu.square().sum(-1).mean() / 2  # Between unit Gaussians about it and the labels.
            loss = loss + self.prior_kl_coef * metrics["prior_kl"]
        return loss, metrics
