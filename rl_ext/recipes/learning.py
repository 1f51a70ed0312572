"""Networks and PPO settings, and their form in rsl_rl's config."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from rl_ext.algorithms.settings import AS_IN_PPO
from rl_ext.errors import require
from rl_ext.schema import Checked

Optimizer = Literal["soap", "adam", "adamw"]


@dataclass(frozen=True, kw_only=True)
class NetworkCfg(Checked):
    """A multi-layer perceptron on normalised inputs."""

    hidden_dims: tuple[int, ...] = (256, 128)
    activation: Literal["elu", "relu", "tanh", "swish"] = "elu"

    def __post_init__(self) -> None:
        require(self.hidden_dims and min(self.hidden_dims) >= 1, "hidden_dims needs one or more widths of 1 or more.")

    def as_rsl_rl(self) -> dict[str, Any]:
        return {"class_name": "MLPModel", "obs_normalization": True, **asdict(self)}


@dataclass(frozen=True, kw_only=True)
class PPOCfg(Checked):
    """Arguments of `PPOVtrace`."""

    optimizer: Optimizer = "soap"
    learning_rate: float = 1.5e-3
    """The rate at the start. A fixed schedule lowers it over the second half of the run."""
    critic_boost: float = 1.0
    """The critic starts at this multiple of the rate, and is back at the rate after 130 iterations."""
    schedule: Literal["fixed", "adaptive"] = "fixed"
    """Adaptive is rsl_rl's rule, which holds the KL of an update near `desired_kl`."""
    desired_kl: float = 0.01
    num_learning_epochs: int = 1
    num_mini_batches: int = 8
    gamma: float = 0.97
    lam: float = 0.6
    clip_param: float = 0.3
    entropy_coef: float = 0.002
    max_grad_norm: float = 1.0
    use_clipped_value_loss: bool = False
    use_mixed_precision: bool | None = None
    """bfloat16 matrix products in the update. None uses them on a CPU that has them in hardware."""
    replay_rollouts: int = 1
    """How many of the latest rollouts each update learns from."""
    refresh_targets: bool = False
    """Redo the targets before each epoch."""
    rho_bar: float = 1.0
    c_bar: float = 1.0
    vtrace_correction: bool = True
    """False uses plain GAE on stale data too."""
    estimator: Literal["vtrace", "monte_carlo", "group"] = "vtrace"
    use_critic: bool = True
    normalize_returns: bool = False
    group_size: int = 8
    diversity_power: float = 0.0

    def __post_init__(self) -> None:
        for name in ("learning_rate", "critic_boost", "desired_kl", "clip_param", "max_grad_norm"):
            require(getattr(self, name) > 0, f"algorithm.{name} must be above 0.")
        for name in ("gamma", "lam"):
            require(0 <= getattr(self, name) <= 1, f"algorithm.{name} must be from 0 to 1.")
        require(self.entropy_coef >= 0, "algorithm.entropy_coef must not be negative.")

    def as_rsl_rl(self) -> dict[str, Any]:
        # The recipes are tuned without what replay switches on for a host's config.
        return {"class_name": "rl_ext:PPOVtrace", **AS_IN_PPO, **asdict(self)}


def gaussian(init_std: float | None) -> dict[str, Any]:
    """Return the `distribution_cfg` of a continuous actor. None is for one whose weights will be loaded."""
    init_std = 1.0 if init_std is None else init_std
    require(init_std > 0, "init_std must be above 0.")
    return {"class_name": "rl_ext.models.quiet:QuietGaussian", "init_std": init_std, "std_type": "log"}
