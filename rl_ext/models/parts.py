"""What the latent actors are made of. A part holds its own normaliser, so it can move between stages alone."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from rsl_rl.modules import EmpiricalNormalization
from rsl_rl.utils import resolve_nn_activation
from tensordict import TensorDict
from torch import Tensor, nn

from rl_ext.errors import require

Obs = Mapping[str, Tensor] | TensorDict

_RIDGE = 1e-2  # On normalised inputs.


class Inputs(nn.Module):
    """Joins and normalises observation groups. Their names are not saved, so a later stage may rename them."""

    frozen: Tensor

    def __init__(self, obs: Obs, groups: Sequence[str], normalize: bool) -> None:
        super().__init__()
        names = list(map(str, obs.keys()))
        require(groups and not isinstance(groups, str), f"Give a list of observation groups, got {groups!r}.")
        for name in groups:
            require(name in names, f"There is no observation group {name!r}. Choose from: {', '.join(names)}.")
            require(obs[name].ndim == 2, f"The group {name!r} must be [N, features], got {tuple(obs[name].shape)}.")
        self.widths = {name: obs[name].shape[1] for name in groups}
        self.size = sum(self.widths.values())
        self.normalizer = EmpiricalNormalization(self.size)
        self.register_buffer("frozen", torch.tensor(int(not normalize)))

    def raw(self, obs: Obs) -> Tensor:
        parts = [obs[name] for name in self.widths]
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]

    def forward(self, obs: Obs) -> Tensor:
        return self.normalizer(self.raw(obs))

    def update(self, obs: Obs) -> None:
        if not self.frozen:
            self.normalizer.update(self.raw(obs))


class Encoder(nn.Module):
    """An MLP on normalised observation groups, or on what a `Guide` makes of them."""

    def __init__(self, inputs: Any, output_dim: int, hidden_dims: Sequence[int], activation: str) -> None:
        super().__init__()
        self.inputs = inputs
        self.mlp = make_mlp(inputs.size, output_dim, hidden_dims, activation)

    @property
    def last_layer(self) -> Any:
        return self.mlp[-1]

    def forward(self, obs: Obs) -> Tensor:
        return self.mlp(self.inputs(obs)).float()


class Decoder(nn.Module):
    """From the state and a latent to actions.

    Joint targets span a wide range but lie near a linear function of the state. `calibrate` fixes that function,
    which leaves the network a remainder of unit scale.
    """

    base_weight: Tensor
    base_bias: Tensor
    scale: Tensor
    calibrated: Tensor

    def __init__(
        self, inputs: Inputs, latent_dim: int, output_dim: int, hidden_dims: Sequence[int], activation: str
    ) -> None:
        super().__init__()
        self.inputs, self.latent_dim = inputs, latent_dim
        self.mlp = make_mlp(inputs.size + latent_dim, output_dim, hidden_dims, activation)
        self.skip = nn.Linear(inputs.size + latent_dim, output_dim, bias=False)
        with torch.no_grad():
            self.skip.weight[:, : inputs.size] = 0
        self.register_buffer("base_weight", torch.zeros(inputs.size, output_dim))
        self.register_buffer("base_bias", torch.zeros(output_dim))
        self.register_buffer("scale", torch.ones(output_dim))
        self.register_buffer("calibrated", torch.tensor(0))

    def forward(self, obs: Obs, latent: Tensor) -> Tensor:
        state = self.inputs.raw(obs)
        features = torch.cat([self.inputs.normalizer(state), latent], -1)
        remainder = self.mlp(features).float() + self.skip(features).float()
        with torch.autocast("cuda" if state.is_cuda else "cpu", enabled=False):  # bfloat16 is too coarse here.
            return state @ self.base_weight + self.base_bias + self.scale * remainder

    def unprompted(self, obs: Obs) -> Tensor:
        """Return the actions at a latent of zero."""
        return self(obs, torch.zeros_like(self.inputs.raw(obs)[:, :1]).expand(-1, self.latent_dim))

    @torch.no_grad()
    def calibrate(self, obs: Obs, actions: Tensor) -> None:
        """Fit the linear function by ridge regression, on the raw state so that the normaliser cannot move it."""
        state, actions = self.inputs.raw(obs).cpu().double(), actions.cpu().double()
        spread = state.std(0, correction=0) + 1e-2
        x, y = (state - state.mean(0)) / spread, actions - actions.mean(0)
        weight = torch.linalg.solve(x.T @ x + _RIDGE * len(x) * torch.eye(x.shape[1], device="cpu"), x.T @ y)
        self.base_weight.copy_(weight / spread[:, None])
        self.base_bias.copy_(actions.mean(0) - (state.mean(0) / spread) @ weight)
        # The floor leaves room to learn where a small first sample happens to fit well.
        self.scale.copy_((y - x @ weight).std(0, correction=0).maximum(0.1 * y.std(0, correction=0)).clamp(min=1e-2))
        self.calibrated.fill_(1)


def make_mlp(input_dim: int, output_dim: int, hidden_dims: Sequence[int], activation: str) -> nn.Sequential:
    """Build a plain MLP. rsl_rl's cannot be traced once its layers have adapters."""
    require(hidden_dims and min(hidden_dims) >= 1, f"A network needs hidden sizes above 0, got {hidden_dims}.")
    layers: list[nn.Module] = []
    for size_in, size_out in pairwise([input_dim, *hidden_dims, output_dim]):
        layers += [nn.Linear(size_in, size_out), resolve_nn_activation(activation)]
    return nn.Sequential(*layers[:-1])
