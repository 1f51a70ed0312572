"""Changes to a clip. Each returns a new one."""

from dataclasses import replace

import numpy as np

from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.motion.limbs import depths, posed
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.sim.robot import Robot


def mirror_map(robot: Robot) -> tuple[np.ndarray, np.ndarray]:
    """Return `(order, signs)`, both [J]: the mirror image of `angles` is `signs * angles[order]`."""
    data = posed(robot, np.concatenate([robot.standing[:7], np.zeros(len(robot.joint_names))]))
    anchors, axes = data.xanchor[1:], data.xaxis[1:]
    depth = depths(robot)
    alignment = (axes * [-1, 1, -1]) @ axes.T  # An axis of rotation reflects with the opposite signs to a point.
    distance = np.linalg.norm((anchors * [1, -1, 1])[:, None] - anchors, axis=-1)
    mismatch = distance + 1 - np.abs(alignment) + np.abs(depth[:, None] - depth)
    order = mismatch.argmin(1)
    lone = [name for name, best in zip(robot.joint_names, mismatch.min(1), strict=True) if best > 0.01]
    require(not lone, f"Cannot mirror: the robot has no joint at the mirror image of {', '.join(lone)}.")
    return order, np.sign(alignment[np.arange(len(order)), order])


def mirrored(clip: Clip, robot: Robot) -> Clip:
    """Swap left and right, by reflection in the plane y = 0. The name gains "_mirrored"."""
    order, signs = mirror_map(robot)
    qpos = clip.qpos[:, [*range(7), *(7 + order)]] * np.array([1, -1, 1, 1, -1, 1, -1, *signs], clip.qpos.dtype)
    return replace(clip, name=f"{clip.name}_mirrored", qpos=qpos)


def trimmed(clip: Clip, first: int, last: int) -> Clip:
    """Keep the frames from `first` to `last`, both included."""
    require(
        0 <= first < last < len(clip.qpos),
        f"Cannot keep frames {first} to {last}: {clip.name} has frames 0 to {len(clip.qpos) - 1}, and needs two.",
    )
    return replace(clip, qpos=clip.qpos[first : last + 1])


def grounded(clip: Clip, robot: Robot) -> Clip:
    """Shift the whole clip so that the median height of the lower sole is zero. Jumps stay jumps."""
    qpos = clip.qpos.copy()
    qpos[:, 2] -= np.median(forward_kinematics(robot, qpos, ()).sole_height.min(1))
    return replace(clip, qpos=qpos)


def clamped(clip: Clip, robot: Robot) -> Clip:
    """Bring every joint angle within its limits."""
    qpos = clip.qpos.copy()
    qpos[:, 7:] = np.clip(qpos[:, 7:], *robot.joint_limits.T)
    return replace(clip, qpos=qpos)
