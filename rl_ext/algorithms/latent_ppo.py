"""What PPO needs when a latent is the action and a frozen decoder belongs to the environment."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from rl_ext.algorithms import estimators, losses
from rl_ext.algorithms.buffer import Batch, Tensors
from rl_ext.algorithms.ppo_vtrace import PPOVtrace
from rl_ext.algorithms.settings import AS_IN_PPO
from rl_ext.errors import require
from rl_ext.functional.gaussians import gaussian_entropy, gaussian_log_prob
from rl_ext.functional.token_loss import MAX_LOG_RATIO
from rl_ext.models.latent_actor import LatentActor
from rl_ext.shipped import resolve


class LatentPPO(PPOVtrace):
    """Adds a start from an earlier stage, a warm-up of the critic, and a pull towards the prior."""

    actor: Any
    _actor_class: type[LatentActor]
    _acts_by_latent = True
    _statistics: tuple[str, ...] = ()  # What `_latent_loss` reports beyond PPO's own.

    def __init__(
        self,
        actor: Any,
        *args: Any,
        critic_warmup: int = 0,
        prior_kl_coef: float = 0.0,
        init_checkpoint: str | None = None,
        **kwargs: Any,
    ) -> None:
        name, needed = type(self).__name__, self._actor_class.__name__
        require(isinstance(actor, self._actor_class), f"{name} needs the actor 'rl_ext:{needed}'.")
        explores = actor.temperature > 0 or not self._acts_by_latent
        require(explores, f"{name} cannot explore at temperature 0. Raise the actor's temperature.")
        require(not kwargs.get("symmetry_cfg"), "A latent has no mirror image. Remove symmetry_cfg.")
        require(not kwargs.get("kl_penalty"), f"{name} has its own policy loss. Remove kl_penalty.")
        require(min(critic_warmup, prior_kl_coef) >= 0, "critic_warmup and prior_kl_coef must not be negative.")
        needs_anchor = prior_kl_coef and self._acts_by_latent
        require(
            actor.anchor or not needs_anchor, "prior_kl_coef needs the frozen prior. Give the actor keep_anchor=True."
        )
        # What replay switches on is measured on plain actors only, and a latent policy collapses at a large KL.
        kwargs |= {name: value for name, value in AS_IN_PPO.items() if kwargs.get(name) is None}
        super().__init__(actor, *args, **kwargs)
        require(self.settings.use_critic or not critic_warmup, "critic_warmup needs use_critic=True.")
        self.critic_warmup, self.prior_kl_coef = critic_warmup, prior_kl_coef
        self.updates = 0
        if init_checkpoint is not None:
            self.start_from(read_actor(init_checkpoint))

    def start_from(self, actor_state_dict: Mapping[str, Tensor]) -> None:
        """Take the decoder, and the prior if there is one, from an earlier stage's actor."""
        self.actor.start_from(actor_state_dict)
        self.storage.clear()

    def update(self) -> Any:
        if self.updates == 0 and not (self.actor.decoder.inputs.normalizer.count or self.actor.decoder.calibrated):
            warnings.warn("The frozen decoder was never trained. Set the algorithm's init_checkpoint.", stacklevel=2)
        gradient_fn = self.learner.gradient_fn
        if self.updates < self.critic_warmup:  # A graph captured now would leave the actor out for good.
            self.learner.gradient_fn = self.learner.compute_gradients
        try:
            result = super().update()
        finally:
            self.learner.gradient_fn = gradient_fn
        self.updates += 1
        return result

    def save(self) -> dict:
        return {**super().save(), "updates": self.updates}

    def load(self, loaded_dict: dict, load_cfg: dict | None, strict: bool) -> bool:
        if load_cfg is None or load_cfg.get("critic"):  # A trained critic needs no second warm-up.
            self.updates = loaded_dict.get("updates", 0)
        return super().load(loaded_dict, load_cfg, strict)

    def _distribution_params(self) -> Tensors:
        return {}

    def _policy_loss(self, batch: Batch, size: int) -> tuple[Tensor, Tensors]:
        if self.updates >= self.critic_warmup:
            return self._latent_loss(batch)
        zero = batch.fields["advantages"].new_zeros(())
        names = ("surrogate", "entropy", "Policy/kl", "Policy/clip_fraction", *self._statistics)
        return zero, dict.fromkeys((*names, *(["prior_kl"] if self.prior_kl_coef else [])), zero)

    def _latent_loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        raise NotImplementedError

    def _gaussian_loss(self, batch: Batch, mu: Tensor, logvar: Tensor) -> tuple[Tensor, Tensors]:
        """Return PPO's loss on stored draws of a Gaussian, and its metrics."""
        log_ratios = gaussian_log_prob(batch.fields["actions"], mu, logvar) - batch.fields["old_log_probs"]
        log_ratios = log_ratios.clamp(max=MAX_LOG_RATIO)
        surrogate, clip_fraction = losses.clipped_surrogate(log_ratios, batch.fields["advantages"], self._clip)
        metrics = {
            "surrogate": surrogate,
            "entropy": -gaussian_entropy(logvar).mean(),
            "Policy/kl": estimators.sampled_kl(log_ratios.detach()),
            "Policy/clip_fraction": clip_fraction,
        }
        return surrogate + self.learner.entropy_coef * metrics["entropy"], metrics


def read_actor(path: str) -> Mapping[str, Tensor]:
    """Return the actor's weights from an rsl_rl checkpoint."""
    return read_checkpoint(path)["actor_state_dict"]


def read_checkpoint(path: str) -> Mapping[str, Any]:
    """`path` is a file or "pretrained:NAME"."""
    file = resolve(str(path))
    require(file.is_file(), f"There is no checkpoint file at {path}.")
    checkpoint = torch.load(file, map_location="cpu", weights_only=True)
    require(
        "actor_state_dict" in checkpoint, f"{path} holds no actor_state_dict. Give a checkpoint of an rsl_rl runner."
    )
    return checkpoint
