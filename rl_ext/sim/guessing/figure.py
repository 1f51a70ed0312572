"""A model that can be posed and measured."""

from collections.abc import Iterable

import mujoco
import numpy as np

from rl_ext.sim.contacts import ground_geoms
from rl_ext.sim.shapes import outline, undersides

_SCALAR = int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)


class Figure:
    """A robot with no floor, its root at the origin. Bodies and joints go by their ids."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = model
        self.data = mujoco.MjData(model)
        self.bodies = range(1, model.nbody)
        self.scalar_joints = [joint for joint in range(model.njnt) if model.jnt_type[joint] in _SCALAR]
        self.limits = np.where(model.jnt_limited[:, None], model.jnt_range, [-np.inf, np.inf])
        self.outlines = {body: [outline(model, geom) for geom in ground_geoms(model, [body])] for body in self.bodies}
        self.place(np.r_[0, 0, 0, 1, 0, 0, 0, model.qpos0[7:]])

    def place(self, qpos: np.ndarray) -> None:
        self.data.qpos = qpos
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_comPos(self.model, self.data)

    def name(self, body: int) -> str:
        return self.model.body(body).name

    def path(self, body: int) -> list[int]:
        """Return the bodies from the root to `body`."""
        return [*self.path(int(self.model.body_parentid[body])), body] if body else []

    def subtree(self, body: int) -> list[int]:
        return [other for other in self.bodies if body in self.path(other)]

    def fork(self, bodies: Iterable[int]) -> int:
        """Return the last body that is on the path to each of `bodies`."""
        return max(set.intersection(*(set(self.path(body)) for body in bodies)))

    def joints(self, bodies: Iterable[int]) -> list[int]:
        """Return the joints of `bodies`, but for the free one."""
        return [int(joint) for joint in np.flatnonzero(np.isin(self.model.jnt_bodyid, list(bodies))) if joint]

    def points(self, bodies: Iterable[int]) -> np.ndarray:
        """Return the points at which `bodies` can meet a floor, [P, 3]."""
        return undersides([shape for body in bodies for shape in self.outlines[body]], self.data)

    def lowest(self, bodies: Iterable[int]) -> float:
        solid = [body for body in bodies if self.outlines[body]]
        return float(self.points(solid)[:, 2].min()) if solid else np.inf
