"""The clips that a task follows, as tables on its device, and where in them episodes begin."""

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

_BIN_FRAMES = 25
_DECAY = 0.98 ** (1 / 16)  # Of the counts, per step.
_FROM_THE_TOP = 0.05  # Share of episodes that begin at a clip's first frame, as playback does.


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


class StartSampler:
    """Draws frames, `failure_share` of them from the half-seconds in and before which episodes fail.

    Its `counts` [bins, 2] are the recent steps and failures in each half-second.
    """

    def __init__(self, scene: Scene, library: Library, failure_share: float) -> None:
        edges = [np.arange(a, b, _BIN_FRAMES) for a, b in zip(library.first, library.last, strict=True)]
        begin = np.concatenate(edges)
        clip_end = np.repeat(library.last, [len(edge) for edge in edges])
        self.no_counts = np.zeros((len(begin), 2))
        self._failure_share = failure_share
        self._begin = scene.constant(begin)
        self._first = scene.constant(library.first)
        self._size = scene.constant(np.minimum(_BIN_FRAMES, clip_end - begin).astype(float))
        self._leads_on = scene.constant((begin + _BIN_FRAMES < clip_end).astype(float))
        self._bin_of_frame = scene.constant(np.searchsorted(begin, np.arange(len(library.qpos)), side="right") - 1)

    def counted(self, counts: Tensor, frames: Tensor, failed: Tensor) -> Tensor:
        """Return `counts` with one more step of each world."""
        step_and_failure = torch.nn.functional.pad(failed.float()[:, None], (1, 0), value=1)
        return (_DECAY * counts).index_add_(0, self._bin_of_frame.index_select(0, frames), step_and_failure)

    def draw(self, counts: Tensor, count: int) -> Tensor:
        """Return `count` frames, none of them a clip's last."""
        steps, failures = counts.unbind(1)
        risk = failures / (steps + _BIN_FRAMES)
        risk = (risk + self._leads_on * risk.roll(-1) + 1e-6) * self._size
        chances = torch.lerp(self._size / self._size.sum(), risk / risk.sum(), self._failure_share)
        which, where, top = torch.rand(3, count, device=counts.device)
        bins = torch.searchsorted(chances.cumsum(0)[:-1], which)
        frames = self._begin[bins] + (where * self._size[bins]).long()
        return torch.where(top < _FROM_THE_TOP, self._first[(which * len(self._first)).long()], frames)
