"""A file's performance, whether it holds a human or another robot."""

from pathlib import Path

from rl_ext.errors import UsageError, require
from rl_ext.motion.options import ReadOptions
from rl_ext.motion.readers.detect import read_path
from rl_ext.motion.retarget import ground
from rl_ext.motion.retarget.figure import Figure
from rl_ext.motion.retarget.files import read_human
from rl_ext.motion.retarget.human import Told, perform
from rl_ext.motion.retarget.options import HumanOptions
from rl_ext.motion.retarget.performance import Performance
from rl_ext.motion.retarget.skeleton import check_length
from rl_ext.motion.text import plain
from rl_ext.sim.robot import Robot

__all__ = ["Told", "read_source"]


def read_source(path: Path, options: HumanOptions, source_robot: Robot | None = None) -> tuple[Performance, Told]:
    """Return the motion in a file, on the floor, and how it was read."""
    if skeleton := read_human(path, options):
        return perform(skeleton, options)
    no_human = "It is not BVH, SMPL parameters (poses and trans) or Kimodo's human skeleton"
    if source_robot is None:
        raise UsageError(f"{no_human}.")
    try:
        readings = read_path(path, source_robot, ReadOptions(fps=options.fps))
    except UsageError as error:
        reason = str(error).removeprefix(f"{plain(path)}: ")
        raise UsageError(f"{no_human}. Nor is it a clip of --from-robot: {reason}") from None
    require(len(readings) == 1, f"It holds {len(readings)} clips. Split it with `rl-ext motion convert --out DIR`.")
    clip = readings[0].clip
    check_length(len(clip.qpos), source_robot.model.nbody, clip.fps)
    notes = ["it is a robot's clip, not a human's", *readings[0].notes]
    figure = Figure(source_robot)
    performance = figure.perform(clip.qpos, clip.fps)
    floor = None if options.floor is None else options.floor * figure.to_adult
    performance, floor = ground.grounded(performance, floor, notes)
    limbs = "the limbs that end in " + ", ".join([*source_robot.cfg.feet, *source_robot.cfg.hands])
    return performance, Told(readings[0].layout, limbs, "z", "m", round(floor / figure.to_adult, 3), notes)
