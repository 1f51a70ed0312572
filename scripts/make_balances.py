"""Write clips of a G1 that kicks, balances and pivots on one leg. Usage: make_balances.py FOLDER COUNT

Motion capture of daily life has little of this, so a tracker that knows only that puts a raised foot down too soon.
Most are off their balance, as retargeted clips are: a person's hips are narrower, and need less of a shift to the side.
"""

import numpy as np
from made_clips import is_too_fast, passes_through_itself, ramps_over, upper_bodies, write_clips
from scipy.interpolate import PchipInterpolator
from scipy.ndimage import gaussian_filter1d, maximum_filter1d
from scipy.spatial.transform import Rotation

from rl_ext.motion.footsteps import FPS, pendulum_path, rotate
from rl_ext.motion.walking import centre_of_mass, legs_of, place_feet
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.sim.robot import Robot

LIFT_OFF = 1.1  # s
# The raised leg is the left one: its hip's pitch, roll and yaw, its knee, and its ankle's pitch and roll.
RAISED_LEG = ((-2.1, 0.0, -0.4, 0.1, -0.4, -0.1), (0.7, 1.3, 0.9, 1.9, 0.4, 0.1))
OFF_BALANCE = ((-0.04, -0.02), (0.09, 0.14))  # m from the standing foot, forwards and towards the raised leg.
SHORTER_LEG = np.array([-4.0, 0.0, 0.0, 8.0, -4.0, 0.0])  # rad for each metre.
FOLDED_LEG = np.array([-0.8, 0.2, 0.0, 1.5, -0.3, 0.0])


def random_clip(rng: np.random.Generator, g1: Robot) -> np.ndarray | None:
    """Return poses that go from both feet to the right one and back, or None if the robot cannot take them."""
    is_kick = rng.random() < 0.55
    gaps = rng.uniform(*(0.22, 0.42) if is_kick else (0.4, 1.0), rng.integers(3, 5 if is_kick else 6))
    knots = LIFT_OFF + np.r_[0, gaps.cumsum()]
    times = np.arange(round((knots[-1] + 1.2) * FPS)) / FPS
    ramp = ramps_over(times)

    def through(first: np.ndarray, middle: np.ndarray, last: np.ndarray) -> np.ndarray:
        path = PchipInterpolator(knots, np.vstack([first, middle, last]))(times.clip(knots[0], knots[-1]))
        return gaussian_filter1d(path, 0.04 * FPS, axis=0)

    keys = rng.uniform(*RAISED_LEG, (len(gaps) - 1, 6))
    if is_kick:
        keys[rng.integers(len(keys)), [0, 3]] = rng.uniform((-2.1, 0.1), (-0.9, 0.6))
    # The trunk leans away from the leg.
    leans = rng.uniform(0, 0.45) * np.c_[keys[:, 0].clip(max=0) / 2 + 3 * keys[:, 0].clip(min=0), keys[:, 1]]
    leans[:, 1] += rng.uniform(0, 0.3)
    tilt = through(np.zeros(2), leans + rng.uniform(-0.1, 0.1, leans.shape), np.zeros(2))
    turn = rng.choice([0.3, 1.0]) * rng.uniform(-3, 3) * gaps.sum()
    yaw = turn * ramp(knots[0] - 0.1, gaps.sum() + 0.1)
    root = Rotation.from_euler("ZYX", np.c_[yaw, tilt])

    qpos = np.tile(g1.standing, (len(times), 1))
    qpos[:, 3:7] = root.as_quat(scalar_first=True)
    carriage = upper_bodies(rng, len(knots))
    qpos[:, 7 + 12 :] += ramp(0, 0.8)[:, None] * through(carriage[0], carriage[1:-1], carriage[-1])
    before, after = rng.uniform((-0.38, 0.14), (0.38, 0.46), (2, 2))  # From the right foot to the left.
    crouches = rng.uniform(-0.03, rng.choice([0.0, 0.1], p=[0.7, 0.3]), (len(knots), 1))
    crouches[[0, -1], 0] += 0.025 + 0.45 * np.square([before, after]).sum(1)  # So that both feet reach the floor.
    qpos[:, 2:3] -= (times > 0)[:, None] * through(crouches[0], crouches[1:-1], crouches[-1])

    legs = legs_of(g1)
    feet = np.zeros((len(times), 2, 5))
    feet[:, 0, :2] = rotate(before + ramp(knots[0], gaps.sum())[:, None] * (after - before), yaw)
    feet[:, :, 2] = yaw[:, None]
    shift = rng.uniform(0.12, 0.4)  # s, in which the weight goes from both feet to one.
    on_one = ramp(knots[0] - shift, shift) - ramp(knots[-1], shift)
    pressure = (1 - on_one[:, None]) * feet[:, 0, :2] / 2 + rotate(np.array([0.03, 0.0]), yaw)
    pressure += on_one[:, None] * rotate(rng.uniform(*OFF_BALANCE), yaw)
    raised = (ramp(knots[0] - 0.03, 0.28) - ramp(knots[-1] - 0.25, 0.28))[:, None]
    free_leg = through(FOLDED_LEG, keys, FOLDED_LEG)
    qpos[:, :2] = pressure
    for _ in range(4):
        qpos[:, 7 : 7 + 12] = g1.standing[7 : 7 + 12]
        place_feet(legs, qpos, root, feet)
        qpos[:, 7 + legs[0].joints] += raised * (free_leg - qpos[:, 7 + legs[0].joints])
        poses = qpos.copy()
        sunk = (0.02 - forward_kinematics(g1, qpos, ()).sole_height[:, :1]).clip(min=0) * raised
        free_leg += gaussian_filter1d(maximum_filter1d(sunk, FPS // 5, axis=0), 0.05 * FPS, axis=0) * SHORTER_LEG
        com = centre_of_mass(g1, qpos)
        qpos[:, :2] += pendulum_path(pressure, np.r_[com[1, 2], com[1:, 2]]) - com[:, :2]
    poses = poses[1:]  # Frame 0 only gave the floor's height.
    poses[:, 7:] = poses[:, 7:].clip(*g1.joint_limits.T)
    return poses if is_feasible(g1, poses) else None


def is_feasible(g1: Robot, poses: np.ndarray) -> bool:
    raised, planted = forward_kinematics(g1, poses, ()).sole_height.T
    is_on_floor = raised.min() > -0.02 and np.abs(planted).max() < 0.035
    return is_on_floor and not is_too_fast(poses) and not passes_through_itself(g1, poses)


if __name__ == "__main__":
    write_clips("balance", random_clip)
