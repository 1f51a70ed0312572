"""The agents that copy a teacher: a token tracker, its prior, and a VAE."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from rl_ext.envs.task_cfg import TaskCfg
from rl_ext.envs.term import PRIVILEGED
from rl_ext.recipes.gaussian import GaussianRecipe
from rl_ext.recipes.latents import PriorCfg, TokensCfg, VAECfg
from rl_ext.recipes.learning import NetworkCfg, Optimizer, gaussian
from rl_ext.recipes.recipe import Recipe, RobotRecipe
from rl_ext.schema import Checked
from rl_ext.tasks.roaming import roaming
from rl_ext.tasks.velocity import steering

_LABELS = ("replay", "command", "intent")  # A student's groups that its tracker does not read.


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
    in_radians: bool = False
    """Errors count in radians of target, and not in each joint's action scale. Else fine wrists use up the latent."""


@dataclass(frozen=True, kw_only=True)
class StudentRecipe(RobotRecipe):
    """DAgger on the tracking task."""

    algorithm: DistillationCfg = DistillationCfg()

    @property
    def tracker_groups(self) -> list[str]:
        return [group for group in self.task.groups if group not in _LABELS]

    @property
    def guide(self) -> NetworkCfg | None:
        raise NotImplementedError

    @property
    def teacher_offset(self) -> str | None:
        return "replay" if "replay" in self.task.groups else None

    @property
    def encoder_groups(self) -> list[str]:
        return self.tracker_groups + ([self.teacher_offset] if self.guide and self.teacher_offset else [])

    def _guided(self, actor: dict) -> dict:
        return actor | {"guide": asdict(self.guide) | {"offset": self.teacher_offset}} if self.guide else actor

    def continuing(self, source: Recipe) -> Self:
        """The student meets what its teacher met, and adds its own labels."""
        assert isinstance(source, RobotRecipe)
        taught = source.task
        labels = {name: term for name, term in self.task.observations.items() if term.group in _LABELS}
        if isinstance(source, GaussianRecipe) and taught.action.base == "standing":
            labels = {name: term for name, term in labels.items() if term.group != "replay"}
        task = replace(
            taught,
            observations=taught.observations | labels,
            commands=taught.commands | {k: v for k, v in self.task.commands.items() if k not in taught.commands},
            action=replace(taught.action, base=self.task.action.base),
        )
        return replace(super().continuing(source), task=task)

    def initialise(self, alg: Any, checkpoint: Mapping[str, Any]) -> None:
        alg.start_from(checkpoint["actor_state_dict"])

    def _distil(self, actor: dict, teacher: dict, offset: str | None) -> dict[str, Any]:
        algorithm = {"class_name": "rl_ext:LatentDistillation", "teacher_offset": offset, **asdict(self.algorithm)}
        taught_by = self.encoder_groups if teacher["class_name"] == "rl_ext:TokenTracker" else self.tracker_groups
        obs_groups = {"actor": self.chooser_groups, "teacher": taught_by}
        return {"algorithm": algorithm, "obs_groups": obs_groups, "actor": actor, "teacher": teacher}

    @property
    def is_commanded(self) -> bool:
        return "command" in self.task.groups

    @property
    def actor_groups(self) -> list[str]:
        return self.chooser_groups

    @property
    def chooser_groups(self) -> list[str]:
        return [group for group in self.task.groups if group in ("state", "command")]

    @property
    def play_task(self) -> TaskCfg:
        """A prior learns on clips. It plays on a user's commands, or does as it likes if it is told none."""
        seen = {name: term for name, term in self.task.observations.items() if term.group in self.actor_groups}
        task = steering() if self.is_commanded else roaming()
        hidden = {name: term for name, term in task.observations.items() if term.group == PRIVILEGED}
        return replace(task, observations=seen | hidden, action=self.task.action)


@dataclass(frozen=True, kw_only=True)
class TrackerStudentRecipe(StudentRecipe):
    """A student of a plain tracker."""

    starts_from = ("ppo",)

    teacher: NetworkCfg = NetworkCfg()
    """The tracker's network, which `init` brings."""

    def continuing(self, source: Recipe) -> Self:
        assert isinstance(source, GaussianRecipe)
        return replace(super().continuing(source), teacher=source.actor)

    def _distil_tracker(self, actor: dict) -> dict[str, Any]:
        teacher = self.teacher.as_rsl_rl() | {"distribution_cfg": gaussian(None)}
        return self._distil(self._guided(actor), teacher, self.teacher_offset)


@dataclass(frozen=True, kw_only=True)
class TokensRecipe(TrackerStudentRecipe):
    agent = "tokens"
    weight_settings = ("teacher", "tokens")

    tokens: TokensCfg = TokensCfg()

    @property
    def guide(self) -> NetworkCfg | None:
        return self.tokens.guide

    @property
    def chooser_groups(self) -> list[str]:
        return self.encoder_groups

    @property
    def play_task(self) -> TaskCfg:
        return self.task

    def runner_cfg(self) -> dict[str, Any]:
        return self._distil_tracker(self.tokens.as_tracker())


@dataclass(frozen=True, kw_only=True)
class PriorRecipe(StudentRecipe):
    agent = "prior"
    starts_from = ("tokens",)
    weight_settings = ("prior", "tokens")

    prior: PriorCfg = PriorCfg()
    tokens: TokensCfg = TokensCfg()

    @property
    def guide(self) -> NetworkCfg | None:
        return self.tokens.guide

    def runner_cfg(self) -> dict[str, Any]:
        return self._distil(self.prior.as_actor(self.tokens), self._guided(self.tokens.as_tracker()), None)


@dataclass(frozen=True, kw_only=True)
class VAERecipe(TrackerStudentRecipe):
    agent = "vae"
    weight_settings = ("teacher", "vae")

    vae: VAECfg = VAECfg()

    @property
    def guide(self) -> NetworkCfg | None:
        return self.vae.guide

    @property
    def actor_groups(self) -> list[str]:
        return self.chooser_groups if self.is_commanded else self.encoder_groups

    @property
    def play_task(self) -> TaskCfg:
        """With no command to follow, it plays as a tracker, by the mean of its posterior."""
        return super().play_task if self.is_commanded else self.task

    def runner_cfg(self) -> dict[str, Any]:
        tracks = {} if self.is_commanded else {"use_posterior": True, "temperature": 0.0}
        return self._distil_tracker(self.vae.as_actor() | {"posterior_groups": self.encoder_groups} | tracks)
