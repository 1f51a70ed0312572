"""A conditional VAE as an actor."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rl_ext import keys
from rl_ext.errors import require
from rl_ext.functional.gaussians import normal_from_uniform
from rl_ext.models.adapters import add_adapters
from rl_ext.models.guide import Guide
from rl_ext.models.intent import Planner, prior_inputs
from rl_ext.models.latent_actor import LatentActor, Latents, LatentSpread
from rl_ext.models.parts import Decoder, Encoder, Inputs, Obs

_LOGVAR_LIMIT = 8.0
_FIRST_POSTERIOR_LOGVAR = -4.0  # Little noise at first, so that the decoder learns to use the latent.


class GaussianEncoder(Encoder):
    """Gives a mean and a softly bounded log-variance, each [N, Z]."""

    def moments(self, obs: Obs) -> tuple[Tensor, Tensor]:
        mu, logvar = self(obs).chunk(2, -1)
        return mu, _LOGVAR_LIMIT * (logvar / _LOGVAR_LIMIT).tanh()


class VAEActor(LatentActor):
    """A learned prior and a decoder. With `posterior_groups` it has a posterior; without, the decoder is frozen."""

    latent_key = keys.VAE_LATENT_KEY

    def __init__(
        self,
        obs: Obs,
        obs_groups: dict[str, list[str]],
        obs_set: str,
        output_dim: int,
        *,
        hidden_dims: Sequence[int] = (256, 256),
        posterior_dims: Sequence[int] = (384, 256),
        posterior_groups: list[str] | None = None,
        use_posterior: bool = False,
        decoder_dims: Sequence[int] = (512, 256),
        decoder_groups: list[str] | None = None,
        latent_dim: int = 16,
        temperature: float = 1.0,
        keep_anchor: bool = False,
        adapter_rank: int = 0,
        activation: str = "elu",
        obs_normalization: bool = True,
        intent_size: int = 0,
        planner_dims: Sequence[int] = (),
        guide: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(obs_groups, obs_set)
        require(latent_dim >= 1 and temperature >= 0, "Need latent_dim >= 1 and temperature >= 0.")
        require(posterior_groups or not use_posterior, "use_posterior=True needs posterior_groups.")
        self.latent_dim, self.temperature, self.use_posterior = latent_dim, temperature, use_posterior
        self.noise_size = latent_dim + latent_dim % 2
        inputs = prior_inputs(obs, self.obs_groups, obs_normalization, intent_size, bool(planner_dims))
        self.prior = GaussianEncoder(inputs, 2 * latent_dim, hidden_dims, activation)
        self.prior.requires_grad_(not planner_dims)
        add_adapters(self.prior, adapter_rank)
        if planner_dims:
            inputs.planner = Planner(obs, self.obs_groups, intent_size, planner_dims, activation)
        self.anchor = copy.deepcopy(self.prior).requires_grad_(False) if keep_anchor else None
        state = self._decoder_inputs(obs, decoder_groups, obs_normalization)
        decoder = Decoder(state, latent_dim, output_dim, decoder_dims, activation)
        self.posterior: GaussianEncoder | None = None
        if groups := posterior_groups:
            seen = Guide(obs, groups, decoder, **guide) if guide else Inputs(obs, groups, obs_normalization)
            self.posterior = GaussianEncoder(seen, 2 * latent_dim, posterior_dims, activation)
            with torch.no_grad():
                self.posterior.last_layer.bias[latent_dim:] = _FIRST_POSTERIOR_LOGVAR
        self.decoder = decoder.requires_grad_(bool(posterior_groups))  # Stored optimizers count on this order.
        if posterior_groups and use_posterior:
            self.obs_groups = list(dict.fromkeys([*self.obs_groups, *posterior_groups]))
        self.distribution = LatentSpread(latent_dim, "rl_ext:LatentVAEPPO")

    def infer(self, obs: Obs, normal: Tensor | None, posterior: bool, temperature: float = 1.0) -> Latents:
        """Return the sample at `normal` [N, Z], or the mean without it, and the distributions behind it."""
        mu, logvar = self.prior.moments(obs)
        latents = {keys.LATENT_MU_KEY: mu, keys.LATENT_LOGVAR_KEY: logvar}
        if posterior:
            assert self.posterior is not None
            # Not an offset on the prior's mean, whose small KL gradient would drown in that of the actions.
            mu, logvar = self.posterior.moments(obs)
            latents |= {keys.PRIVILEGED_LATENT_MU_KEY: mu, keys.PRIVILEGED_LATENT_LOGVAR_KEY: logvar}
        sample = mu
        if normal is not None:
            latents[keys.VAE_NOISE_KEY] = normal
            sample = mu + temperature * (logvar / 2).exp() * normal
        if posterior:
            latents[keys.PRIVILEGED_LATENT_KEY] = sample
        return {**latents, keys.VAE_LATENT_KEY: sample}

    def _latents(self, obs: Obs, noise: Tensor | None) -> Latents:
        normal = None if noise is None else normal_from_uniform(noise)[:, : self.latent_dim]
        return self.infer(obs, normal, self.use_posterior, self.temperature)
