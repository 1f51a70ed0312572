"""A robot's solid shapes: where they can meet the floor, and each other."""

import copy
from itertools import product
from typing import NamedTuple

import mujoco
import numpy as np

from rl_ext.motion.retarget.geometry import unit
from rl_ext.sim.robot import Robot
from rl_ext.sim.shapes import outline

_COMPASS = unit(np.array([d for d in product((-1.0, 0.0, 1.0), repeat=3) if any(d)]))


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
    if np.isin(model.geom_bodyid[geoms], model.geom_bodyid[robot.soles]).all():
        geoms = own_geoms(robot)
    soles = [shape for foot in robot.sole_outlines for shape in foot]
    others = geoms[~np.isin(model.geom_bodyid[geoms], model.geom_bodyid[robot.soles])]
    shapes = [*soles, *(outline(model, geom) for geom in others)]
    # A mesh has thousands of corners. Those that stand out furthest, in 26 directions, do nearly as well.
    centres = [shape.centres[np.unique((shape.centres @ _COMPASS.T).argmax(0))] for shape in shapes]
    counts = list(map(len, centres))
    bodies = np.repeat([shape.body for shape in shapes], counts)
    return Studs(bodies, np.concatenate(centres), np.repeat([shape.radius for shape in shapes], counts))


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
