"""What `PPOVtrace` adds to PPO's arguments."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

from rl_ext.errors import require

Estimator = Literal["vtrace", "monte_carlo", "group"]

DEFAULT_REPLAY_ROLLOUTS = 2
DEFAULT_REFRESH_TARGETS = False

# The two sets of defaults for the settings that replay switches on. `_with_replay` adds those that vary.
AS_IN_PPO: dict[str, Any] = {
    "kl_scale": 1.0,
    "lam_power": 1.0,
    "critic_lam_power": 1.0,
    "horizon_stretch": 1.0,
    "hold_critic_rate": False,
    "scale_critic": False,
    "guard_kl": False,
    "correct_advantages": True,
    "actor_decay": 0.0,
    "kl_penalty": 0.0,
    "updates_per_rollout": 1,
    "noise_warm_up": 0,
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
_PENALTY_WHERE_THE_CLIP_FAILS = 0.7
_CRITIC_LAM_POWER_WITH_PENALTY = 0.25
_HORIZON_STRETCH_WITH_PENALTY = 2.0
_NOISE_WARM_UP = 50
MOST_LONG_PARTS = 2  # With more parts than this, their ends cut the trace short.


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
    """The actor's advantages decay with `lam` to this power. None takes 3 with replay in one or two parts, else 1."""
    critic_lam_power: float | None = None
    """The same for the critic's targets. None takes 0.25 with replay under `kl_penalty`, else 1."""
    horizon_stretch: float | None = None
    """Late failures lengthen `gamma`'s horizon up to this multiple. None takes 2 with replay's `kl_penalty`, else 1."""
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
    kl_penalty: float | None = None
    """Above 0, this weight of the exact KL replaces the clip. None takes 0.7 in SOAP's long updates at a fixed rate."""
    updates_per_rollout: int | None = None
    """Learn after each of so many parts of a rollout. None takes 2 of a long one under `kl_penalty`, else 1."""
    noise_warm_up: int | None = None
    """With a dense reward and no failures, noise starts low and returns in so many rollouts. None takes 50 or 0."""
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


class Regime(NamedTuple):
    """What replay's defaults need to know of PPO's own arguments."""

    few_rows: bool = False
    """A minibatch has fewer rows than the actor has inputs. The weights then gather noise fast."""
    wants_penalty: bool = False
    """SOAP takes so many steps at a fixed rate that it outruns the clip, and the actor has an exact KL."""
    has_halves: bool = False
    """A rollout and its minibatches can be cut in two, and each half still holds a trace."""
    wants_warm_up: bool = False
    """A rollout is long enough to show a failure, and the deviation is learned with no entropy bonus to hold it up."""


def resolve(settings: Settings, regime: Regime | None = None) -> Settings:
    """Fill in the defaults that depend on other settings, and refuse what cannot be right."""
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
    defaults = _with_replay(settings, regime or Regime()) if replay > 1 else AS_IN_PPO
    unset = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    settings = replace(settings, replay_rollouts=replay, refresh_targets=refresh, **unset)
    _check_limits(settings)
    return settings


def _with_replay(given: Settings, regime: Regime) -> dict[str, Any]:
    penalty, parts = given.kl_penalty, given.updates_per_rollout
    if penalty is None:  # So light a penalty needs the guard beside it.
        is_guarded = given.guard_kl is not False and given.max_kl is None
        penalty = _PENALTY_WHERE_THE_CLIP_FAILS if regime.wants_penalty and is_guarded else 0.0
    if parts is None:
        parts = 2 if penalty and regime.has_halves else 1
    return WITH_REPLAY | {
        "lam_power": _LAM_POWER_WITH_REPLAY if parts <= MOST_LONG_PARTS else 1.0,
        "critic_lam_power": _CRITIC_LAM_POWER_WITH_PENALTY if penalty else 1.0,
        "horizon_stretch": _HORIZON_STRETCH_WITH_PENALTY if penalty else 1.0,
        "actor_decay": _DECAY_WITH_FEW_ROWS if regime.few_rows else 0.0,
        "kl_penalty": penalty,
        "updates_per_rollout": parts,
        "noise_warm_up": _NOISE_WARM_UP if regime.wants_warm_up else 0,
    }


def warn_of_unused(given: Settings, adapts_rate: bool) -> None:
    """Name each setting that was changed, and that the others leave without effect."""
    needs = {
        "estimator='vtrace'": (
            given.estimator == "vtrace",
            (
                "rho_bar",
                "c_bar",
                "weight_cap",
                "vtrace_correction",
                "lam_power",
                "critic_lam_power",
                "correct_advantages",
            ),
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
    for name in ("kl_scale", "lam_power", "critic_lam_power", "anneal_iterations", "max_kl", "critic_boost"):
        value = getattr(settings, name)
        require(value is None or 0 < value < math.inf, f"{name} must be finite and above 0, got {value}.")
    for name in ("actor_decay", "kl_penalty", "diversity_power"):
        value = getattr(settings, name)
        require(0 <= value < math.inf, f"{name} must be finite and at least 0, got {value}.")
    stretch = settings.horizon_stretch
    require(stretch is None or 1 <= stretch < math.inf, f"horizon_stretch must be finite and from 1, got {stretch}.")
    parts = settings.updates_per_rollout
    require(isinstance(parts, int) and parts >= 1, f"updates_per_rollout must be a whole number from 1, got {parts}.")
    warm_up = settings.noise_warm_up
    require(isinstance(warm_up, int) and warm_up >= 0, f"noise_warm_up must be a whole number from 0, got {warm_up}.")
    require(0 <= settings.final_rate <= 1, f"final_rate must be from 0 to 1, got {settings.final_rate}.")
    require(
        0 < settings.c_bar <= settings.rho_bar,
        f"Need 0 < c_bar <= rho_bar, got c_bar={settings.c_bar} and rho_bar={settings.rho_bar}.",
    )
    require(settings.weight_cap >= 1, f"weight_cap must be at least 1, got {settings.weight_cap}.")
    require(settings.group_size >= 2, f"group_size must be at least 2, got {settings.group_size}.")
