"""Time whole training in mjlab and in rl_ext, one after the other, on this machine and one clip."""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal

import numpy as np
import tyro
from scipy.spatial.transform import Rotation
from tyro.conf import Positional

import rl_ext.tasks.robots
from rl_ext.motion.reference import Reference
from rl_ext.motion.sources import load_clips
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.sim.robot import CONTROL_DT

NETWORKS = " ".join(f"--{model}.hidden-dims 512 256 128 --{model}.activation elu" for model in ("actor", "critic"))
LIKE_MJLAB = f"--env.sim.substeps 4 --env.sim.solver newton {NETWORKS}"


def main(
    mjlab_python: Positional[Path],
    motion: str = "builtin:walk",
    mjlab_envs: tuple[int, ...] = (64, 256, 1024),
    device: Literal["cpu", "cuda"] = "cpu",
) -> None:
    """Print training steps per second, and our rates as multiples of mjlab's best.

    Args:
        mjlab_python: The interpreter of an environment that has mjlab 1.6.1.
        motion: The clip.
        mjlab_envs: Environment counts to try in mjlab.
        device: Of both sides.
    """
    with tempfile.TemporaryDirectory() as scratch:
        write_mjlab_clip(motion, Path(scratch, "clip.npz"))
        theirs = last_json(mjlab_python, Path(__file__).with_name("time_mjlab.py"), scratch, device, *mjlab_envs)
        # Our servos and senses on the model that time_mjlab.py has left as g1.xml.
        robot = Path(scratch, "g1.toml")
        robot.write_bytes(Path(rl_ext.tasks.robots.__file__).with_name("g1.toml").read_bytes())
        for envs, rate in theirs.items():
            print(f"mjlab, {envs} environments: {rate:,.0f} steps/s")
        for name, flags in (("defaults", ""), ("mjlab's physics and network", f"{LIKE_MJLAB} --robot {robot}")):
            train = f"--train=g1-track --motion {shlex.quote(motion)} {flags}"
            bench = last_json(sys.executable, "-m", "rl_ext", "bench", "--json", f"--device={device}", train)
            rate = bench["train_steps_per_s"]
            print(f"rl_ext, {name}: {rate:,.0f} steps/s, {rate / max(theirs.values()):.1f} times mjlab's best")


def write_mjlab_clip(motion: str, path: Path) -> None:
    robot = rl_ext.tasks.robots.load_robot()
    clip = Reference.of(load_clips([motion], robot)[0])
    poses = forward_kinematics(robot, clip.qpos, list(range(1, robot.model.nbody)))
    rotations = [Rotation.from_quat(body, scalar_first=True) for body in poses.quat.swapaxes(0, 1)]
    turns = np.stack([(body[1:] * body[:-1].inv()).as_rotvec() for body in rotations], 1)
    np.savez(
        path,
        joint_pos=clip.qpos[:, 7:],
        joint_vel=clip.qvel[:, 6:],
        body_pos_w=poses.pos,
        body_quat_w=poses.quat,
        body_lin_vel_w=np.gradient(poses.pos, CONTROL_DT, axis=0),
        body_ang_vel_w=np.concatenate([turns, turns[-1:]]) / CONTROL_DT,
    )


def last_json(*command: object) -> dict[str, float]:
    output = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


if __name__ == "__main__":
    tyro.cli(main)
