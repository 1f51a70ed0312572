"""Write clips of a G1 that jumps and hops, in any direction and with turns. Usage: make_jumps.py FOLDER COUNT

Motion capture of daily life has few jumps, and a person's are often higher than the robot can follow.
"""

import numpy as np
from made_clips import is_too_fast, passes_through_itself, ramps_over, upper_bodies, write_clips
from scipy.interpolate import CubicHermiteSpline, PchipInterpolator
from scipy.spatial.transform import Rotation

from rl_ext.motion.footsteps import FPS, pendulum_path, rotate
from rl_ext.motion.walking import centre_of_mass, legs_of, place_feet
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.sim.robot import Robot

FIRST_CROUCH = 1.3  # s
FALL = 9.6  # m/s^2. At gravity's own, the pendulum has no solution in the air.


def random_clip(rng: np.random.Generator, g1: Robot) -> np.ndarray | None:
    """Return poses of up to four jumps in a row, or None if the robot cannot take them."""
    is_hop = rng.random() < 0.3
    count = rng.integers(1, 5)
    flights = rng.uniform(0.14, 0.28 if is_hop else 0.44) * rng.uniform(0.8, 1, count)
    push = rng.uniform(0.13, 0.28)  # s, from the deepest crouch to the take-off, and from the landing to the next.
    take_offs = FIRST_CROUCH + push + np.r_[0, (flights + 2 * push).cumsum()[:-1]]
    landings = take_offs + flights
    end = landings[-1] + push + 1.2
    times = np.arange(round(end * FPS)) / FPS
    ramp = ramps_over(times)

    speeds = FALL * flights / 2
    depths = 0.6 * push * speeds
    keys = [(0.0, 0.0, 0.0), (FIRST_CROUCH - 0.55, -0.01, 0.0), (FIRST_CROUCH, -depths[0], 0.0)]  # Time, rise, speed.
    for take_off, landing, speed, depth in zip(take_offs, landings, speeds, depths, strict=True):
        keys += [(take_off, 0.01, speed), (landing, 0.01, -speed), (landing + push, -depth, 0.0)]
    rise = CubicHermiteSpline(*np.array([*keys, (end - 0.6, -0.01, 0.0), (end, -0.01, 0.0)]).T)(times)

    flown = np.array([ramp(begin, seconds) for begin, seconds in zip(take_offs, flights, strict=True)]).T  # [T, jumps]
    turns = rng.choice([0.3, 3.5], p=[0.6, 0.4]) * rng.uniform(-1, 1) * flights
    yaw = flown @ turns
    velocity = rng.choice([0.2, 1.0], p=[0.3, 0.7]) * rng.uniform((-0.8, -1.0), (2.2, 1.0))
    place = flown @ rotate(np.outer(flights, velocity), turns.cumsum())
    widths = rng.uniform(0.09, 0.19, count + 1)
    left = rotate(np.outer(widths[0] + flown @ np.diff(widths), (0, 1)), yaw)
    in_air = (4 * flown * (1 - flown)).sum(1)
    feet = np.zeros((len(times), 2, 5))
    feet[:, :, :2] = place[:, None] + np.stack([left, -left], 1)
    feet[:, :, 2] = yaw[:, None]
    feet[:, :, 3] = ((rise - 0.01).clip(min=0) + rng.uniform(0, 0.08) * in_air)[:, None]
    on_one = is_hop * (ramp(0.3, 0.4) - ramp(end - 0.6, 0.4))
    raised = is_hop * (ramp(0.7, 0.3) - ramp(end - 0.9, 0.3))
    feet[:, 0, 3] += raised * rng.uniform(0.1, 0.2)
    feet[:, 0, :2] += rotate(np.outer(raised, (rng.uniform(-0.25, 0.2), 0)), yaw)
    pressure = place - on_one[:, None] * left + rotate(np.array([0.03, 0.0]), yaw)

    root = Rotation.from_euler("ZY", np.c_[yaw, rng.uniform(0.5, 3) * (-rise).clip(min=0)])
    qpos = np.tile(g1.standing, (len(times), 1))
    qpos[:, 3:7] = root.as_quat(scalar_first=True)
    knots = np.r_[0, FIRST_CROUCH, landings, end]
    qpos[:, 7 + 12 :] += ramp(0, 0.8)[:, None] * PchipInterpolator(knots, upper_bodies(rng, len(knots)))(times)
    rise -= ramp(0, 0.8) * (0.01 + 0.05 * np.linalg.norm(velocity))  # A slanting leg must still reach the floor.
    height = centre_of_mass(g1, g1.standing[None])[0, 2] + rise
    wanted = np.c_[pendulum_path(pressure, height), height]
    qpos[:, :2] = wanted[:, :2]
    qpos[:, 2] += rise
    legs = legs_of(g1)
    for _ in range(4):
        place_feet(legs, qpos, root, feet)
        poses = qpos.copy()
        qpos[1:, :3] += (wanted - centre_of_mass(g1, qpos))[1:]  # Frame 0 gives the floor's height.
    poses = poses[1:]
    poses[:, 7:] = poses[:, 7:].clip(*g1.joint_limits.T)
    is_on_floor = np.abs(forward_kinematics(g1, poses, ()).sole_height[:, 1] - feet[1:, 1, 3]).max() < 0.05
    return poses if is_on_floor and not is_too_fast(poses) and not passes_through_itself(g1, poses) else None


if __name__ == "__main__":
    write_clips("jump", random_clip)
