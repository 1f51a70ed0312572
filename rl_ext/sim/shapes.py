"""A geom's outline, for finding its lowest point."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

_TURN = np.linspace(0, 2 * np.pi, 64, endpoint=False)
_RING = np.c_[np.cos(_TURN), np.sin(_TURN), 0 * _TURN]
_UP = np.array([0.0, 0.0, 1.0])
_Geom = mujoco.mjtGeom


class Outline(NamedTuple):
    """A convex shape as the hull of P equal spheres. It is exact but for 0.3% of a cylinder's or ellipsoid's size."""

    body: int
    centres: np.ndarray  # [P, 3], in the body's frame
    radius: float


def outline(model: mujoco.MjModel, geom: int) -> Outline:
    kind = _Geom(model.geom_type[geom])
    size = model.geom_size[geom]
    if kind == _Geom.mjGEOM_SPHERE:
        points = np.zeros((1, 3))
    elif kind == _Geom.mjGEOM_CAPSULE:
        points = np.outer([-1, 1], size[1] * _UP)
    elif kind == _Geom.mjGEOM_CYLINDER:
        points = np.concatenate([size[0] * _RING + side * size[1] * _UP for side in (-1, 1)])
    elif kind == _Geom.mjGEOM_ELLIPSOID:
        points = size * np.concatenate([np.sin(angle) * _RING + np.cos(angle) * _UP for angle in _TURN[:33]])
    elif kind == _Geom.mjGEOM_MESH:
        mesh = model.geom_dataid[geom]
        points = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]].astype(float)
        points = points[ConvexHull(points, qhull_options="QJ").vertices]
    else:
        centre, half = model.geom_aabb[geom].reshape(2, 3)
        points = centre + half * np.array(list(product((-1, 1), repeat=3)))
    centres = model.geom_pos[geom] + Rotation.from_quat(model.geom_quat[geom], scalar_first=True).apply(points)
    radius = float(size[0]) if kind in (_Geom.mjGEOM_SPHERE, _Geom.mjGEOM_CAPSULE) else 0.0
    return Outline(int(model.geom_bodyid[geom]), centres, radius)


def undersides(outlines: Sequence[Outline], data: mujoco.MjData) -> np.ndarray:
    """Return the lowest point of each sphere of `outlines`, in the world, [P, 3]."""
    return np.concatenate(
        [
            data.xpos[body] + centres @ data.xmat[body].reshape(3, 3).T - radius * _UP
            for body, centres, radius in outlines
        ]
    )


def sole_middle(outlines: Sequence[Outline], data: mujoco.MjData, band: float) -> np.ndarray:
    """Return the middle of what is within `band` of the lowest point of `outlines`, at that point's height."""
    points = undersides(outlines, data)
    lowest = points[:, 2].min()
    sole = points[points[:, 2] <= lowest + band, :2]
    return np.r_[(sole.min(0) + sole.max(0)) / 2, lowest]
