"""What one start of a run works on: a new run or a stored one."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import torch

from rl_ext.configs import canonical
from rl_ext.console import notify
from rl_ext.envs.gym_env import GymEnv, make_gym_env
from rl_ext.envs.robot_env import RobotEnv
from rl_ext.errors import UsageError, require
from rl_ext.motion.clip import Clip
from rl_ext.motion.options import ReadOptions
from rl_ext.motion.text import some
from rl_ext.policy.controller import play_interface
from rl_ext.recipes.gym import GymRecipe
from rl_ext.recipes.plain import differences, to_data
from rl_ext.recipes.recipe import LIMITS, Recipe, RobotRecipe
from rl_ext.runs.checkpoint import Checkpoint, header
from rl_ext.runs.layout import check_against_training, describe
from rl_ext.runs.motions import follows_clips, held_out, load_motions
from rl_ext.runs.run_folder import RunFolder, folder_of, open_run
from rl_ext.sim.placement import Placement
from rl_ext.sim.protocol import Backend
from rl_ext.sim.robot import Robot
from rl_ext.sim.world import World
from rl_ext.tasks.robots import load_robot
from rl_ext.training import inheritance
from rl_ext.training.memory import require_memory
from rl_ext.training.runner import Logger, Runner

Input = TypeVar("Input")

_DEFAULT_LIMITS = ("default_minutes", "default_steps")
_UNREMARKABLE = ("recipe", "agent", "applied_presets", "init", "robot", "motion", "init_std", *LIMITS, *_DEFAULT_LIMITS)


@dataclass(frozen=True)
class Session:
    """The inputs of a run, read and checked. Nothing is written yet."""

    recipe: Recipe
    """Its limits count from the run's very start."""
    folder: RunFolder
    placement: Placement
    world: World | None
    clips: Sequence[Clip]
    source: Checkpoint | None
    """The checkpoint that the run starts from, or resumes."""
    resumes: bool
    logger: Logger = "tensorboard"

    @classmethod
    def open(cls, recipe: Recipe, out: str | os.PathLike | None, resume: bool, placement: Placement) -> Self:
        require(out or not resume, "--resume needs --out, the run folder to continue.")
        folder = RunFolder(Path(out) if out else _new_folder(recipe.name))
        if isinstance(recipe, RobotRecipe) and not resume:
            described = recipe.motion or recipe.reading == ReadOptions()
            require(described, "--fps and its like describe the files of --motion. Add it, or drop them.")
        if folder.has_checkpoint:
            stored = folder.latest()
            if resume:
                return cls._resumed(_with_limits_from_now(recipe, stored), folder, placement, stored)
            if recipe.to_config() == stored.recipe.to_config() and not stored.is_finished:
                notify(f"{folder.path} holds this very run, unfinished, so it goes on.")
                return cls._resumed(recipe, folder, placement, stored)
        elif resume:
            # A job that a scheduler restarts gives the same command each time, the first included.
            require(recipe.is_limited, f"{folder.path} holds no run to resume. Drop --resume to start one.")
            notify(f"{folder.path} holds no checkpoint yet, so the run starts.")
        folder.require_free()
        return cls._new(recipe, folder, placement)

    @classmethod
    def _new(cls, recipe: Recipe, folder: RunFolder, placement: Placement) -> Self:
        source = open_run(recipe.init) if recipe.init else None
        inheritance.require_fit(recipe, source.recipe if source else None, recipe.init)
        if source:
            inheritance.require_same_networks(recipe, source.recipe, "--init", recipe.free_at_init)
        if not isinstance(recipe, RobotRecipe):
            return cls(recipe, folder, placement, None, [], source, resumes=False)
        robot = source.robot if source and not recipe.robot else load_robot(recipe.robot or "g1")
        if source:
            joints = source.robot.joint_names
            require(
                len(robot.joint_names) == len(joints),
                f"--init drives {len(joints)} joints, not {len(robot.joint_names)}. Drop --init or --robot.",
            )
            moved = [
                name for name, old in zip(robot.joint_names, joints, strict=True) if name != old and name in joints
            ]
            require(
                not moved, f"--init has {some(moved)} at other places in its order of joints. Drop --init or --robot."
            )
        clips = load_motions(recipe.motion, robot, recipe.reading) if recipe.motion else []
        return cls(recipe, folder, placement, _world(recipe, robot, source), clips, source, resumes=False)

    @classmethod
    def _resumed(cls, recipe: Recipe, folder: RunFolder, placement: Placement, stored: Checkpoint) -> Self:
        old = stored.recipe
        same_recipe = (canonical(recipe.name), recipe.agent) == (canonical(old.name), old.agent)
        require(same_recipe, f"{folder.path} is a {old.name} run, not a {recipe.name} run.")
        require(
            "random_state" in stored.data, f"{stored.path} holds only weights. Start a new run from it with --init."
        )
        inheritance.require_same_networks(recipe, old, "--resume")
        for name in ("init", "init_std", "env_id"):  # They act only as a run begins.
            value = getattr(recipe, name, None)
            flag = f"--{name.replace('_', '-')}"
            require(
                value in (None, getattr(old, name, None)), f"{folder.path} did not begin with {flag} {value}. Drop it."
            )
        recipe = replace(recipe, init=old.init)
        if not (isinstance(recipe, RobotRecipe) and isinstance(old, RobotRecipe)):
            return cls(recipe, folder, placement, None, [], stored, resumes=True)

        named = recipe.robot
        robot = _again(named, old.robot, lambda: load_robot(str(named)))
        same_robot = robot is None or robot.same_as(stored.robot)
        require(same_robot, f"{folder.path} learns on another robot. Drop --robot, or start a new run with --init.")
        has_clips = follows_clips(recipe.task) or old.motion
        require(has_clips or not recipe.motion, f"{folder.path} learns from no clips. Drop --motion.")
        described = recipe.motion or recipe.reading == old.reading
        require(described, "--fps and its like describe the files of --motion, and --resume keeps a run's clips.")
        clips = _clips_to_resume(recipe, old, folder, stored.robot) if has_clips else []
        recipe = replace(recipe, robot=old.robot or recipe.robot, motion=old.motion or recipe.motion)
        return cls(recipe, folder, placement, _world(recipe, stored.robot, stored), clips, stored, resumes=True)

    @property
    def held_out_clips(self) -> list[Clip]:
        return held_out(self.recipe, self.clips) if isinstance(self.recipe, RobotRecipe) else []

    @property
    def learned_clips(self) -> list[Clip]:
        held = self.held_out_clips
        return [clip for clip in self.clips if clip not in held]

    def changes(self) -> list[str]:
        """Return how the settings differ from those of the source."""
        if self.source is None:
            return []
        before, after = (recipe.to_config() for recipe in (self.source.recipe, self.recipe))
        same_recipe = canonical(before["recipe"]) == canonical(after["recipe"])
        keys = [key for key in after if key not in _UNREMARKABLE] if same_recipe else ["env"]
        return differences({key: before.get(key) for key in keys}, {key: after.get(key) for key in keys})

    def introduction(self) -> list[str]:
        """Return what a user should hear before the run begins."""
        recipe = self.recipe
        lines = [f"Training {recipe.name} on {self.placement}, into {self.folder.path}"]
        lines += [self.placement.notice] if self.placement.notice else []
        lines += [f"Presets: {', '.join(recipe.presets)}."] if recipe.presets else []
        if self.source and not self.resumes:
            lines.append(f"From {recipe.init} it takes: {', '.join(self._taken(self.source))}.")
        if changes := self.changes():
            lines.append(f"Changed from {'the stored run' if self.resumes else recipe.init}: {'; '.join(changes)}.")
        for title, clips in (("Clips", self.learned_clips), ("Held out", self.held_out_clips)):
            if clips:
                seconds = sum(clip.duration for clip in clips)
                lines.append(f"{title}: {some([clip.name for clip in clips])} ({seconds:.1f} s).")
        return lines + (self.world.robot.notices if self.world else [])

    def make_runner(self, log: bool = True) -> Runner:
        """Build the environment and the algorithm, with the weights that they start from."""
        recipe = self.recipe
        seed = recipe.seed + 1009 * int(os.getenv("RANK", "0"))
        torch.manual_seed(seed)
        log_dir = str(self.folder.path) if log else None
        runner = Runner(self.make_env(seed), recipe, self.placement, log_dir, self.logger)
        if self.source and self.resumes:
            self._restore(runner, self.source)
        elif self.source:
            for notice in inheritance.initialise(runner, self.source):
                notify(notice)
        return runner

    def make_env(self, seed: int = 0) -> RobotEnv | GymEnv:
        recipe = self.recipe
        require_memory(recipe, self.placement.device)
        if isinstance(recipe, GymRecipe):
            return make_gym_env(recipe.env_id, recipe.num_envs, seed)
        assert isinstance(recipe, RobotRecipe) and self.world
        env = RobotEnv(recipe.env, recipe.task, self.world, self.learned_clips, self.placement, recipe.num_envs)
        require(env.scene.motions_were_read or not self.clips, f"{recipe.name} learns from no clips. Drop --motion.")
        return env

    def header(self, env: RobotEnv | GymEnv) -> dict[str, Any]:
        """Return what makes this run's checkpoints whole."""
        recipe = self.recipe
        if not (isinstance(recipe, RobotRecipe) and isinstance(env, RobotEnv) and self.world):
            return header(recipe, None, None)
        task = recipe.play_task
        world = World(self.world.robot, task.objects, task.terrain, self.world.pack())
        statistics = {name: value.cpu() for name, value in env.statistics.items()}
        interface = play_interface(recipe, world, self.learned_clips, statistics)
        if self.source:
            inheritance.check_kept_terms(self.source, recipe)
        layout = describe(env.columns, interface)
        check_against_training(layout, interface, env)
        return header(recipe, self.world, layout)

    def _taken(self, source: Checkpoint) -> list[str]:
        taken = {"the weights": True}
        recipe = self.recipe
        if isinstance(recipe, RobotRecipe) and isinstance(source.recipe, RobotRecipe):
            folder = folder_of(source)
            taken["the robot"] = recipe.robot is None
            taken["the physics"] = recipe.env.sim == source.recipe.env.sim
            taken["the task"] = recipe.task == source.recipe.task
            taken["the clips"] = bool(folder and folder.path in [Path(motion).resolve() for motion in recipe.motion])
        return [what for what in taken if taken[what]]

    def _restore(self, runner: Runner, stored: Checkpoint) -> None:
        advice = "--resume keeps those. To change them, start a new run with --init."
        old = stored.recipe
        if isinstance(runner.env, RobotEnv) and isinstance(old, RobotRecipe) and isinstance(self.recipe, RobotRecipe):
            before = _meaning(inheritance.stored_columns(stored), old)
            changes = differences(before, _meaning(runner.env.columns, self.recipe))
            require(not changes, f"These change what the weights read or do: {'; '.join(changes)}. {advice}")
        try:
            runner.restore(stored.data)
        except RuntimeError as error:
            cause = str(error).splitlines()[-1].strip()[:200]
            raise UsageError(f"These settings change the weights' shapes ({cause}). {advice}") from None
        rate = self.recipe.runner_cfg()["algorithm"]["learning_rate"]
        if rate != old.runner_cfg()["algorithm"]["learning_rate"]:  # An adaptive schedule would go on from its own.
            runner.alg.set_learning_rate(rate)
        if self.recipe.seed != old.seed:
            torch.manual_seed(self.recipe.seed + 1009 * runner.gpu_global_rank)


def place(recipe: Recipe, device: str | None, backend: Backend | None, threads: int | None) -> Placement:
    has_robot = isinstance(recipe, RobotRecipe)
    require(has_robot or not backend, f"{recipe.name} has no robot. Drop --backend.")
    require(device in (None, "cpu", "cuda"), f"--device is cpu or cuda, not {device!r}.")
    require(backend in (None, "native", "warp"), f"--backend is native or warp, not {backend!r}.")
    return Placement.choose(device or (None if has_robot else "cpu"), backend, threads)


def make_env(recipe: Recipe, device: str | None = None, threads: int | None = None) -> RobotEnv | GymEnv:
    """Return a recipe's `VecEnv` alone, for a runner of the caller's."""
    return Session.open(recipe, None, False, place(recipe, device, None, threads)).make_env(recipe.seed)


def _new_folder(name: str) -> Path:
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    candidates = (Path("runs") / (f"{stem}-{count}" if count > 1 else stem) for count in range(1, 1000))
    return next(path for path in candidates if not path.exists())


def _with_limits_from_now(recipe: Recipe, stored: Checkpoint) -> Recipe:
    if not recipe.is_limited:
        return recipe.replace(**{name: getattr(stored.recipe, name) for name in (*LIMITS, *_DEFAULT_LIMITS)})
    progress = stored.progress
    used = {"minutes": progress.seconds / 60, "iterations": progress.iterations, "steps": progress.steps}
    return recipe.replace(**{name: getattr(recipe, name) + used[name] for name in LIMITS if getattr(recipe, name)})


def _again(given: object, stored: object, load: Callable[[], Input]) -> Input | None:
    """Return an input that a resume names. None stands for the run's own copy, also once its source is gone."""
    try:
        return load() if given else None
    except UsageError:
        if given == stored:
            return None
        raise


def _clips_to_resume(recipe: RobotRecipe, old: RobotRecipe, folder: RunFolder, robot: Robot) -> list[Clip]:
    given = _again(recipe.motion, old.motion, lambda: load_motions(recipe.motion, robot, recipe.reading))
    other_motions = f"{folder.path} learns other motions, or at another rate. Drop --motion, or use --init."
    if given and not folder.has_clips:
        names = list(folder.record()["motions"].values()) if folder.exists else None
        require(
            names in (None, [clip.name for clip in given]), f"{folder.path} learns {some(names or [])}. Give those."
        )
        return given
    own = folder.clips()
    same = given is None or [(c.fps, c.qpos.tobytes()) for c in given] == [(c.fps, c.qpos.tobytes()) for c in own]
    require(same, other_motions)
    return own


def _world(recipe: RobotRecipe, robot: Robot, source: Checkpoint | None) -> World:
    """An object that `source` has from the same file needs that file no more."""
    files = {}
    if source and isinstance(source.recipe, RobotRecipe):
        for name, stored in source.recipe.task.objects.items():
            if name in recipe.task.objects and recipe.task.objects[name].mjcf == stored.mjcf:
                files[name] = source.data["objects"].get(name)
    return World(robot, recipe.task.objects, recipe.task.terrain, files)


def _meaning(columns: inheritance.Columns, recipe: RobotRecipe) -> dict[str, Any]:
    """Return what weights depend on: each group's terms in order, with their kinds and widths, and the action."""
    terms = to_data(recipe.task.observations)
    meaning: dict[str, Any] = {"task.action.base": recipe.task.action.base}
    for group, widths in columns.items():
        for index, (name, width) in enumerate(widths.items()):
            meaning[name] = f"({terms.get(name, {}).get('kind', 'draws')}, {width} wide, number {index + 1} of {group})"
    return meaning
