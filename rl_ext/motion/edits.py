"""Changes to a clip. Each returns a new one."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.motion.ground import body_heights
from rl_ext.motion.limbs import depths, posed
from rl_ext.sim.kinematics import heading
from rl_ext.sim.robot import Robot

_SEAM = 0.25  # s over which a cycle fades from the end of the one before.
_LEAD_OUT = 1.2  # s
_MOST_FRAMES = 2_000_000


def mirror_map(robot: Robot) -> tuple[np.ndarray, np.ndarray]:
    """Return `(order, signs)`, both [J]: the mirror image of `angles` is `signs * angles[order]`."""
    data = posed(robot, np.concatenate([robot.standing[:7], np.zeros(len(robot.joint_names))]))
    hinges = [robot.model.joint(name).id for name in robot.joint_names]
    anchors = data.xanchor[hinges]
    axes = data.xaxis[hinges]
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


def at_speed(clip: Clip, speed: float) -> Clip:
    """Play the clip `speed` times as fast. The name gains that factor."""
    return replace(clip, name=f"{clip.name}_x{speed:g}", fps=clip.fps * speed)


def trimmed(clip: Clip, first: int, last: int) -> Clip:
    """Keep the frames from `first` to `last`, both included."""
    require(
        0 <= first < last < len(clip.qpos),
        f"Cannot keep frames {first} to {last}: {clip.name} has frames 0 to {len(clip.qpos) - 1}, and needs two.",
    )
    return replace(clip, qpos=clip.qpos[first : last + 1], loops=False)


def grounded(clip: Clip, robot: Robot) -> Clip:
    """Shift the whole clip so that the median height of its lowest point is zero. Jumps stay jumps."""
    qpos = clip.qpos.copy()
    qpos[:, 2] -= np.median(body_heights(robot, qpos).min(1))
    return replace(clip, qpos=qpos)


def clamped(clip: Clip, robot: Robot) -> Clip:
    """Bring every joint angle within its limits."""
    qpos = clip.qpos.copy()
    qpos[:, 7:] = np.clip(qpos[:, 7:], *robot.joint_limits.T)
    return replace(clip, qpos=qpos)


def placed(clip: Clip, x: float, y: float, yaw: float) -> Clip:
    """Move and turn the clip so that it starts at (`x`, `y`), with the heading `yaw` in radians."""
    turn = Rotation.from_quat(clip.qpos[:, 3:7], scalar_first=True)
    change = Rotation.from_euler("z", yaw) * heading(turn[0]).inv()
    qpos = clip.qpos.copy()
    qpos[:, :3] = change.apply(qpos[:, :3] - qpos[0, :3] * [1, 1, 0]) + np.array([x, y, 0])
    qpos[:, 3:7] = (change * turn).as_quat(scalar_first=True)
    return replace(clip, qpos=qpos)


def repeated(clip: Clip, times: int) -> Clip:
    """Join `times` cycles of a clip that ends in the pose that it begins in. Each goes on from the one before."""
    require(
        1 <= times <= _MOST_FRAMES // len(clip.qpos), f"--repeat must be from 1 to {_MOST_FRAMES // len(clip.qpos)}."
    )
    gaps = np.abs(clip.qpos[-1, 7:] - clip.qpos[0, 7:])
    require(
        gaps.max() < 0.6,
        f"{clip.name} does not end as it begins: {clip.joint_names[gaps.argmax()]} differs by {gaps.max():.1f} rad. "
        "Cut one cycle out of it with --trim.",
    )
    turning = _yaw(clip.qpos[-1]) - _yaw(clip.qpos[0])
    if np.cos(turning) > np.cos(0.1):  # A straight stride, whose sway would add up to a circle.
        turning = 0.0
    fade = np.linspace(1, 0, min(max(round(_SEAM * clip.fps), 2), len(clip.qpos)))[:, None]
    cycles = [clip.qpos]
    for count in range(1, times):
        end = cycles[-1][-1]
        qpos = placed(clip, end[0], end[1], _yaw(clip.qpos[0]) + count * turning).qpos
        qpos[:, 3:7] *= np.where(qpos[:, 3:7] @ end[3:7] < 0, -1, 1)[:, None]
        qpos[: len(fade)] += fade * (end - qpos[0])
        qpos[:, 3:7] /= np.linalg.norm(qpos[:, 3:7], axis=1, keepdims=True)
        cycles.append(qpos[1:])
    return replace(clip, qpos=np.concatenate(cycles))


def with_lead_out(clip: Clip, robot: Robot) -> Clip:
    """Add an end in which the root slows to rest while the body eases into the standing pose.

    It holds no footsteps: a tracker finds its own.
    """
    last = clip.qpos[-1].astype(np.float64)
    frames = min(max(round(0.2 * clip.fps), 1), len(clip.qpos) - 1)
    velocity = (last[:2] - clip.qpos[-1 - frames, :2]) * clip.fps / frames
    phase = np.linspace(0, 1, max(round(_LEAD_OUT * clip.fps), 2) + 1)[1:, None]
    standing = placed(replace(clip, qpos=robot.standing[None]), last[0], last[1], _yaw(last)).qpos[0]
    standing[3:7] *= np.copysign(1, standing[3:7] @ last[3:7])
    qpos = last + phase**2 * (3 - 2 * phase) * (standing - last)
    qpos[:, :2] += velocity * _LEAD_OUT * (phase - phase**2 / 2)
    qpos[:, 3:7] /= np.linalg.norm(qpos[:, 3:7], axis=1, keepdims=True)
    clearance = body_heights(robot, np.vstack([last, qpos])).min(1)
    qpos[:, 2] += clearance[0] * (1 - phase[:, 0]) ** 4 - clearance[1:]
    return replace(clip, qpos=np.concatenate([clip.qpos, qpos], dtype=clip.qpos.dtype), loops=False)


def _yaw(pose: np.ndarray) -> float:
    return float(heading(Rotation.from_quat(pose[3:7], scalar_first=True)).as_rotvec()[2])
