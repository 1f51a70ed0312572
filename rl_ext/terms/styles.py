"""One motion as another performer or another retargeter might have given it."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from rl_ext.envs.stride import feet_when_standing
from rl_ext.motion.clip import Clip
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.sim.robot import Robot

_ARM_SPREAD = 0.3  # rad
_WAIST_SPREAD = 0.12  # rad
_LEG_WANDER = 0.08  # Deviation, rad. It takes the clip off its balance, which the robot must then find for itself.
_TIPTOE = (-0.4, 0.4)  # rad, of the ankles. A draw under 0 leaves the feet flat.
_STRAIGHTENING = (-0.1, 0.8)  # Share of a knee's bend that is taken away.
_MOST_BEND = 0.7  # rad. A deeper crouch is part of the motion, and not of its style.
_HEIGHTS = (-0.025, 0.045)  # Over the floor, as shares of the standing height. Clips float more than they sink.
_HEIGHT_WANDER = 0.015  # Deviation, as a share of the standing height.
_SLIDE = 0.25  # Deviation of the root's false speed, in standing heights a second.
_WANDER_SECONDS = 0.4
_SLIDE_SECONDS = 0.15
_LEG_SECONDS = 0.5


def restyled(clips: list[Clip], robot: Robot, amount: float) -> list[Clip]:
    """Give each clip its own carriage of the arms, the waist and the legs, and feet that float and slide."""
    rng = np.random.default_rng(0)  # A resumed run must get the same clips.
    lifts = feet_when_standing(robot)[1][:, 2]  # [feet, J]: the joint moves that shorten each leg.
    model = robot.model
    bodies = model.dof_bodyid[robot.joint_dofs]
    in_legs = np.isin(bodies, robot.carriers(robot.feet))
    in_waist = np.isin(bodies, robot.carriers([robot.anchor]))
    spreads = np.where(in_waist, _WAIST_SPREAD, _ARM_SPREAD) * ~in_legs

    def restyle(clip: Clip) -> Clip:
        qpos = clip.qpos.astype(float)
        joints = qpos[:, 7:]
        joints += amount * rng.uniform(-spreads, spreads)
        uprightness = (1 - 2 * (qpos[:, 4] ** 2 + qpos[:, 5] ** 2)).clip(min=0) ** 2  # A lying robot keeps its legs.
        share = amount * rng.uniform(*_STRAIGHTENING) * uprightness
        tiptoe = amount * max(rng.uniform(*_TIPTOE), 0) * uprightness
        for lift in lifts:
            knee = np.abs(lift).argmax()
            straight = robot.joint_limits[knee, int(lift[knee] < 0)]
            bend = np.abs(joints[:, knee] - straight).clip(max=_MOST_BEND)
            joints -= np.outer(share * bend, lift / abs(lift[knee]))
            ankle = np.flatnonzero(np.abs(lift) > abs(lift[knee]) / 4)[-1]  # The last joint that helps to lift.
            joints[:, ankle] -= tiptoe * np.sign(lift[ankle])
        leg_wander = _LEG_WANDER * _smooth_noise(rng, (len(qpos), in_legs.sum()), _LEG_SECONDS * clip.fps)
        joints[:, in_legs] += amount * rng.random() * leg_wander
        np.clip(joints, *robot.joint_limits.T, out=joints)
        before, after = (forward_kinematics(robot, poses, []).sole_height.min(1) for poses in (clip.qpos, qpos))
        size = amount * robot.cfg.standing_height
        unsteadiness = size * rng.random()
        wander = _HEIGHT_WANDER * _smooth_noise(rng, (len(qpos),), _WANDER_SECONDS * clip.fps)
        qpos[:, 2] += before - after + size * rng.uniform(*_HEIGHTS) + unsteadiness * wander
        slide = _SLIDE * _smooth_noise(rng, (len(qpos), 2), _SLIDE_SECONDS * clip.fps)
        qpos[:, :2] += unsteadiness * slide.cumsum(0) / clip.fps
        return replace(clip, qpos=qpos.astype(np.float32))

    return [restyle(clip) for clip in clips]


def _smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], frames: float) -> np.ndarray:
    """Return [T, ...] of about unit deviation, which changes over so many `frames`."""
    return gaussian_filter1d(rng.standard_normal(shape), frames, axis=0) * np.sqrt(2 * np.sqrt(np.pi) * frames)
