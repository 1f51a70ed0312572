"""The recipes that copy a teacher: `g1-tokens`, `g1-prior` and `g1-vae`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from torch import Tensor
from tyro.conf import Suppress

from rl_ext.configs.latents import PriorCfg, TokensCfg, VAECfg
from rl_ext.configs.learning import NetworkCfg, Optimizer, gaussian
from rl_ext.configs.recipe import Recipe, RobotRecipe
from rl_ext.configs.tracking import TrackRecipe
from rl_ext.envs.task import Interface
from rl_ext.motion.clip import Clip
from rl_ext.schema import Checked
from rl_ext.sim.robot import Robot
from rl_ext.tasks.imitation import Imitation, StudentInterface
from rl_ext.tasks.tracking import TrackingCfg
from rl_ext.tasks.velocity import VelocityInterface

_TRACKER_GROUPS = ["state", "goal"]


@dataclass(frozen=True, kw_only=True)
class DistillationCfg(Checked):
    """Arguments of `LatentDistillation`. A schedule is (first, last, the share of the run at which it is last)."""

    optimizer: Optimizer = "soap"
    learning_rate: float = 2e-3
    num_learning_epochs: int = 1
    num_mini_batches: int = 8
    use_mixed_precision: bool | None = None
    """bfloat16 matrix products in the update. None uses them on a CPU that has them in hardware."""
    buffer_size: int = 200_000
    """Steps kept for replay."""
    teacher_share: tuple[float, float, float] = (1.0, 0.0, 0.1)
    """Schedule of the chance that the teacher acts."""
    action_noise: float = 0.1
    """On the actions taken, so that the student sees recoveries."""
    kl_coef: tuple[float, float, float] = (1e-4, 2e-3, 0.5)
    """Schedule of the weight of a VAE's KL."""


@dataclass(frozen=True, kw_only=True)
class StudentRecipe(RobotRecipe):
    """DAgger on the tracking task."""

    default_minutes = (10.0, 1.0)
    default_motion = "builtin:gaits"

    task: TrackingCfg = TrackingCfg()
    algorithm: DistillationCfg = DistillationCfg()

    def defaults(self, given: Self, gpu: bool, seconds_of_motion: float) -> Self:
        recipe = super().defaults(given, gpu, seconds_of_motion)
        # Gradient steps, not samples, are what a student is short of.
        algorithm = replace(self.algorithm, num_learning_epochs=2, buffer_size=1_000_000)
        return replace(recipe, num_envs=2048, steps_per_env=4, algorithm=algorithm) if gpu else recipe

    def initialise(self, alg: Any, checkpoint: Mapping[str, Any]) -> None:
        alg.start_from(checkpoint["actor_state_dict"])

    def interface(self, robot: Robot) -> Interface:
        return VelocityInterface(robot, self.odometry, clock=False)

    def make_task(self, robot: Robot, clips: Sequence[Clip]) -> Imitation:
        return Imitation(self.task, robot, clips, self.odometry, self.env.sim.substeps)

    def _distil(self, actor: dict, groups: list[str], teacher: dict, offset: str | None) -> dict[str, Any]:
        algorithm = {"class_name": "rl_ext:LatentDistillation", "teacher_offset": offset, **asdict(self.algorithm)}
        obs_groups = {"actor": groups, "teacher": _TRACKER_GROUPS}
        return {"algorithm": algorithm, "obs_groups": obs_groups, "actor": actor, "teacher": teacher}


@dataclass(frozen=True, kw_only=True)
class TrackerStudentRecipe(StudentRecipe):
    """A student of a plain tracker."""

    starts_from = ("g1-track",)

    teacher: Suppress[NetworkCfg] = NetworkCfg()

    def continuing(self, source: Recipe) -> Self:
        assert isinstance(source, TrackRecipe)
        return replace(super().continuing(source), teacher=source.actor)

    def _distil_tracker(self, actor: dict, groups: list[str]) -> dict[str, Any]:
        return self._distil(actor, groups, self.teacher.as_rsl_rl() | {"distribution_cfg": gaussian(1.0)}, "replay")


@dataclass(frozen=True, kw_only=True)
class TokensRecipe(TrackerStudentRecipe):
    """A tracker whose only view of the clip is a few discrete tokens."""

    name = "g1-tokens"

    tokens: TokensCfg = TokensCfg()

    def interface(self, robot: Robot) -> Interface:
        return StudentInterface(robot, self.odometry)

    def runner_cfg(self) -> dict[str, Any]:
        return self._distil_tracker(self.tokens.as_tracker(), _TRACKER_GROUPS)


@dataclass(frozen=True, kw_only=True)
class PriorRecipe(StudentRecipe):
    """An autoregressive prior over those tokens, given a velocity command."""

    name = "g1-prior"
    starts_from = ("g1-tokens",)

    algorithm: DistillationCfg = DistillationCfg(teacher_share=(1.0, 0.3, 0.3), action_noise=0.0)
    prior: PriorCfg = PriorCfg()
    tokens: Suppress[TokensCfg] = TokensCfg()

    def continuing(self, source: Recipe) -> Self:
        assert isinstance(source, TokensRecipe)
        return replace(super().continuing(source), tokens=source.tokens)

    def runner_cfg(self) -> dict[str, Any]:
        return self._distil(self.prior.as_actor(self.tokens), ["state", "command"], self.tokens.as_tracker(), None)


@dataclass(frozen=True, kw_only=True)
class VAERecipe(TrackerStudentRecipe):
    """A conditional VAE student of a tracker. Played alone, its prior follows a velocity command."""

    name = "g1-vae"

    vae: VAECfg = VAECfg()

    def example_obs(self, robot: Robot) -> dict[str, Tensor]:
        return super().example_obs(robot) | StudentInterface(robot, self.odometry).example_obs(robot)

    def runner_cfg(self) -> dict[str, Any]:
        return self._distil_tracker(self.vae.as_actor() | {"posterior_groups": _TRACKER_GROUPS}, ["state", "command"])
