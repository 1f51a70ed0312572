"""A few numbers that say where a motion is going, by which a task steers a frozen prior."""

from collections.abc import Sequence

import torch
from rsl_rl.modules import EmpiricalNormalization
from torch import Tensor, nn

from rl_ext.errors import require
from rl_ext.models.parts import Encoder, Inputs, Obs

INTENT = "intent"
"""The observation group that labels a prior's steps in distillation."""

_UNTOLD_SHARE = 0.25  # Of the labelled steps. From these the prior learns to go on with no intent.
_REACH = 4.0  # Deviations of the labels, beyond which a planner cannot ask.


class IntentInputs(Inputs):
    """A prior's inputs, then an intent and whether there is one. That comes from a planner, a label, or nowhere."""

    def __init__(self, obs: Obs, groups: Sequence[str], normalize: bool, intent_size: int) -> None:
        super().__init__(obs, groups, normalize)
        fits = INTENT not in obs or obs[INTENT].shape[1:] == (intent_size,)
        require(fits, f"The observation group {INTENT!r} must be as wide as intent_size={intent_size}.")
        self.size += intent_size + 1
        self.intent_size = intent_size
        self.intent_normalizer = EmpiricalNormalization(intent_size)
        self.planner: Encoder | None = None

    def forward(self, obs: Obs) -> Tensor:
        state = super().forward(obs)
        is_told = torch.ones_like(state[:, :1])
        if self.planner is not None:
            intent = _REACH * (self.planner(obs) / _REACH).tanh()
        elif INTENT in obs:
            is_told = is_told.bernoulli(1 - _UNTOLD_SHARE)
            intent = is_told * self.intent_normalizer(obs[INTENT])
        else:
            return nn.functional.pad(state, (0, self.intent_size + 1))
        return torch.cat([state, intent, is_told], 1)

    def update(self, obs: Obs) -> None:
        super().update(obs)
        if self.planner is not None:
            self.planner.inputs.update(obs)
        elif INTENT in obs and not self.frozen:
            self.intent_normalizer.update(obs[INTENT])


def prior_inputs(obs: Obs, groups: Sequence[str], normalize: bool, intent_size: int, is_planned: bool) -> Inputs:
    """Return a prior's inputs. With an intent it reads the first group only, and leaves the others to a planner."""
    require(intent_size >= 0, f"intent_size must not be negative, got {intent_size}.")
    require(intent_size or not is_planned, "planner_dims needs a prior that learned with an intent_size.")
    if not intent_size:
        return Inputs(obs, groups, normalize)
    require(is_planned or len(groups) == 1, f"A prior with an intent needs planner_dims to read {list(groups[1:])}.")
    return IntentInputs(obs, groups[:1], normalize, intent_size)


def add_planner(inputs: Inputs, obs: Obs, groups: Sequence[str], hidden_dims: Sequence[int], activation: str) -> None:
    """Let a new network choose the intent. It starts at the labels' mean, and with no weight on the first group."""
    assert isinstance(inputs, IntentInputs)
    inputs.planner = Encoder(Inputs(obs, groups, normalize=True), inputs.intent_size, hidden_dims, activation)
    first, last = inputs.planner.mlp[0], inputs.planner.last_layer
    state_size = inputs.widths[groups[0]]
    with torch.no_grad():
        for parameter in last.parameters():
            parameter.zero_()
        if first.in_features > state_size:  # The goal is a few numbers, which would drown among the state's.
            first.weight[:, :state_size] = 0
            first.weight[:, state_size:].normal_(0, (first.in_features - state_size) ** -0.5)
