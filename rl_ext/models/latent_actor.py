"""What the latent actors share: a decoder behind a latent, and rsl_rl's model interface."""

from collections.abc import Mapping
from typing import Any

import torch
from rsl_rl.models import MLPModel
from rsl_rl.modules.distribution import Distribution
from tensordict import TensorDict
from torch import Tensor, nn

from rl_ext.errors import UsageError, require
from rl_ext.models.handover import copy_parts
from rl_ext.models.latent_export import JitPolicy, OnnxPolicy
from rl_ext.models.parts import Decoder, Inputs, Obs

Latents = dict[str, Tensor]


class LatentActor(MLPModel):
    """An actor whose decoder sees only its own observation groups and a latent."""

    decoder: Decoder
    latent_key: str
    """The entry of `sample` that the decoder gets."""
    noise_size = 0
    """How many uniform numbers `control` takes."""
    temperature = 1.0
    """Scales the randomness of sampling. 0 takes the likeliest latent."""
    top_p = 1.0
    """The mass of the nucleus that tokens are drawn from."""

    def __init__(self, obs_groups: dict[str, list[str]], obs_set: str) -> None:
        nn.Module.__init__(self)  # MLPModel's own would build a network that is not used.
        require(obs_set in obs_groups, f"obs_groups has no {obs_set!r} set. It has: {', '.join(obs_groups)}.")
        self.obs_groups = list(obs_groups[obs_set])

    def control(self, obs: Obs, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return actions and the latent, from `noise` [N, noise_size] in [0, 1). Keeps no state, and can be traced."""
        require(not self.is_recurrent, "A recurrent actor has no stateless control(). Use as_onnx() or as_jit().")
        latent = self._latents(obs, noise)[self.latent_key]
        return self.decode(obs, latent), latent

    def sample(self, obs: Obs) -> TensorDict:
        """Draw a latent, and return it with its distribution under the names in `rl_ext.keys`."""
        like = obs[self.obs_groups[0]]
        latents = self._latents(obs, torch.rand(len(like), self.noise_size, device=like.device))
        if isinstance(self.distribution, LatentSpread):
            self.distribution.spread.copy_(self.embed(latents[self.latent_key]).detach().std(0, correction=0))
        return TensorDict(latents, batch_size=[len(like)])

    def embed(self, latent: Tensor) -> Tensor:
        """Return the floats that stand for a latent."""
        return latent

    def decode(self, obs: Obs, latent: Tensor) -> Tensor:
        """Return the environment's actions."""
        return self.decoder(obs, self.embed(latent))

    def forward(
        self, obs: Obs, masks: Tensor | None = None, hidden_state: Any = None, stochastic_output: bool = False
    ) -> Tensor:
        """Return the environment's actions, from the likeliest latent or a drawn one."""
        latents = self.sample(obs) if stochastic_output else self._latents(obs, None)
        return self.decode(obs, latents[self.latent_key])

    def start_from(self, state_dict: Mapping[str, Tensor]) -> None:
        """Take the parts that an earlier stage's actor shares with this one, and freeze their normalisers."""
        copy_parts(self, state_dict)

    def update_normalization(self, obs: Obs) -> None:
        for part in self.children():
            inputs = getattr(part, "inputs", None)
            if isinstance(inputs, Inputs) and any(p.requires_grad for p in part.parameters()):
                inputs.update(obs)

    def as_jit(self) -> nn.Module:
        """Return the deterministic policy on the joined observation groups, for TorchScript."""
        return JitPolicy(OnnxPolicy(self))

    def as_onnx(self, verbose: bool = False) -> nn.Module:
        """Return the deterministic policy on the joined observation groups, for ONNX."""
        return OnnxPolicy(self)

    def _latents(self, obs: Obs, noise: Tensor | None) -> Latents:
        """Choose a latent: the likeliest without `noise`."""
        raise NotImplementedError

    def _decoder_inputs(self, obs: Obs, groups: list[str] | None, normalize: bool) -> Inputs:
        inputs = Inputs(obs, self.obs_groups[:1] if groups is None else groups, normalize)
        require(
            set(inputs.widths) <= set(self.obs_groups),
            f"decoder_groups={groups} must be among the actor's groups: {', '.join(self.obs_groups)}.",
        )
        return inputs


class LatentSpread(Distribution):
    """Fills the place of an action distribution, which rsl_rl logs, in an actor that explores in its latent."""

    spread: Tensor

    def __init__(self, size: int, algorithm: str) -> None:
        super().__init__(size)
        self._algorithm = algorithm
        self.register_buffer("spread", torch.zeros(size), persistent=False)

    @property
    def std(self) -> Tensor:
        """The deviation of the latest latents over the environments."""
        return self.spread

    def log_prob(self, outputs: Tensor) -> Tensor:
        raise UsageError(f"This actor explores in its latent. Set the algorithm's class_name to {self._algorithm!r}.")
