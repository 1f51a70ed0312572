"""What one `train` command starts from: a new run or a stored one."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import psutil
import torch

from rl_ext.configs.gym import GymRecipe
from rl_ext.configs.recipe import Recipe, RobotRecipe
from rl_ext.console import notify
from rl_ext.envs.gym_env import GymEnv, make_gym_env
from rl_ext.envs.robot_env import RobotEnv
from rl_ext.errors import UsageError, require
from rl_ext.motion.clip import Clip
from rl_ext.motion.sources import ReadOptions, load_clips
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.runs.run_folder import RunFolder, open_run
from rl_ext.sim.placement import Placement
from rl_ext.sim.protocol import Backend
from rl_ext.sim.robot import Robot
from rl_ext.tasks.robots import load_robot
from rl_ext.training.runner import Runner

_BYTES_PER_STEP = 2_000  # Less than any robot recipe stores, so only a hopeless size is refused.


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """Where a run comes from and goes to, and the machine that it runs on."""

    motion: tuple[str, ...] = ()
    """Clips to learn from: files, folders, globs or builtin:NAME."""
    out: Path | None = None
    """The run folder. By default a new one under runs/."""
    init: str | None = None
    """Start from the weights of this run folder, checkpoint or pretrained:NAME."""
    resume: bool = False
    """Continue the run in --out. Limits given with it count from now."""
    robot: str | None = None
    """A robot's config file. By default the G1, or the robot of --init."""
    device: Literal["cpu", "cuda"] | None = None
    """By default a GPU where there is one."""
    backend: Backend | None = None
    """The physics. By default warp on a GPU and native on a CPU."""
    threads: int | None = None
    """CPU threads. By default one a core."""


@dataclass(frozen=True)
class Session:
    """The inputs of a run, read and checked. Nothing is written yet."""

    kind: type[Recipe]
    folder: RunFolder
    placement: Placement
    robot: Robot | None
    clips: Sequence[Clip]
    source: Checkpoint | None
    """The checkpoint of --init or --resume."""
    resumes: bool

    @classmethod
    def open(cls, kind: type[Recipe], options: TrainOptions, reading: ReadOptions) -> Self:
        has_robot = issubclass(kind, RobotRecipe)
        default_motion = kind.default_motion if issubclass(kind, RobotRecipe) else None
        require(default_motion or not options.motion, f"{kind.name} learns from no clips. Drop --motion.")
        require(has_robot or not (options.robot or options.backend), f"{kind.name} takes no --robot or --backend.")
        placement = Placement.choose(options.device or (None if has_robot else "cpu"), options.backend, options.threads)
        folder = RunFolder(options.out or Path("runs") / f"{kind.name}-{time.strftime('%Y%m%d-%H%M%S')}")
        source = _stored_run(kind, options, folder) if options.resume else _initial_run(kind, options, folder)
        robot, clips = None, []
        if has_robot:
            robot = source.robot if source and not options.robot else load_robot(options.robot or "g1")
            same = source is None or source.robot.pack() == robot.pack()
            require(same or not options.resume, f"{folder.path} learns on another robot. Drop --robot.")
        if robot and default_motion:
            if options.motion or not options.resume:
                clips = load_clips(options.motion or [default_motion], robot, reading, notify)
            if options.resume:
                given, clips = clips, folder.clips()
                same = [c.qpos.tobytes() for c in given] == [c.qpos.tobytes() for c in clips]
                require(same or not given, f"{folder.path} learns other motions. Drop --motion, or use --init.")
        return cls(kind, folder, placement, robot, clips, source, options.resume)

    def defaults(self, given: Recipe | None = None) -> Recipe:
        """Return the settings that flags then change. Some depend on other flags, which `given` holds."""
        if self.source and self.resumes:
            return replace(self.source.recipe, minutes=None, iterations=None)
        recipe = self.kind()
        seconds = sum(clip.duration for clip in self.clips)
        recipe = recipe.defaults(given or recipe, self.placement.device.type == "cuda", seconds)
        return recipe.continuing(self.source.recipe) if self.source else recipe

    def with_limits(self, recipe: Recipe) -> Recipe:
        """Return `recipe` with limits that count from the run's very start."""
        limited = recipe.minutes or recipe.iterations
        if not (self.source and self.resumes):
            default = recipe.default_minutes[self.placement.device.type == "cuda"]
            return recipe if limited else replace(recipe, minutes=default)
        require(
            replace(recipe, minutes=None, iterations=None) == self.defaults(),
            "--resume keeps a run's settings, and takes only new limits. To change others, start a run with --init.",
        )
        spent = self.source.data["spent"]
        minutes = recipe.minutes and recipe.minutes + spent["seconds"] / 60
        iterations = recipe.iterations and recipe.iterations + spent["iterations"]
        return replace(recipe, minutes=minutes, iterations=iterations) if limited else self.source.recipe

    def make_runner(self, recipe: Recipe, log: bool = True) -> Runner:
        """Build the environment and the algorithm, with the weights that they start from."""
        seed = recipe.seed + 1009 * int(os.getenv("RANK", "0"))
        torch.manual_seed(seed)
        runner = Runner(self._make_env(recipe, seed), recipe, self.placement, str(self.folder.path) if log else None)
        if self.source and self.resumes:
            runner.restore(self.source.data)
        elif self.source:
            try:
                recipe.initialise(runner.alg, self.source.data)
            except RuntimeError as error:
                cause = str(error).splitlines()[-1].strip()[:200]
                raise UsageError(f"--init has other networks, senses or joints than this run: {cause}") from None
        return runner

    def _make_env(self, recipe: Recipe, seed: int) -> RobotEnv | GymEnv:
        device = self.placement.device
        memory = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total
        rollouts = recipe.runner_cfg()["algorithm"].get("replay_rollouts", 1)
        needed = recipe.num_envs * (recipe.steps_per_env * rollouts + 8) * _BYTES_PER_STEP
        require(
            needed < memory,
            f"{recipe.num_envs} environments need over {needed / 1e9:.0f} GB, and there are {memory / 1e9:.0f} GB. "
            "Lower --num-envs or --steps-per-env.",
        )
        if isinstance(recipe, GymRecipe):
            return make_gym_env(recipe.env_id, recipe.num_envs, seed)
        assert isinstance(recipe, RobotRecipe) and self.robot
        sim = self.placement.make_sim(self.robot, recipe.env.sim, recipe.num_envs)
        return RobotEnv(recipe.env, sim, recipe.make_task(self.robot, self.clips))


def _stored_run(kind: type[Recipe], options: TrainOptions, folder: RunFolder) -> Checkpoint:
    require(options.out, "--resume needs --out, the run folder to continue.")
    require(folder.exists, f"{folder.path} holds no run to resume. Drop --resume to start one.")
    source = folder.latest()
    require(source.recipe.name == kind.name, f"{folder.path} is a {source.recipe.name} run, not a {kind.name} run.")
    return source


def _initial_run(kind: type[Recipe], options: TrainOptions, folder: RunFolder) -> Checkpoint | None:
    folder.require_empty()
    kinds = " or ".join(kind.starts_from or [kind.name])
    if options.init is None:
        require(not kind.starts_from, f"{kind.name} starts from a {kinds} run. Give it with --init.")
        return None
    source = open_run(options.init)
    fits = source.recipe.name in (kind.starts_from or [kind.name])
    require(fits, f"{kind.name} starts from a {kinds} run, but {options.init} is a {source.recipe.name} run.")
    return source
