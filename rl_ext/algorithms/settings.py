"""What `PPOVtrace` adds to PPO's arguments."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from rl_ext.errors import require

Estimator = Literal["vtrace", "monte_carlo", "group"]

DEFAULT_REPLAY_ROLLOUTS = 2
DEFAULT_REFRESH_TARGETS = False

# The two sets of defaults for the settings that replay switches on.
AS_IN_PPO: dict[str, Any] = {
    "kl_scale": 1.0,
    "lam_power": 1.0,
    "hold_critic_rate": False,
    "scale_critic": False,
    "guard_kl": False,
    "correct_advantages": True,
    "actor_decay": 0.0,
    "updates_per_rollout": 1,
}
WITH_REPLAY: dict[str, Any] = {
    "kl_scale": 3.0,
    "hold_critic_rate": True,
    "scale_critic": True,
    "guard_kl": True,
    "correct_advantages": False,
}

_LAM_POWER_WITH_REPLAY = 3.0
_DECAY_WITH_FEW_ROWS = 0.2


@dataclass(kw_only=True)
class RateSettings:
    """Rules for the learning rate, all off by default. Like `schedule`, they come from the config on a resume too."""

    final_rate: float = 1.0
    """Share of the learning rate that is left at the end. It falls over the second half. For a fixed schedule."""
    anneal_iterations: int | None = None
    """The length of the run, for `final_rate`. None takes the runner config's max_iterations."""
    max_kl: float | None = None
    """The rate is held back while the KL of an update is above this. For a fixed schedule."""
    critic_boost: float = 1.0
    """The critic starts at this multiple of its rate, and is back at its rate after 130 updates."""

    @property
    def moves_rate(self) -> bool:
        return self.final_rate != 1 or self.max_kl is not None


@dataclass(kw_only=True)
class Settings(RateSettings):
    """The settings, their defaults and their limits. The hosts' config classes take their fields from here."""

    rho_bar: float = 1.0
    """Cap on the importance weight of a TD error. Lower values pull the critic towards the older policy."""
    c_bar: float = 1.0
    """Cap on the importance weight in the trace. Lower values shorten the trace on stale data."""
    replay_rollouts: int | None = None
    """How many of the latest rollouts each update learns from. None takes the estimator's default."""
    refresh_targets: bool | None = None
    """Redo targets and advantages before each epoch. None takes the estimator's default."""
    kl_scale: float | None = None
    """The adaptive rate aims at this multiple of `desired_kl`. None takes 3 with replay, and 1 without."""
    lam_power: float | None = None
    """The actor's advantages decay with `lam` to this power. None takes 3 with replay of whole rollouts, else 1."""
    hold_critic_rate: bool | None = None
    """The adaptive rate never takes the critic below `learning_rate`. None is True with replay."""
    scale_critic: bool | None = None
    """The value clip and the critic's last layer's rate grow with the returns' deviation. None is True with replay."""
    guard_kl: bool | None = None
    """At a fixed rate with no `max_kl`, slow the actor while its updates outrun the clip. None is True with replay."""
    correct_advantages: bool | None = None
    """V-trace also weighs the trace of the actor's advantages, not only the critic's. None is False with replay."""
    actor_decay: float | None = None
    """Weight decay of the actor's matrices, as AdamW's. None takes 0.2 with replay and small minibatches, else 0."""
    updates_per_rollout: int = 1
    """Learn after each of so many parts of a rollout, in no more gradient steps. For short runs."""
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


def resolve(settings: Settings, few_rows: bool = False) -> Settings:
    """Fill in the defaults that depend on other settings, and refuse what cannot be right.

    `few_rows` says that a minibatch has fewer rows than the actor has inputs. The weights then gather noise fast.
    """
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
    lam_power = _LAM_POWER_WITH_REPLAY if settings.updates_per_rollout == 1 else 1.0  # Parts already cut the trace.
    decay = _DECAY_WITH_FEW_ROWS if few_rows else 0.0
    defaults: dict[str, Any] = WITH_REPLAY | {"lam_power": lam_power, "actor_decay": decay} if replay > 1 else AS_IN_PPO
    unset = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    settings = replace(settings, replay_rollouts=replay, refresh_targets=refresh, **unset)
    _check_limits(settings)
    return settings


def warn_of_unused(given: Settings, adapts_rate: bool) -> None:
    """Name each setting that was changed, and that the others leave without effect."""
    needs = {
        "estimator='vtrace'": (
            given.estimator == "vtrace",
            ("rho_bar", "c_bar", "weight_cap", "vtrace_correction", "lam_power", "correct_advantages"),
        ),
        "estimator='group'": (given.estimator == "group", ("group_size", "diversity_power", "diversity_obs")),
        "schedule='adaptive'": (adapts_rate, ("kl_scale", "hold_critic_rate")),
        "schedule='fixed' and max_kl=None": (not adapts_rate and given.max_kl is None, ("guard_kl",)),
        "use_critic=True": (given.use_critic, ("critic_boost", "scale_critic")),
        "final_rate or max_kl": (given.moves_rate, ("anneal_iterations",)),
    }
    for need, (is_met, names) in needs.items():
        for name in () if is_met else names:
            if getattr(given, name) not in (getattr(Settings, name), AS_IN_PPO.get(name)):
                warnings.warn(f"{name} has no effect without {need}.", stacklevel=3)


def _check_limits(settings: Settings) -> None:
    for name in ("kl_scale", "lam_power", "anneal_iterations", "max_kl", "critic_boost"):
        value = getattr(settings, name)
        require(value is None or 0 < value < math.inf, f"{name} must be finite and above 0, got {value}.")
    decay = settings.actor_decay
    require(decay is None or 0 <= decay < math.inf, f"actor_decay must be finite and at least 0, got {decay}.")
    parts = settings.updates_per_rollout
    require(isinstance(parts, int) and parts >= 1, f"updates_per_rollout must be a whole number from 1, got {parts}.")
    require(0 <= settings.final_rate <= 1, f"final_rate must be from 0 to 1, got {settings.final_rate}.")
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
