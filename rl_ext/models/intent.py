"""A few numbers that say where a motion is going, by which a task steers a frozen prior."""

from collections.abc import Sequence

import torch
from rsl_rl.modules import EmpiricalNormalization
from torch import Tensor, nn

from rl_ext.errors import require
from rl_ext.models.parts import Encoder, Inputs, Obs

INTENT = "intent"
"""The observation group that labels a prior's steps in distillation."""
HELD_INTENT = "held_intent"
"""The entry of the observations that overrides a planner."""

_UNTOLD_SHARE = 0.25  # Of the labelled steps. From these the prior learns to go on with no intent.
_SPAN = (0.005, 0.995)  # Quantiles of the labels. Asked for more, such as a height above standing, a prior falls.
_FIRST_LOGVAR = -0.5


class Planner(Encoder):
    """Chooses an intent, in deviations from the labels' mean. It starts at 0."""

    _emphasis: Tensor

    def __init__(
        self, obs: Obs, groups: Sequence[str], intent_size: int, hidden_dims: Sequence[int], activation: str
    ) -> None:
        super().__init__(Inputs(obs, groups, normalize=True), intent_size, hidden_dims, activation)
        self.logvar = nn.Parameter(torch.full((intent_size,), _FIRST_LOGVAR))
        # Each group weighs the same, or the goal's few numbers would drown among the state's.
        widths = torch.tensor(list(self.inputs.widths.values()))
        self.register_buffer("_emphasis", (widths.min() / widths).sqrt().repeat_interleave(widths), persistent=False)
        with torch.no_grad():
            nn.init.normal_(next(self.mlp.parameters()), std=1 / self._emphasis.norm().item())
            for parameter in self.last_layer.parameters():
                parameter.zero_()

    def forward(self, obs: Obs) -> Tensor:
        return self.mlp(self._emphasis * self.inputs(obs)).float()

    def moments(self, obs: Obs) -> tuple[Tensor, Tensor]:
        """Return the mean and the log-variance with which `LatentIntentPPO` explores."""
        mu = self(obs)
        return mu, self.logvar.expand_as(mu)


class IntentInputs(Inputs):
    """A prior's inputs, then an intent and whether there is one. That comes from a planner, a label, or nowhere."""

    span: Tensor

    def __init__(self, obs: Obs, groups: Sequence[str], normalize: bool, intent_size: int) -> None:
        super().__init__(obs, groups, normalize)
        fits = INTENT not in obs or obs[INTENT].shape[1:] == (intent_size,)
        require(fits, f"The observation group {INTENT!r} must be as wide as intent_size={intent_size}.")
        self.size += intent_size + 1
        self.intent_size = intent_size
        self.intent_normalizer = EmpiricalNormalization(intent_size)
        self.register_buffer("span", torch.zeros(2, intent_size))  # A planner's bounds, in the labels' units.
        self.planner: Planner | None = None

    def forward(self, obs: Obs) -> Tensor:
        state = super().forward(obs)
        is_told = torch.ones_like(state[:, :1])
        if self.planner is not None:
            asked = obs[HELD_INTENT] if HELD_INTENT in obs else self.planner(obs)
            intent = asked.clamp(self.intent_normalizer(self.span[:1]), self.intent_normalizer(self.span[1:]))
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
            labels = obs[INTENT]
            self.intent_normalizer.update(labels)
            share = len(labels) / self.intent_normalizer.get_buffer("count").clamp(min=len(labels))
            self.span.lerp_(labels.quantile(labels.new_tensor(_SPAN), dim=0), share)


def prior_inputs(obs: Obs, groups: Sequence[str], normalize: bool, intent_size: int, is_planned: bool) -> Inputs:
    """Return a prior's inputs. With an intent it reads the first group only, and leaves the others to a planner."""
    require(intent_size >= 0, f"intent_size must not be negative, got {intent_size}.")
    require(intent_size or not is_planned, "planner_dims needs a prior that learned with an intent_size.")
    if not intent_size:
        return Inputs(obs, groups, normalize)
    require(is_planned or len(groups) == 1, f"A prior with an intent needs planner_dims to read {list(groups[1:])}.")
    return IntentInputs(obs, groups[:1], normalize, intent_size)
