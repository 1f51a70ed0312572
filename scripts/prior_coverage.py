"""How much of a library a prior's own motion covers. Usage: prior_coverage.py ROLLOUTS MOTION ...

ROLLOUTS is a folder of `rl-ext eval PRIOR --rollouts`. A moment is the tracked bodies about the root, now and half a
second on, in the root's present heading frame. It is covered if one of the other side lies within a mean distance.
"""

import sys
from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from rl_ext.motion.sources import load_clips
from rl_ext.sim.kinematics import forward_kinematics, heading
from rl_ext.sim.robot import Robot
from rl_ext.tasks.robots import load_robot

RATE = 4  # Moments a second.
AHEAD = 2  # Moments.
RADII = (0.08, 0.12, 0.16)  # m, root mean square over the bodies.


def moments(motions: Sequence[str], robot: Robot) -> torch.Tensor:
    rows = []
    for clip in load_clips(motions, robot):
        qpos = clip.resampled(RATE).qpos.astype(float)
        if len(qpos) > AHEAD:
            bodies = forward_kinematics(robot, qpos, robot.tracked_bodies).pos
            both = np.concatenate([bodies[:-AHEAD], bodies[AHEAD:]], 1) - qpos[:-AHEAD, None, :3] * [1, 1, 0]
            turns = heading(Rotation.from_quat(qpos[:-AHEAD, 3:7], scalar_first=True)).as_matrix()
            rows.append((both @ turns).reshape(len(both), -1) / np.sqrt(both.shape[1]))
    return torch.tensor(np.concatenate(rows), dtype=torch.float32)


def covered(these: torch.Tensor, by: torch.Tensor) -> str:
    nearest = torch.cat([torch.cdist(chunk, by).amin(1) for chunk in these.split(2048)])
    return ", ".join(f"{(nearest < radius).float().mean():.0%} within {1000 * radius:.0f} mm" for radius in RADII)


if __name__ == "__main__":
    g1 = load_robot()
    own = moments(sys.argv[1:2], g1)
    library = moments(sys.argv[2:], g1)
    sample = library[torch.randperm(len(library), generator=torch.Generator().manual_seed(0))]
    print(f"The library, by the prior's {len(own) / RATE / 60:.0f} minutes: {covered(library, own)}")
    print(f"The library, by its most typical moment: {covered(library, sample.median(0).values[None])}")
    print(f"The prior's motion, by the library: {covered(own, library)}")
