"""Which of a robot's shapes collide. Bit 1 of `contype` and `conaffinity` is the ground's."""

from collections.abc import Sequence

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

_BITS = 0x7FFFFFFF


def collides(geom: mujoco.MjsGeom) -> bool:
    return bool(geom.contype or geom.conaffinity)


def meets_ground(geom: mujoco.MjsGeom) -> bool:
    return bool((geom.contype | geom.conaffinity) & 1)


def set_ground_contact(geoms: Sequence[mujoco.MjsGeom], meets: Sequence[bool]) -> None:
    """Say which of a robot's `geoms` meet the ground, without changing which meet each other."""
    if list(map(meets_ground, geoms)) == list(map(bool, meets)):
        return
    for geom, meet in zip(geoms, meets, strict=True):
        geom.contype = (geom.contype << 1 & _BITS) | bool(meet)
        geom.conaffinity = geom.conaffinity << 1 & _BITS


def solid_geoms(body: mujoco.MjsBody) -> list[mujoco.MjsGeom]:
    """Return the geoms that best stand for `body` in a collision, even if the model lets none collide."""
    colliding = list(filter(collides, body.geoms))
    primitives = [geom for geom in body.geoms if geom.type != mujoco.mjtGeom.mjGEOM_MESH]
    return colliding or primitives or list(body.geoms)


def add_inertia_box(body: mujoco.MjsBody) -> mujoco.MjsGeom:
    """Give `body` a massless geom that collides with nothing: the uniform box that has its stated inertia."""
    moments = np.array(body.inertia)
    quat = np.array(body.iquat)
    if not np.isnan(body.fullinertia[0]):
        moments, axes = np.linalg.eigh(np.array(body.fullinertia)[[0, 3, 4, 3, 1, 5, 4, 5, 2]].reshape(3, 3))
        quat = Rotation.from_matrix(axes * np.linalg.det(axes)).as_quat(scalar_first=True)
    half = np.sqrt(np.maximum(1.5 * (moments.sum() - 2 * moments) / max(body.mass, 1e-9), 0.005**2))
    box = body.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=half, pos=np.nan_to_num(body.ipos), quat=quat, group=3)
    box.contype = box.conaffinity = box.mass = 0
    box.meshname = ""
    box.fromto[0] = np.nan
    return box


def ground_geoms(model: mujoco.MjModel, bodies: Sequence[int]) -> list[int]:
    """Return the geoms of `bodies` that meet the ground."""
    meets = (model.geom_contype | model.geom_conaffinity) & 1 > 0
    return np.flatnonzero(meets & np.isin(model.geom_bodyid, bodies)).tolist()


def overlapping_bodies(model: mujoco.MjModel, qpos: np.ndarray) -> list[tuple[int, int]]:
    """Return the pairs of bodies that press into each other at `qpos`. The world is body 0."""
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_fwdPosition(model, data)
    pairs = np.sort(model.geom_bodyid[data.contact.geom[data.contact.dist < -1e-4]].reshape(-1, 2))
    return sorted({(first, second) for first, second in pairs.tolist()})
