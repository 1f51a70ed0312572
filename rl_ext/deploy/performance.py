"""The motion that a runtime plays."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.motion.clip import Clip
from rl_ext.motion.leads import from_and_to_standing
from rl_ext.motion.reference import REFERENCE_OFFSETS
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.sim.robot import CONTROL_DT, Robot


@dataclass(frozen=True, eq=False)
class Performance:
    """A clip from standing to standing, as T frames at the control rate."""

    poses: np.ndarray  # [T, 7 + J]
    anchor_rotations: np.ndarray  # [T, 3, 3]
    body_names: list[str]
    arrays: dict[str, np.ndarray]
    """By the runtimes' names, as C-ordered float32. The first body is the root."""

    @classmethod
    def of(cls, clip: Clip, robot: Robot, bodies: list[int]) -> Self:
        poses = from_and_to_standing(clip, robot).qpos
        bodies = list(dict.fromkeys([1, *bodies, robot.anchor]))
        placed = forward_kinematics(robot, poses, bodies)
        frames = np.arange(len(poses))
        soon = np.minimum(frames + REFERENCE_OFFSETS[1], frames[-1])
        seconds = REFERENCE_OFFSETS[1] * CONTROL_DT  # As far ahead as the speeds that the plain layout learns on.
        turns, later = (
            Rotation.from_quat(q.reshape(-1, 4), scalar_first=True) for q in (placed.quat, placed.quat[soon])
        )
        arrays = {
            "joint_pos": poses[:, 7:],
            "joint_vel": (poses[soon, 7:] - poses[:, 7:]) / seconds,
            "body_pos_w": placed.pos,
            "body_quat_w": placed.quat,
            "body_lin_vel_w": (placed.pos[soon] - placed.pos) / seconds,
            "body_ang_vel_w": (later * turns.inv()).as_rotvec().reshape(placed.pos.shape) / seconds,
        }
        return cls(
            poses=poses,
            anchor_rotations=turns.as_matrix().reshape(len(poses), -1, 3, 3)[:, bodies.index(robot.anchor)],
            body_names=[robot.body_names[body] for body in bodies],
            arrays={name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()},
        )

    @property
    def seconds(self) -> float:
        return (len(self.poses) - 1) * CONTROL_DT

    def window(self, frame: int) -> np.ndarray:
        return self.poses[np.minimum(np.add(frame, REFERENCE_OFFSETS), len(self.poses) - 1)]
