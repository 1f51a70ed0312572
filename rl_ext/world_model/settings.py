"""Settings of `WorldModelGradient`."""

from dataclasses import asdict, dataclass
from typing import Any

from rl_ext.errors import require
from rl_ext.schema import Checked


@dataclass(frozen=True, kw_only=True)
class WorldModelCfg(Checked):
    """Learning by gradients through a learned model of the physics. Every rate falls over the run's second half."""

    learning_rate: float = 3e-3
    """Of the policy, at the start."""
    model_learning_rate: float = 2.5e-3
    critic_learning_rate: float = 2.5e-3
    gamma: float = 0.965
    noise: float = 0.12
    """Mean deviation of the noise on the actions, from which the model learns what they do."""
    averaging: float = 0.98
    """Decay per update of the running mean of the policy's weights. That mean is what is played and exported."""
    most_gradient: float = 3.0
    """No world's gradient passes this multiple of the median."""
    caution: float = 0.02
    """Weight of the gradient away from the terminations, at the start. It grows fivefold over the run."""
    strong_start: bool = False
    """The actor's and the critic's first weights have He's scale. A walker needs it, and a tracker is slowed by it."""
    critic_steps: int = 1
    """Minibatches in which the critic learns each rollout."""
    model_dims: tuple[int, ...] = (192, 192, 192)
    model_steps: int = 2
    """Gradient steps of the model in each update."""
    model_batch: int = 1024
    model_memory: int = 200_000
    """The latest transitions that the model learns from."""
    warm_up: int = 6
    """First updates of a new model and critic, in which they alone learn."""
    use_mixed_precision: bool | None = None
    """bfloat16 matrix products in the update. None uses them on a CPU that has them in hardware."""

    def __post_init__(self) -> None:
        rates = ("learning_rate", "model_learning_rate", "critic_learning_rate")
        for name in (
            *rates,
            "noise",
            "most_gradient",
            "critic_steps",
            "model_steps",
            "model_batch",
            "model_memory",
            "warm_up",
        ):
            require(getattr(self, name) > 0, f"algorithm.{name} must be above 0.")
        for name in ("gamma", "averaging"):
            require(0 <= getattr(self, name) < 1, f"algorithm.{name} must be at least 0 and under 1.")
        require(self.caution >= 0, "algorithm.caution must not be negative.")
        require(self.model_dims and min(self.model_dims) >= 1, "model_dims needs one or more widths of 1 or more.")

    def as_rsl_rl(self) -> dict[str, Any]:
        return {"class_name": "rl_ext.world_model.algorithm:WorldModelGradient", **asdict(self)}
