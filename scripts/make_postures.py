"""Write clips of a G1 that walks and stands in random postures. Usage: make_postures.py FOLDER COUNT

People seldom walk bent over or with an arm out, so a prior that knows only their motion falls when it is asked to.
"""

from collections.abc import Callable

import numpy as np
from made_clips import passes_through_itself, write_clips
from scipy.ndimage import uniform_filter1d

from rl_ext.motion.footsteps import FPS
from rl_ext.motion.walking import Posture, walk
from rl_ext.sim.robot import Robot

FRAMES = 10 * FPS
DEEPEST = 0.3  # m
COMMANDS = ((-0.6, -0.45, -1.2), (1.2, 0.45, 1.2))  # vx, vy, yaw rate
WAIST = {"waist_yaw_joint": (-0.5, 0.5), "waist_roll_joint": (-0.15, 0.15), "waist_pitch_joint": (-0.1, 0.2)}
LEFT_ARM = {
    "shoulder_pitch": (-2.2, 0.6),
    "shoulder_roll": (-0.1, 1.2),
    "shoulder_yaw": (-0.3, 0.3),
    "elbow": (-0.7, 0.8),
}


def wander(rng: np.random.Generator, draw: Callable[[], np.ndarray], zero_share: float) -> np.ndarray:
    """Return [FRAMES, K], which starts at zero, and eases to a new draw or to zero every second or two."""
    held = [np.zeros_like(draw())] * (FPS * 4 // 5)
    while len(held) < FRAMES:
        held += [draw() * (rng.random() > zero_share)] * int(FPS * rng.uniform(0.6, 2.4))
    ramped = uniform_filter1d(np.array(held[:FRAMES]), FPS * 3 // 5, axis=0, mode="nearest")
    return uniform_filter1d(ramped, FPS // 4, axis=0, mode="nearest")


def random_clip(rng: np.random.Generator, g1: Robot) -> np.ndarray | None:
    def joints(ranges: dict[str, tuple[float, float]], zero_share: float) -> np.ndarray:
        low, high = np.array([ranges.get(name, (0, 0)) for name in g1.joint_names]).T
        return wander(rng, lambda: rng.uniform(low, high), zero_share)

    def arm(side: str) -> dict[str, tuple[float, float]]:
        signs = {name: -1 if side == "right" and name.endswith(("roll", "yaw")) else 1 for name in LEFT_ARM}
        return {f"{side}_{name}_joint": tuple(sorted(signs[name] * np.array(span))) for name, span in LEFT_ARM.items()}

    def bend() -> np.ndarray:
        crouch = rng.uniform(0, DEEPEST)
        return np.array([crouch, crouch * rng.uniform(1.2, 3) + rng.uniform(-0.05, 0.1)])

    amount = min(1, rng.uniform(0, 2))  # Some clips stay near upright, and so may walk fast.
    crouch, lean = amount * wander(rng, bend, 0.45).T
    command = wander(rng, lambda: rng.uniform(*COMMANDS) * rng.choice([0.3, 1], 3, p=[0.25, 0.75]), 0.2)
    command *= 1 - 0.75 * crouch[:, None] / DEEPEST
    carried = joints(WAIST, 0.4) + joints(arm("left"), 0.25) + joints(arm("right"), 0.25)
    poses = walk(g1, command, Posture(crouch, lean, amount * carried))
    if poses is None or passes_through_itself(g1, poses):
        return None
    return poses


if __name__ == "__main__":
    write_clips("posture", random_clip)
