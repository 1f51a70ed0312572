"""The clips that a task follows, as tables on its device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rl_ext.envs.frames import heading_of, turned
from rl_ext.envs.scene import Scene
from rl_ext.envs.state import State
from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.motion.library import Library
from rl_ext.motion.reference import REFERENCE_OFFSETS
from rl_ext.sim.kinematics import forward_kinematics


class ReferenceTables:
    """Every frame of the clips. The methods on a `State` are made for `state.cached`."""

    def __init__(self, scene: Scene, clips: Sequence[Clip]) -> None:
        robot = scene.robot
        self.library = library = Library.from_clips(clips, max(REFERENCE_OFFSETS))
        self.poses = scene.constant(library.qpos)  # [F, 7 + J]
        self.velocities = scene.constant(library.qvel)  # [F, 6 + J]
        self.is_last = scene.constant(np.isin(np.arange(len(library.qpos)), library.last))
        self._scene = scene
        self._tracked = scene.constant(robot.tracked_bodies)  # The anchor, the other ends, then the rest.

        bodies = forward_kinematics(robot, library.qpos, robot.tracked_bodies)
        self.lift = scene.constant(np.maximum(0, -bodies.sole_height.min(1)))
        """[F], m: what takes the soles out of the floor."""
        self._bodies = self._aged(_about_anchor(torch.from_numpy(bodies.pos)))
        w, x, y, z = self._aged(torch.from_numpy(bodies.quat[:, 0])).unbind(1)
        # Dot products with these two give the w and the z of q times the inverse of the clip's anchor.
        self._relative_to_anchor = torch.stack([w, x, y, z, -z, -y, x, w], 1).unflatten(1, (2, 4))

    def pose(self, state: State) -> Tensor:
        """[N, 7 + J]: where the robot should be."""
        return self.poses.index_select(0, state.variables["frame"])

    def root_error(self, state: State) -> Tensor:
        """[N, 7]: the root's position and quaternion less the clip's."""
        return state.qpos[:, :7] - state.cached(self.pose)[:, :7]

    def root_velocity_error(self, state: State) -> Tensor:
        """[N, 6], linear then angular."""
        return state.qvel[:, :6] - self.velocities[:, :6].index_select(0, state.variables["frame"])

    def rotation_error(self, state: State) -> Tensor:
        """[N], rad. Quaternions differ by half the angle. These have one sign, since both move continuously."""
        return 2 * state.cached(self.root_error)[:, 3:].norm(dim=1)

    def distance(self, state: State) -> Tensor:
        """[N], m, of the root."""
        return state.cached(self.root_error)[:, :3].norm(dim=1)

    def height_distance(self, state: State) -> Tensor:
        return state.cached(self.root_error)[:, 2].abs()

    def body_errors_w(self, state: State) -> Tensor:
        """[N, tracked bodies, 3], m, with the clip moved to the anchor's place and heading. Heights stay absolute."""
        frames = state.variables["frame"]
        anchor_quat = state.body_quat_w[:, self._scene.robot.anchor]
        # The heading of the relative rotation. That of each rotation apart is singular upside down.
        w, z = (self._relative_to_anchor.index_select(0, frames) * anchor_quat[:, None]).sum(2).unbind(1)
        wanted = turned(self._bodies.index_select(0, frames), *heading_of(w, z))
        return _about_anchor(state.body_pos_w.index_select(1, self._tracked)) - wanted

    def _aged(self, values: Tensor) -> Tensor:
        """The engine's body poses are one time step old. Ageing the clip's to match spares a kinematics pass."""
        earlier = torch.cat([values[:1], values[:-1]])
        return self._scene.constant(values.lerp(earlier, 1 / self._scene.substeps))


def reference_of(scene: Scene) -> ReferenceTables:
    require("reference" in scene.shared, "It follows clips, so the task needs a MotionReference among its commands.")
    return scene.shared["reference"]


def _about_anchor(positions: Tensor) -> Tensor:
    """Return `positions` [N, B, 3], whose first is the anchor, less the anchor's x and y."""
    return positions - torch.nn.functional.pad(positions[:, :1, :2], (0, 1))
