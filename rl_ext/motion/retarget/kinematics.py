"""A robot in many poses at once, and how its points move with its N = 6 + J degrees of freedom.

The first six move the root along the world's axes, and turn it about them.
"""

from typing import NamedTuple

import mujoco
import numpy as np

from rl_ext.motion.retarget.shapes import self_collision_model
from rl_ext.sim.robot import Robot


class Overlaps(NamedTuple):
    """M places where two of the robot's shapes are close."""

    frames: np.ndarray
    bodies: np.ndarray  # [M, 2]
    places: np.ndarray  # [M, 3]
    normals: np.ndarray  # [M, 3], from the first body to the second
    gaps: np.ndarray  # m, below 0 for an overlap


class Posed(NamedTuple):
    """The robot in T poses."""

    origins: np.ndarray  # [T, bodies, 3]
    rotations: np.ndarray  # [T, bodies, 3, 3]
    anchors: np.ndarray  # [T, J, 3]
    axes: np.ndarray  # [T, J, 3]
    overlaps: Overlaps

    def turn(self, bodies: np.ndarray, vectors_b: np.ndarray) -> np.ndarray:
        """Return [T, P, 3] for P vectors, each fixed in one of `bodies`."""
        return np.einsum("tpij,pj->tpi", self.rotations[:, bodies], vectors_b)

    def place(self, bodies: np.ndarray, points_b: np.ndarray) -> np.ndarray:
        return self.origins[:, bodies] + self.turn(bodies, points_b)

    def twists(self) -> np.ndarray:
        """Return [T, 6, N]: the spin that each degree of freedom gives, and the velocity at the world's origin."""
        count = len(self.axes)
        world = np.broadcast_to(np.eye(3), (count, 3, 3))
        axes = np.concatenate([world, self.axes], axis=1)
        anchors = np.concatenate([self.origins[:, [1, 1, 1]], self.anchors], axis=1)
        twists = np.zeros((count, 6, 3 + axes.shape[1]))
        twists[:, 3:, :3] = world
        twists[:, :3, 3:] = axes.swapaxes(1, 2)
        twists[:, 3:, 3:] = np.cross(anchors, axes).swapaxes(1, 2)
        return twists


class Kinematics:
    def __init__(self, robot: Robot, margin: float) -> None:
        self.robot = robot
        self._model, self._counts = self_collision_model(robot, margin)
        self._data = mujoco.MjData(self._model)
        self._joints = self._model.dof_jntid[robot.joint_dofs]
        carries = np.eye(self._model.nbody, dtype=bool)
        for body in range(2, self._model.nbody):
            carries[body] |= carries[self._model.body_parentid[body]]
        self.moves = carries[:, [1] * 6 + self._model.jnt_bodyid[self._joints].tolist()].astype(float)
        """[bodies, N]: 1 where the degree of freedom moves the body."""

    def pose(self, poses: np.ndarray, collide: bool = False) -> Posed:
        """Place the robot at `poses` [T, 7 + J]."""
        model = self._model
        data = self._data
        fields = (data.xpos, data.xmat, data.xanchor, data.xaxis)
        origins, rotations, anchors, axes = copies = [np.empty((len(poses), *field.shape)) for field in fields]
        qpos = data.qpos
        found = [(np.empty(0, int), np.empty((0, 2), int), np.empty((0, 3)), np.empty((0, 3)), np.empty(0))]
        for frame, row in enumerate(self.robot.qpos_of(poses)):
            qpos[:] = row
            mujoco.mj_kinematics(model, data)
            for copy, field in zip(copies, fields, strict=True):
                copy[frame] = field
            if collide:
                mujoco.mj_collision(model, data)
                if data.ncon:
                    near = data.contact
                    parts = (near.geom, near.pos, near.frame[:, :3], near.dist)
                    found.append((np.full(data.ncon, frame), *(part.copy() for part in parts)))  # type: ignore[arg-type]
        frames, geoms, *rest = map(np.concatenate, zip(*found, strict=True))
        bodies = model.geom_bodyid[geoms]
        counted = self._counts[bodies[:, 0], bodies[:, 1]]
        overlaps = Overlaps(*(part[counted] for part in (frames, bodies, *rest)))
        rotations = rotations.reshape(len(poses), -1, 3, 3)
        return Posed(origins, rotations, anchors[:, self._joints], axes[:, self._joints], overlaps)
