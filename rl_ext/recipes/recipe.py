"""What every recipe has, and what the robot recipes add."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from rl_ext.envs.env_cfg import EnvCfg
from rl_ext.envs.task_cfg import TaskCfg
from rl_ext.errors import require
from rl_ext.motion.options import ReadOptions
from rl_ext.recipes.old_settings import translated
from rl_ext.recipes.plain import changed, flattened, to_data

_MOST_STEPS_PER_ENV = 1_000_000
_SAMPLING = ("temperature", "top_p")  # Parts of an actor's config that its weights do not depend on.


@dataclass(frozen=True, kw_only=True)
class Recipe(ABC):
    """All settings of one training run."""

    agent: ClassVar[str]
    starts_from: ClassVar[tuple[str, ...]] = ()
    """The agents of which `init` must give a run. With none, it may give a run of this one."""
    weight_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that the weights depend on, which `init` brings."""
    free_at_init: ClassVar[tuple[str, ...]] = ()
    """Those of them that a new run may change all the same."""

    name: str
    """Of the recipe that these settings began as."""
    presets: tuple[str, ...] = ()
    """The named changes that they have had."""
    init: str | None = None
    """Start from this run folder, checkpoint or pretrained:NAME."""
    minutes: float | None = None
    """Wall time of learning. The run then saves and ends normally."""
    iterations: int | None = None
    """Updates to make. With several limits, the first one reached ends the run."""
    steps: int | None = None
    """Steps to take, summed over environments."""
    default_minutes: float = 10.0
    """The limit when no other is given."""
    default_steps: int | None = None
    """Takes the place of default_minutes, so that a slow device learns as much as a fast one."""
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
        counts = ("num_envs", "steps_per_env", "save_iterations")
        for name in (*LIMITS, *counts, "default_minutes", "default_steps", "max_kl", "save_seconds"):
            value = getattr(self, name)
            require(value is None or value > 0, f"--{name.replace('_', '-')} must be above 0, got {value}.")
        require(self.steps_per_env <= _MOST_STEPS_PER_ENV, f"--steps-per-env must be at most {_MOST_STEPS_PER_ENV}.")
        require(0 <= self.seed < 2**31, f"--seed must be from 0 to {2**31 - 1}, got {self.seed}.")
        require(0 <= self.final_rate <= 1, f"--final-rate must be from 0 to 1, got {self.final_rate}.")

    def replace(self, **changes: Any) -> Self:
        """Return a copy with `changes`, which nest as in TOML."""
        require("presets" not in changes, "Presets apply only as a recipe is made. Give them to api.recipe.")
        return changed(self, translated(changes))

    def with_terms(self, **terms: Mapping[str, Any]) -> Self:
        """Return a copy with other terms. A known key keeps its place, a new one goes last, None drops one."""
        return self.replace(task=terms)

    def to_config(self) -> dict[str, Any]:
        """Return all settings as plain data."""
        settings = to_data(self)
        head = {"recipe": settings.pop("name"), "agent": self.agent, "applied_presets": settings.pop("presets")}
        return head | settings

    @property
    def actor_kind(self) -> str:
        """The agent whose weights these pass for, in `init` and as a teacher."""
        return self.agent

    @property
    def is_limited(self) -> bool:
        return any(getattr(self, name) for name in LIMITS)

    def progress(self, seconds: float, iterations: int, steps: int) -> float:
        """Return the share of the nearest limit that is used."""
        if not self.is_limited:
            return steps / self.default_steps if self.default_steps else seconds / 60 / self.default_minutes
        used = ((seconds / 60, self.minutes), (iterations, self.iterations), (steps, self.steps))
        return max(amount / (limit or math.inf) for amount, limit in used)

    def continuing(self, source: "Recipe") -> Self:
        """Return these settings with those that the weights of `source` depend on."""
        shared = [name for name in self.weight_settings if name in source.weight_settings]
        return replace(self, **{name: getattr(source, name) for name in shared})

    def trains_like(self, source: "Recipe") -> bool:
        """Whether it meets the faults and the ground that `source` met, unasked."""
        return bool(self.starts_from)

    def weight_shapes(self) -> dict[str, Any]:
        """Return the settings that cannot change under given weights, by dotted path."""
        settings = flattened({name: to_data(getattr(self, name)) for name in self.weight_settings})
        return {path: value for path, value in settings if not path.endswith(_SAMPLING)}

    def initialise(self, alg: Any, checkpoint: Mapping[str, Any]) -> None:
        """Give a new algorithm the weights that `init` brings."""
        alg.actor.load_state_dict(checkpoint["actor_state_dict"])
        if "critic_state_dict" in checkpoint:  # A world model's critic is of no use to PPO.
            alg.critic.load_state_dict(checkpoint["critic_state_dict"])
            alg.return_normalizer.load_state_dict(checkpoint["rl_ext"]["return_normalizer"])

    @abstractmethod
    def runner_cfg(self) -> dict[str, Any]:
        """Return rsl_rl's "algorithm", "obs_groups" and model entries."""


LIMITS = ("minutes", "iterations", "steps")


@dataclass(frozen=True, kw_only=True)
class RobotRecipe(Recipe):
    """A recipe on batched MuJoCo."""

    robot: str | None = None
    """A robot's name or config file. By default that of `init`, or the G1."""
    motion: tuple[str, ...] = ()
    """Clips to learn from: files, folders, globs, run folders or builtin:NAME."""
    held_out: tuple[str, ...] = ()
    """Shell patterns for the names of those clips that are only scored, and never learned."""
    held_out_minutes: float = 5.0
    """Time between two scorings of them."""
    reading: ReadOptions = field(default_factory=ReadOptions)
    env: EnvCfg = field(default_factory=EnvCfg)
    task: TaskCfg

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.held_out_minutes > 0, "--held-out-minutes must be above 0.")

    @property
    def play_task(self) -> TaskCfg:
        """The task that the trained policy is scored, played and exported on."""
        return self.task

    @property
    def actor_groups(self) -> list[str]:
        """The observation groups that the trained policy reads."""
        return self.task.groups

    @property
    def chooser_groups(self) -> list[str]:
        """Those that are read by what chooses the action or the latent, and so by the next stage's first layer."""
        return self.actor_groups

    def continuing(self, source: Recipe) -> Self:
        assert isinstance(source, RobotRecipe)
        return replace(super().continuing(source), env=replace(self.env, sim=source.env.sim))
