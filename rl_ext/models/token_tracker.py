"""A tracker whose goal passes through a few discrete tokens."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from rsl_rl.utils import resolve_callable, unpad_trajectories
from torch import Tensor

from rl_ext.errors import require
from rl_ext.keys import LATENT_KEY
from rl_ext.models.guide import Guide
from rl_ext.models.latent_actor import LatentActor, Latents
from rl_ext.models.parts import Decoder, Encoder, Inputs, Obs
from rl_ext.models.quantizer import Quantizer


class TokenTracker(LatentActor):
    """An encoder, a quantiser and a decoder. To PPO it is a Gaussian actor with a bottleneck inside its mean."""

    latent_key = LATENT_KEY

    def __init__(
        self,
        obs: Obs,
        obs_groups: dict[str, list[str]],
        obs_set: str,
        output_dim: int,
        *,
        hidden_dims: Sequence[int] = (384, 256),
        decoder_dims: Sequence[int] = (512, 256),
        decoder_groups: list[str] | None = None,
        num_tokens: int = 4,
        levels: int = 5,
        scalars_per_token: int = 3,
        activation: str = "elu",
        obs_normalization: bool = True,
        distribution_cfg: dict[str, Any] | None = None,
        guide: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(obs_groups, obs_set)
        self.quantizer = Quantizer(num_tokens, levels, scalars_per_token)
        state = self._decoder_inputs(obs, decoder_groups, obs_normalization)
        # A guide needs it first. Else it comes second, on which a seed's weights depend.
        decoder = cache(lambda: Decoder(state, self.quantizer.size, output_dim, decoder_dims, activation))
        groups = self.obs_groups
        inputs = Guide(obs, groups, decoder(), **guide) if guide else Inputs(obs, groups, obs_normalization)
        self.encoder = Encoder(inputs, self.quantizer.size, hidden_dims, activation)
        with torch.no_grad():  # Wide enough to reach several levels. With one, the decoder has nothing to learn from.
            self.encoder.last_layer.weight.mul_(3)
        self.decoder = decoder()  # Stored optimizers count on this order of the parts.

        cfg = dict(distribution_cfg or {"class_name": "GaussianDistribution", "init_std": 0.2})
        distribution = resolve_callable(cfg.pop("class_name"))(output_dim, **cfg)
        require(distribution.input_dim == output_dim, "A TokenTracker gives only a mean. Use GaussianDistribution.")
        with torch.no_grad():  # rsl_rl 5 logs the deviation even if nothing was ever sampled.
            distribution.update(torch.zeros(1, output_dim))
        self.distribution = distribution

    def forward(
        self, obs: Obs, masks: Tensor | None = None, hidden_state: Any = None, stochastic_output: bool = False
    ) -> Tensor:
        """Return the environment's actions, with a gradient that reaches the encoder."""
        if masks is not None:  # Padded episodes, for a recurrent critic's sake.
            obs = {name: unpad_trajectories(obs[name], masks) for name in self.obs_groups}
        mean = self.decoder(obs, self.quantizer(self.encoder(obs)))
        if not stochastic_output:
            return mean
        assert self.distribution is not None
        self.distribution.update(mean)
        return self.distribution.sample()

    def embed(self, latent: Tensor) -> Tensor:
        return self.quantizer.codes(latent)

    def _latents(self, obs: Obs, noise: Tensor | None) -> Latents:
        return {LATENT_KEY: self.quantizer.tokens(self.encoder(obs))}
