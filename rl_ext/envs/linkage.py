"""Forward kinematics in torch, which gradients pass through and ONNX can hold."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
import torch
from torch import Tensor

from rl_ext.envs.frames import axes_from_products, quat_product_table
from rl_ext.envs.scene import Scene
from rl_ext.errors import require


class Placed(NamedTuple):
    """N poses of a linkage, about its root. The batch is the last axis, where elementwise work is fastest."""

    turns: Tensor  # [links, 4, N]: each link's rotation since the standing pose
    axes: Tensor  # [links, axis, xyz, N]: the same as matrices
    slides: Tensor | None  # [links, xyz, N]: each link's own travel along its joint


class Linkage:
    """The joints between the root and `bodies`. Link 0 is the root, and each other is what one joint moves.

    Everything is stated in the standing pose, so that a body's fixed offsets and rotations cost nothing.
    """

    def __init__(self, scene: Scene, bodies: Sequence[int]) -> None:
        robot = scene.robot
        self._scene = scene
        self._model = model = robot.model
        self._data = data = robot.standing_data()
        data.qpos[:7] = [0, 0, 0, 1, 0, 0, 0]
        mujoco.mj_kinematics(model, data)

        joints = sorted({joint for body in bodies for joint in self._joints_above(body)})
        servos = list(model.actuator_trnid[:, 0])
        for joint in joints:
            require(joint in servos, f"{model.joint(joint).name} has no servo, so no pose says where its bodies are.")
        self._joints = joints
        self._servos = scene.constant([servos.index(joint) for joint in joints]).long()
        self._parents = [self._link_of(model.jnt_bodyid[joint], before=joint) for joint in joints]
        self._anchors = np.vstack([np.zeros(3), data.xanchor[joints]])
        directions = np.vstack([np.zeros(3), data.xaxis[joints]])
        is_slide = np.r_[False, model.jnt_type[joints] == mujoco.mjtJoint.mjJNT_SLIDE]
        self._has_slides = bool(is_slide.any())
        self._hinge_directions = scene.constant(directions * ~is_slide[:, None])[:, None]
        self._slide_directions = scene.constant(directions * is_slide[:, None])[:, None]
        self._half_if_hinge = scene.constant(0.5 * ~is_slide[1:, None])
        self._about = [scene.constant(_right_product([0, *direction])) for direction in directions[1:]]
        self._identity = scene.constant([[1.0], [0.0], [0.0], [0.0]])
        self._axes_table = scene.constant(axes_from_products().T)
        self._pivots = Points(self, range(len(joints) + 1), self._anchors)

    def __call__(self, joint_pos: Tensor, root_quat: Tensor | None = None) -> Placed:
        """Place the links at `joint_pos` [N, J], in the root's frame or turned by `root_quat` [N, 4]."""
        moves = (joint_pos - self._scene.standing).T.contiguous().index_select(0, self._servos)
        halves = moves * self._half_if_hinge
        turns = [self._identity.expand(4, joint_pos.shape[0]) if root_quat is None else root_quat.T.contiguous()]
        for parent, about, cos, sin in zip(self._parents, self._about, halves.cos(), halves.sin(), strict=True):
            turns.append(torch.addcmul(turns[parent] * cos, about @ turns[parent], sin))
        stacked = torch.stack(turns)
        products = (stacked[:, :, None] * stacked[:, None]).flatten(1, 2)
        axes = (self._axes_table @ products).unflatten(1, (3, 3))
        if not self._has_slides:
            return Placed(stacked, axes, None)
        travel = torch.nn.functional.pad(moves, (0, 0, 1, 0))[:, None]
        return Placed(stacked, axes, (self._slide_directions @ axes.flatten(2)).view(len(axes), 3, -1) * travel)

    def points(self, bodies: Sequence[int], offsets: np.ndarray | None = None) -> "Points":
        """Return points that are fixed to `bodies`, at `offsets` [K, 3] in their frames or at their origins."""
        places = self._data.xpos[list(bodies)]
        if offsets is not None:
            places = places + np.einsum("kij,kj->ki", self._data.xmat[list(bodies)].reshape(-1, 3, 3), offsets)
        return Points(self, [self._link_of(body) for body in bodies], places)

    def rotations(self, bodies: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Return the links [B] of `bodies`, and the matrices [B, 4, 4] from those links' turns to their quaternions."""
        links = self._scene.constant([self._link_of(body) for body in bodies])
        return links, self._scene.constant([_right_product(self._data.xquat[body]) for body in bodies])

    def sweeps(self, placed: Placed, up: Tensor) -> Tensor:
        """Return [N, 4, J]. Joint j moves a point p that it carries along `up` [N, 3] at (p, 1) . sweeps[:, :, j]."""
        up = up.T.contiguous()
        # Along up, a hinge w at c moves the point p by (up x w) . (p - c).
        hinges = (self._hinge_directions @ placed.axes.flatten(2)).view(-1, *up.shape)
        sweeps = up.roll(-1, 0) * hinges.roll(1, 1) - up.roll(1, 0) * hinges.roll(-1, 1)
        own = -(sweeps * self._pivots(placed)).sum(1, keepdim=True)
        if self._has_slides:
            own += ((self._slide_directions @ placed.axes.flatten(2)).view(-1, *up.shape) * up).sum(1, keepdim=True)
        by_joint = sweeps.new_zeros(len(self._scene.standing), 4, up.shape[1])
        return by_joint.index_copy_(0, self._servos, torch.cat([sweeps, own], 1)[1:]).permute(2, 1, 0).contiguous()

    def carried(self, points: "Points") -> Tensor:
        """Return [J, K]: 1 where a joint moves a point."""
        by_joint = points.is_moved.new_zeros(len(self._scene.standing), len(points.is_moved))
        return by_joint.index_copy_(0, self._servos, points.is_moved.T[1:])

    def _joints_above(self, body: int) -> list[int]:
        """Return the joints that move `body`, from the root outwards."""
        if body <= 1:
            return []
        own = np.flatnonzero(self._model.jnt_bodyid == body).tolist()
        return self._joints_above(self._model.body_parentid[body]) + own

    def _link_of(self, body: int, before: float = np.inf) -> int:
        joints = [joint for joint in self._joints_above(body) if joint < before]
        return self._joints.index(joints[-1]) + 1 if joints else 0


class Points:
    """K points, each fixed to one of `links`, which are at `places` [K, 3] while the robot stands."""

    def __init__(self, linkage: Linkage, links: Sequence[int], places: np.ndarray) -> None:
        anchors = linkage._anchors
        # A point is the sum, over the links that carry it, of the turned way across that link.
        ways = np.zeros((len(places), len(anchors), 3))
        is_moved = np.zeros(ways.shape[:2])
        for point, (link, end) in enumerate(zip(links, places, strict=True)):
            while link:
                ways[point, link] = end - anchors[link]
                is_moved[point, link] = 1
                end = anchors[link]
                link = linkage._parents[link - 1]
            ways[point, 0] = end
        self._ways = linkage._scene.constant(ways.reshape(len(places), -1))
        self.is_moved = linkage._scene.constant(is_moved)
        """[K, links]: 1 where that link's joint moves the point."""

    def __call__(self, placed: Placed) -> Tensor:
        """Return [K, xyz, N], from the root."""
        places = self._ways @ placed.axes.flatten(0, 1).flatten(1)
        if placed.slides is not None:
            places = places + self.is_moved @ placed.slides.flatten(1)
        return places.unflatten(1, (3, -1))


def sole_corners(scene: Scene) -> tuple[list[int], np.ndarray, np.ndarray]:
    """Return four spheres that span each sole: their bodies [K], their centres [K, 3] on those, and their radii [K]."""
    robot = scene.robot
    data = robot.standing_data()
    # Down, and then to the back right, back left, front right and front left.
    directions = np.array([[x, y, -4.0] for x in (-1, 1) for y in (-1, 1)])
    corners = []
    for outlines in robot.sole_outlines:
        spheres = [(body, centre, radius) for body, centres, radius in outlines for centre in centres]
        lowest = [data.xpos[b] + data.xmat[b].reshape(3, 3) @ centre - [0, 0, radius] for b, centre, radius in spheres]
        corners += [spheres[index] for index in (directions @ np.transpose(lowest)).argmax(1)]
    bodies, centres, radii = zip(*corners, strict=True)
    return list(bodies), np.array(centres), np.array(radii)


def _right_product(quat: Sequence[float]) -> np.ndarray:
    """Return the matrix [4, 4] that multiplies a quaternion by `quat` from the right."""
    return np.einsum("ijk,j->ki", quat_product_table(), quat)
