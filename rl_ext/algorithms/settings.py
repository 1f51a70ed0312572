"""What `PPOVtrace` adds to PPO's arguments."""

import math
from dataclasses import dataclass, replace
from typing import Literal, get_args

from rl_ext.errors import require

Estimator = Literal["vtrace", "monte_carlo", "group"]

DEFAULT_REPLAY_ROLLOUTS = 2
DEFAULT_REFRESH_TARGETS = False


@dataclass(kw_only=True)
class Settings:
    """The settings, their defaults and their limits. The hosts' config classes take their fields from here."""

    rho_bar: float = 1.0
    """Cap on the importance weight of a TD error. Lower values pull the critic towards the older policy."""
    c_bar: float = 1.0
    """Cap on the importance weight in the trace. Lower values shorten the trace on stale data."""
    replay_rollouts: int | None = None
    """How many of the latest rollouts each update learns from. None takes the estimator's default."""
    refresh_targets: bool | None = None
    """Redo targets and advantages before each epoch. None takes the estimator's default."""
    weight_cap: float = 2.0
    """Cap on a stale sample's importance weight in the policy loss."""
    vtrace_correction: bool = True
    """False computes plain GAE on stale data too, to measure what V-trace adds."""
    estimator: Estimator = "vtrace"
    """Where advantages come from."""
    use_critic: bool = True
    """False never runs or trains the critic. For the monte_carlo and group estimators."""
    normalize_returns: bool = False
    """Train the critic on returns standardised by their running mean and deviation."""
    group_size: int = 8
    """Environments that start each rollout from one state, under the group estimator."""
    diversity_power: float = 0.0
    """0 weighs a group's peers equally. Above 0, unlike peers count more, which biases the gradient."""
    diversity_obs: str | None = None
    """The observation group whose mean over time tells peers apart. None takes the actions."""


def resolve(settings: Settings) -> Settings:
    """Fill in the defaults that depend on the estimator, and refuse what cannot be right."""
    names = get_args(Estimator)
    require(settings.estimator in names, f"Unknown estimator {settings.estimator!r}. Choose from: {', '.join(names)}.")
    corrects = settings.estimator == "vtrace"
    replay, refresh = settings.replay_rollouts, settings.refresh_targets
    if replay is None:
        replay = DEFAULT_REPLAY_ROLLOUTS if corrects else 1
    if refresh is None:
        refresh = DEFAULT_REFRESH_TARGETS and corrects
    require(isinstance(replay, int) and replay >= 1, f"replay_rollouts must be a whole number from 1, got {replay}.")
    require(
        corrects or (replay == 1 and not refresh),
        f"The {settings.estimator} estimator cannot correct for stale data. "
        "Set replay_rollouts=1 and refresh_targets=False, or use estimator='vtrace'.",
    )
    require(
        settings.use_critic or not corrects,
        "V-trace needs a critic. With use_critic=False, set estimator to 'monte_carlo' or 'group'.",
    )
    require(
        settings.use_critic or not settings.normalize_returns,
        "normalize_returns scales the critic's targets, so it needs use_critic=True.",
    )
    require(
        0 < settings.c_bar <= settings.rho_bar,
        f"Need 0 < c_bar <= rho_bar, got c_bar={settings.c_bar} and rho_bar={settings.rho_bar}.",
    )
    require(settings.weight_cap >= 1, f"weight_cap must be at least 1, got {settings.weight_cap}.")
    require(settings.group_size >= 2, f"group_size must be at least 2, got {settings.group_size}.")
    require(
        0 <= settings.diversity_power < math.inf,
        f"diversity_power must be finite and at least 0, got {settings.diversity_power}.",
    )
    return replace(settings, replay_rollouts=replay, refresh_targets=refresh)
