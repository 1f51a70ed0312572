"""The discrete actors as TorchScript and ONNX modules, with the inputs and outputs of rsl_rl's own exports.

`obs` is the actor's observation groups joined, followed by the action mask as floats if the actor has one.
"""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from rl_ext.models.categorical import mask_logits


class _Export(nn.Module):
    def __init__(self, actor: Any) -> None:
        super().__init__()
        self.obs_normalizer, self.mlp = deepcopy(actor.obs_normalizer), deepcopy(actor.mlp)
        self.obs_dim, self.num_choices = actor.obs_dim, actor.num_choices
        self.masked = actor.action_mask is not None
        self.input_size = self.obs_dim + self.num_choices * self.masked

    def encode(self, obs: Tensor) -> Tensor:
        return self.obs_normalizer(obs[:, : self.obs_dim])

    def choose(self, latent: Tensor, obs: Tensor) -> Tensor:
        logits = self.mlp(latent)
        if self.masked:
            logits = mask_logits(logits, obs[:, self.obs_dim :])
        return logits.argmax(-1, keepdim=True)


class FeedForwardExport(_Export):
    """obs -> actions."""

    def __init__(self, actor: Any) -> None:
        super().__init__(actor)
        self.is_recurrent, self.input_names, self.output_names = False, ["obs"], ["actions"]

    def forward(self, obs: Tensor) -> Tensor:
        return self.choose(self.encode(obs), obs)

    @torch.jit.export
    def reset(self) -> None:
        """There is no state to clear, but hosts call this on every policy."""

    def get_dummy_inputs(self) -> tuple[Tensor, ...]:
        return (torch.ones(1, self.input_size),)


class RecurrentExport(_Export):
    """(obs, h_in) -> (actions, h_out). The state holds the last action too."""

    def __init__(self, actor: Any) -> None:
        super().__init__(actor)
        self.is_recurrent, self.input_names, self.output_names = True, ["obs", "h_in"], ["actions", "h_out"]
        self.rnn, self.memory_size = deepcopy(actor.rnn), actor.rnn_hidden_dim
        self.hidden_size = self.memory_size + self.num_choices

    def forward(self, obs: Tensor, h_in: Tensor) -> tuple[Tensor, Tensor]:
        inputs = torch.cat([self.encode(obs).unsqueeze(0), h_in[:, :, self.memory_size :]], dim=-1)
        memory = self.rnn(inputs, h_in[:, :, : self.memory_size].contiguous())[1]
        actions = self.choose(memory[0], obs)
        one_hot = (actions == torch.arange(self.num_choices, device=obs.device)).to(memory.dtype)
        return actions, torch.cat([memory, one_hot.unsqueeze(0)], dim=-1)

    def get_dummy_inputs(self) -> tuple[Tensor, ...]:
        return torch.ones(1, self.input_size), torch.zeros(1, 1, self.hidden_size)


class StatefulExport(nn.Module):
    """obs -> actions for one environment, with the state kept inside until `reset`."""

    hidden_state: Tensor

    def __init__(self, step: RecurrentExport) -> None:
        super().__init__()
        self.step = step
        self.register_buffer("hidden_state", torch.zeros(1, 1, step.hidden_size))

    def forward(self, obs: Tensor) -> Tensor:
        actions, state = self.step(obs, self.hidden_state)
        self.hidden_state.copy_(state.detach())
        return actions

    @torch.jit.export
    def reset(self) -> None:
        self.hidden_state.zero_()
