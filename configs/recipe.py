"""What every recipe has, and what the robot recipes add."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from torch import Tensor

from rl_ext.envs.env_cfg import EnvCfg
from rl_ext.envs.task import Interface, Task
from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.schema import Checked
from rl_ext.sim.robot import Robot


@dataclass(frozen=True, kw_only=True)
class Recipe(Checked, ABC):
    """All settings of one training run."""

    name: ClassVar[str]
    default_minutes: ClassVar[tuple[float, float]]
    """On a CPU and on a GPU, when no limit is given."""
    starts_from: ClassVar[tuple[str, ...]] = ()
    """The recipes of which `--init` must give a run. With none, it may give a run of this one."""

    minutes: float | None = None
    """Wall time of learning. The run then saves and ends normally."""
    iterations: int | None = None
    """Updates to make. With --minutes too, the first limit reached ends the run."""
    seed: int = 0
    num_envs: int = 256
    """Environments in each process."""
    steps_per_env: int = 16
    """Steps that each environment takes between two updates."""
    overlap: bool = False
    """On a CPU, collect the next rollout while learning from the last. V-trace corrects the lag."""
    final_rate: float = 0.05
    """Share of the learning rate that is left at the end, under a fixed schedule."""
    max_kl: float | None = None
    """Under a fixed schedule, the learning rate is held back while the KL of an update is above this."""
    save_seconds: float = 60.0
    """Longest time between two checkpoints."""
    save_iterations: int = 1000
    """Most iterations between two checkpoints."""

    def __post_init__(self) -> None:
        for name in ("minutes", "iterations", "num_envs", "steps_per_env", "max_kl", "save_seconds", "save_iterations"):
            value = getattr(self, name)
            require(value is None or value > 0, f"--{name.replace('_', '-')} must be above 0, got {value}.")
        require(0 <= self.seed < 2**31, f"--seed must be from 0 to {2**31 - 1}, got {self.seed}.")
        require(0 <= self.final_rate <= 1, f"--final-rate must be from 0 to 1, got {self.final_rate}.")

    def progress(self, seconds: float, iterations: int) -> float:
        """Return the share of the nearest limit that is used."""
        return max(seconds / 60 / (self.minutes or math.inf), iterations / (self.iterations or math.inf))

    def defaults(self, given: Self, gpu: bool, seconds_of_motion: float) -> Self:
        """Return these defaults, adapted to the user's other choices in `given`, the device and the clips."""
        return self

    def continuing(self, source: "Recipe") -> Self:
        """Return these defaults with the settings that the weights of `source` depend on."""
        return self

    def initialise(self, alg: Any, checkpoint: Mapping[str, Any]) -> None:
        """Give a new algorithm the weights that `--init` brings."""
        alg.actor.load_state_dict(checkpoint["actor_state_dict"])
        alg.critic.load_state_dict(checkpoint["critic_state_dict"])
        alg.return_normalizer.load_state_dict(checkpoint["rl_ext"]["return_normalizer"])

    @abstractmethod
    def runner_cfg(self) -> dict[str, Any]:
        """Return rsl_rl's "algorithm", "obs_groups" and model entries."""


@dataclass(frozen=True, kw_only=True)
class RobotRecipe(Recipe):
    """A recipe on batched MuJoCo."""

    default_motion: ClassVar[str | None] = None
    """What is learned when no --motion is given. None for a recipe that reads no clips."""

    odometry: bool = True
    """The actor knows its position and linear velocity. Without, it trains with sensor noise and action delay."""
    env: EnvCfg = EnvCfg()

    def defaults(self, given: Self, gpu: bool, seconds_of_motion: float) -> Self:
        env = self.env if given.odometry else replace(self.env, sensor_noise=1.0, action_delay=1.0)
        return replace(self, env=env, num_envs=4096 if gpu else self.num_envs)

    def continuing(self, source: Recipe) -> Self:
        assert isinstance(source, RobotRecipe)
        return replace(self, odometry=source.odometry)

    def example_obs(self, robot: Robot) -> dict[str, Tensor]:
        """Return every group that the actor is built on."""
        return self.interface(robot).example_obs(robot)

    @abstractmethod
    def interface(self, robot: Robot) -> Interface:
        """Return the senses and muscles of the trained policy."""

    @abstractmethod
    def make_task(self, robot: Robot, clips: Sequence[Clip]) -> Task:
        """Return the task that it trains on."""
