"""PPO in a VAE's latent space."""

import math
from typing import Any

from tensordict import TensorDict
from torch import Tensor

from rl_ext import keys
from rl_ext.algorithms.buffer import Batch, Tensors
from rl_ext.algorithms.latent_ppo import LatentPPO
from rl_ext.errors import require
from rl_ext.functional.gaussians import gaussian_entropy, gaussian_kl, gaussian_log_prob
from rl_ext.models.vae_actor import VAEActor


class LatentVAEPPO(LatentPPO):
    """Trains the prior of a `VAEActor`. The drawn latent is stored as the action, so no update redraws its noise."""

    _actor_class = VAEActor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        require(
            self.actor.posterior is None, "LatentVAEPPO trains only the prior. Remove the actor's posterior_groups."
        )

    def _sample(self, obs: TensorDict) -> tuple[Tensor, Tensors]:
        latents = self.actor.sample(obs)
        logvar = self._tempered(latents[keys.LATENT_LOGVAR_KEY])
        log_probs = -0.5 * (latents[keys.VAE_NOISE_KEY].square() - 1).sum(-1) - gaussian_entropy(logvar)
        sample = latents[keys.VAE_LATENT_KEY]
        return self.actor.decode(obs, sample), {"actions": sample, "log_probs": log_probs}

    def _log_probs(self, batch: Batch) -> Tensor:
        mu, logvar = self.actor.prior.moments(batch.observations)
        return gaussian_log_prob(batch.fields["actions"], mu, self._tempered(logvar))

    def _latent_loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        mu, logvar = self.actor.prior.moments(batch.observations)
        logvar = self._tempered(logvar)
        loss, metrics = self._gaussian_loss(batch, mu, logvar)
        if self.prior_kl_coef:
            anchor_mu, anchor_logvar = self.actor.anchor.moments(batch.observations)
            metrics["prior_kl"] = gaussian_kl(mu, logvar, anchor_mu, self._tempered(anchor_logvar)).mean()
            loss = loss + self.prior_kl_coef * metrics["prior_kl"]
        return loss, metrics

    def _tempered(self, logvar: Tensor) -> Tensor:
        return logvar + 2 * math.log(self.actor.temperature)
