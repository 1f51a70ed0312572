"""Discrete actors that obey the environment's action mask."""

from typing import Any

import torch
from rsl_rl.models import MLPModel
from rsl_rl.utils import unpad_trajectories
from tensordict import TensorDict
from torch import Tensor, nn

from rl_ext.errors import require
from rl_ext.models import TAKEN_ACTIONS
from rl_ext.models.categorical import CategoricalDistribution, mask_logits
from rl_ext.models.categorical_export import FeedForwardExport, RecurrentExport, StatefulExport


class CategoricalActor(MLPModel):
    """Takes `MLPModel`'s arguments. `action_mask` names an observation group [N, choices], non-zero where allowed."""

    distribution: CategoricalDistribution

    def __init__(
        self,
        obs: TensorDict,
        obs_groups: dict[str, list[str]],
        obs_set: str,
        output_dim: int,
        *,
        action_mask: str | None = None,
        distribution_cfg: dict | None = None,
        **options: Any,
    ) -> None:
        self.num_choices, self.action_mask = output_dim, action_mask
        distribution_cfg = dict(distribution_cfg or {"class_name": CategoricalDistribution})
        super().__init__(obs, obs_groups, obs_set, output_dim, distribution_cfg=distribution_cfg, **options)
        require(
            isinstance(self.distribution, CategoricalDistribution),
            f"{type(self).__name__} cannot use a {type(self.distribution).__name__}. Leave distribution_cfg out.",
        )
        if action_mask is not None:
            groups = list(map(str, obs.keys()))
            require(action_mask in groups, f"action_mask={action_mask!r} is not among the groups: {', '.join(groups)}.")
            shape = list(obs[action_mask].shape)
            require(shape[1:] == [output_dim], f"The mask {action_mask!r} must be [N, {output_dim}], got {shape}.")

    def forward(
        self, obs: TensorDict, masks: Tensor | None = None, hidden_state: Any = None, stochastic_output: bool = False
    ) -> Tensor:
        """Return a sampled or the likeliest action, as an int64 index [..., 1]. `masks` marks unpadded steps."""
        latent = self.get_latent(obs, masks, hidden_state)
        logits = self.mlp(_unpadded(latent, masks))
        if self.action_mask is not None:
            logits = mask_logits(logits, _unpadded(obs[self.action_mask], masks))
        if not stochastic_output:
            return self.distribution.deterministic_output(logits)
        self.distribution.update(logits)
        return self.distribution.sample()

    def as_jit(self) -> nn.Module:
        return FeedForwardExport(self)

    def as_onnx(self, verbose: bool = False) -> nn.Module:
        return FeedForwardExport(self)


class RecurrentCategoricalActor(CategoricalActor):
    """A GRU that also sees its own last action, and forgets both when an episode ends. `PPOVtrace` trains it.

    Its state [1, N, rnn_hidden_dim + choices] is the GRU's, then the one-hot last action. Zeros start an episode.
    """

    is_recurrent = True

    def __init__(self, *args: Any, rnn_hidden_dim: int = 256, **options: Any) -> None:
        self.rnn_hidden_dim = rnn_hidden_dim
        super().__init__(*args, **options)
        self.rnn = nn.GRU(self.obs_dim + self.num_choices, rnn_hidden_dim)
        self._state: Tensor | None = None

    def forward(
        self, obs: TensorDict, masks: Tensor | None = None, hidden_state: Any = None, stochastic_output: bool = False
    ) -> Tensor:
        actions = super().forward(obs, masks, hidden_state, stochastic_output)
        if masks is None:
            assert self._state is not None
            self._state = torch.cat([self._state[..., : self.rnn_hidden_dim], self._one_hot(actions)[None]], dim=-1)
        return actions

    def get_latent(self, obs: TensorDict, masks: Tensor | None = None, hidden_state: Any = None) -> Tensor:
        """Advance the live state by one step, or with `masks` replay padded episodes from `hidden_state`."""
        inputs, sizes = super().get_latent(obs), [self.rnn_hidden_dim, self.num_choices]
        if masks is not None:
            require(TAKEN_ACTIONS in obs, "RecurrentCategoricalActor learns only with class_name='rl_ext:PPOVtrace'.")
            memory, first_action = hidden_state.split(sizes, dim=-1)
            last_actions = torch.cat([first_action, self._one_hot(obs[TAKEN_ACTIONS][:-1])])
            return self.rnn(torch.cat([inputs, last_actions], dim=-1), memory.contiguous())[0]
        state = inputs.new_zeros(1, len(inputs), sum(sizes)) if self._state is None else self._state
        memory, last_action = state.split(sizes, dim=-1)
        memory = self.rnn(torch.cat([inputs[None], last_action], dim=-1), memory.contiguous())[1]
        self._state = torch.cat([memory, last_action], dim=-1)
        return memory[0]

    def reset(self, dones: Tensor | None = None, hidden_state: Any = None) -> None:
        """Clear the state where `dones` is set. Without `dones`, replace it by `hidden_state`."""
        if dones is None:
            self._state = hidden_state
        elif self._state is not None:
            self._state = self._state.masked_fill(dones.bool().view(1, -1, 1), 0.0)

    def get_hidden_state(self) -> Tensor | None:
        return self._state

    def detach_hidden_state(self, dones: Tensor | None = None) -> None:
        if self._state is not None:
            detached = self._state.detach()
            self._state = detached if dones is None else detached.where(dones.bool().view(1, -1, 1), self._state)

    def as_jit(self) -> nn.Module:
        return StatefulExport(RecurrentExport(self))

    def as_onnx(self, verbose: bool = False) -> nn.Module:
        return RecurrentExport(self)

    def _get_latent_dim(self) -> int:
        return self.rnn_hidden_dim

    def _one_hot(self, actions: Tensor) -> Tensor:
        return (actions == torch.arange(self.num_choices, device=actions.device)).float()


def _unpadded(tensor: Tensor, masks: Tensor | None) -> Any:
    return tensor if masks is None else unpad_trajectories(tensor, masks)
