"""A robot's solid shapes: where they can meet the floor, and each other."""

import copy
from itertools import product
from typing import NamedTuple

import mujoco
import numpy as np

from rl_ext.motion.retarget.geometry import unit
from rl_ext.sim.robot import Robot

_CORNERS = np.array(list(product((-1.0, 1.0), repeat=3)))
_COMPASS = unit(np.array([d for d in product((-1.0, 0.0, 1.0), repeat=3) if any(d)]))
_Geom = mujoco.mjtGeom


class Studs(NamedTuple):
    """S balls, fixed to bodies, of which one is the robot's lowest point in any pose."""

    bodies: np.ndarray
    centres: np.ndarray  # [S, 3], in the body's frame
    radii: np.ndarray


def own_geoms(robot: Robot) -> np.ndarray:
    model = robot.model
    return np.flatnonzero(model.body_rootid[model.geom_bodyid] == model.body_rootid[robot.anchor])


def solid_geoms(robot: Robot) -> np.ndarray:
    """Return the robot's geoms that collide with anything."""
    model = robot.model
    geoms = own_geoms(robot)
    paired = np.isin(geoms, [*model.pair_geom1, *model.pair_geom2, *robot.soles])
    return geoms[paired | ((model.geom_contype | model.geom_conaffinity)[geoms] > 0)]


def find_studs(robot: Robot) -> Studs:
    """Cover the soles and the other solid shapes. A robot that has only soles is covered by its display shapes."""
    model = robot.model
    geoms = solid_geoms(robot)
    if np.isin(model.geom_bodyid[geoms], robot.feet).all():
        geoms = own_geoms(robot)
    return studs_of(model, [*robot.soles, *geoms[~np.isin(model.geom_bodyid[geoms], robot.feet)]])


def studs_of(model: mujoco.MjModel, geoms: list[int]) -> Studs:
    bodies, centres, radii = [], [], []
    rotation = np.empty(9)
    for geom in geoms:
        points, radius = _outline(model, geom)
        mujoco.mju_quat2Mat(rotation, model.geom_quat[geom])
        centres.append(model.geom_pos[geom] + points @ rotation.reshape(3, 3).T)
        bodies += [model.geom_bodyid[geom]] * len(points)
        radii += [radius] * len(points)
    return Studs(np.array(bodies), np.concatenate(centres), np.array(radii))


def _outline(model: mujoco.MjModel, geom: int) -> tuple[np.ndarray, float]:
    """Return the centres, in the geom's frame, and the radius of balls whose hull is close to the geom."""
    kind = _Geom(model.geom_type[geom])
    size = model.geom_size[geom]
    if kind == _Geom.mjGEOM_SPHERE:
        return np.zeros((1, 3)), size[0]
    if kind == _Geom.mjGEOM_CAPSULE:
        return np.array([[0, 0, -size[1]], [0, 0, size[1]]]), size[0]
    if kind == _Geom.mjGEOM_CYLINDER:
        rim = size[0] * np.exp(1j * np.arange(8) * np.pi / 4)
        return np.array([[point.real, point.imag, end] for point in rim for end in (-size[1], size[1])]), 0
    if kind == _Geom.mjGEOM_ELLIPSOID:
        return np.unique(_COMPASS * (size - size.min()), axis=0), size.min()
    if kind == _Geom.mjGEOM_MESH:
        mesh = model.geom_dataid[geom]
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]].astype(float)
        return vertices[np.unique((vertices @ _COMPASS.T).argmax(0))], 0
    centre, half = model.geom_aabb[geom].reshape(2, 3)
    return centre + _CORNERS * half, 0


def self_collision_model(robot: Robot, margin: float) -> tuple[mujoco.MjModel, np.ndarray]:
    """Return a model that reports solid shapes within `margin` of each other, and which pairs of bodies count.

    Training models often switch self-collision off. A clip should stay clear of itself all the same.
    """
    model = copy.copy(robot.model)
    solid = np.isin(np.arange(model.ngeom), solid_geoms(robot))
    model.geom_contype[:] = model.geom_conaffinity[:] = solid
    model.body_contype[:] = model.body_conaffinity[:] = np.isin(np.arange(model.nbody), model.geom_bodyid[solid])
    model.geom_gap[:] = 0
    model.geom_margin[:] = model.body_margin[:] = margin / 2  # MuJoCo adds the two geoms' margins.
    model.opt.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_CONTACT | mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
    counts = np.ones((model.nbody, model.nbody), bool)
    counts[0] = counts[:, 0] = False  # Contact pairs with the floor.
    data = mujoco.MjData(model)
    data.qpos = robot.qpos_of(robot.standing)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    first, second = model.geom_bodyid[data.contact.geom[data.contact.dist < 0]].T
    counts[first, second] = counts[second, first] = False  # What overlaps when standing is built that way.
    return model, counts
