"""The clips of a run, and of what a user names beside one."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from rl_ext.console import notify
from rl_ext.envs.task_cfg import TaskCfg
from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.motion.options import ReadOptions
from rl_ext.motion.sources import load_clips
from rl_ext.motion.text import some
from rl_ext.recipes.recipe import RobotRecipe
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.runs.run_folder import RunFolder, folder_of
from rl_ext.sim.robot import Robot
from rl_ext.terms import MotionReference


def follows_clips(task: TaskCfg) -> bool:
    return any(isinstance(command, MotionReference) for command in task.commands.values())


def load_motions(
    motions: Sequence[str], robot: Robot, reading: ReadOptions, tell: Callable[[str], None] = notify
) -> list[Clip]:
    """Read `motions`. A run folder among them stands for the clips that it stores."""
    runs = [motion for motion in motions if RunFolder(Path(motion)).exists]
    clips = [clip for run in runs for clip in RunFolder(Path(run)).clips()]
    for clip in clips:
        fits = list(clip.joint_names) == robot.joint_names
        require(fits, f"The clips of {' and '.join(runs)} are for other joints than this robot's. Give --motion.")
    files = [motion for motion in motions if motion not in runs]
    require(files or reading == ReadOptions(), "A run's own clips are read as they are. Drop --fps and its like.")
    clips += load_clips(files, robot, reading, tell) if files else []
    names = [clip.name for clip in clips]
    require(len(set(names)) == len(names), "A run and another --motion hold clips of one name. Drop or rename one.")
    return clips


def held_out(recipe: RobotRecipe, clips: Sequence[Clip]) -> list[Clip]:
    """Return those of a run's `clips` that it only scores."""
    if not recipe.held_out:
        return []
    require(follows_clips(recipe.play_task), f"A {recipe.name} policy follows no clip. Drop --held-out.")
    for pattern in recipe.held_out:
        found = any(fnmatchcase(clip.name, pattern) for clip in clips)
        require(found, f"--held-out {pattern!r} matches no clip's name. They are: {some([c.name for c in clips])}.")
    held = [clip for clip in clips if any(fnmatchcase(clip.name, pattern) for pattern in recipe.held_out)]
    require(len(held) < len(clips), "--held-out matches every clip, and leaves none to learn. Narrow it.")
    return held


def own_clips(checkpoint: Checkpoint) -> list[Clip]:
    """Return the clips that a checkpoint's folder still holds."""
    folder = folder_of(checkpoint)
    return folder.clips() if folder and folder.has_clips else []


def clips_for(checkpoint: Checkpoint, motions: Sequence[str] = (), reading: ReadOptions = ReadOptions()) -> list[Clip]:
    """Return the clips to try a policy on: `motions`, else its run's own, else the built-in gaits."""
    recipe = checkpoint.recipe
    require(
        motions or reading == ReadOptions(), "--fps and its like describe the files of --motion. Add it, or drop them."
    )
    if not (isinstance(recipe, RobotRecipe) and follows_clips(recipe.play_task)):
        require(not motions, f"A {recipe.name} policy follows no clip. Drop --motion.")
        # A user's own terms may read the run's clips.
        return own_clips(checkpoint) if isinstance(recipe, RobotRecipe) and not follows_clips(recipe.task) else []
    if motions:
        return load_motions(motions, checkpoint.robot, reading)
    if clips := own_clips(checkpoint):
        return clips
    notify("This checkpoint comes with no motions, so it uses the built-in gaits. --motion chooses others.")
    return load_motions(["builtin:gaits"], checkpoint.robot, reading)
