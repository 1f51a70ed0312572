"""A latent actor in the shapes that rsl_rl's runners export, with the decoder inside."""

import copy
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from rl_ext.models.parts import Inputs


class OnnxPolicy(nn.Module):
    """Maps the joined observation groups to actions. A recurrent one also maps `h_in` to `h_out`."""

    def __init__(self, actor: Any) -> None:
        super().__init__()
        # The distribution is left out: it may hold tensors of a graph, which cannot be copied.
        self.actor = copy.deepcopy(actor, {id(actor.distribution): None}).cpu().eval().requires_grad_(False)
        self.actor.reset()
        self.is_recurrent = actor.is_recurrent
        widths = {k: v for part in actor.modules() if isinstance(part, Inputs) for k, v in part.widths.items()}
        self._widths = {name: widths[name] for name in actor.obs_groups}
        self.input_size = sum(self._widths.values())
        self.state_size = actor.memory.state_size if self.is_recurrent else 0
        self.input_names = ["obs", "h_in"] if self.is_recurrent else ["obs"]
        self.output_names = ["actions", "h_out"] if self.is_recurrent else ["actions"]

    def forward(self, x: Tensor, h_in: Tensor | None = None) -> Any:
        obs = dict(zip(self._widths, x.split(list(self._widths.values()), -1), strict=True))
        if not self.is_recurrent:
            return self.actor(obs)
        latents, h_out = self.actor.advance(obs, None, h_in)
        return self.actor.decode(obs, latents[self.actor.latent_key]), h_out

    def get_dummy_inputs(self) -> tuple[Tensor, ...]:
        obs = torch.zeros(1, self.input_size)
        return (obs, torch.zeros(1, 1, self.state_size)) if self.is_recurrent else (obs,)


class _WithState(nn.Module):
    """Gives both kinds of policy one signature, as TorchScript needs."""

    def __init__(self, policy: OnnxPolicy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return self.policy(x, state) if self.policy.is_recurrent else (self.policy(x), state)


class JitPolicy(nn.Module):
    """A scriptable shell around the traced policy. A recurrent one keeps the state of one robot."""

    hidden_state: Tensor

    def __init__(self, policy: OnnxPolicy) -> None:
        super().__init__()
        self.register_buffer("hidden_state", torch.zeros(1, 1, policy.state_size))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", torch.jit.TracerWarning)  # Only fixed sizes become constants.
            self.traced = torch.jit.trace(_WithState(policy), (policy.get_dummy_inputs()[0], self.hidden_state))

    def forward(self, x: Tensor) -> Tensor:
        actions, state = self.traced(x, self.hidden_state)
        self.hidden_state = state.detach()
        return actions

    @torch.jit.export
    def reset(self) -> None:
        self.hidden_state = torch.zeros_like(self.hidden_state)
