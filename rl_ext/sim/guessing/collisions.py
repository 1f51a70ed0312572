"""Collisions that would slow training, or blow the robot apart."""

from itertools import combinations
from typing import Any

import mujoco
import numpy as np
from scipy.spatial import ConvexHull

from rl_ext.sim.contacts import ground_geoms, overlapping_bodies
from rl_ext.sim.guessing.anatomy import Leg
from rl_ext.sim.guessing.figure import Figure
from rl_ext.sim.robot import Robot
from rl_ext.sim.robot_checks import standing_qpos
from rl_ext.sim.shapes import outline, undersides

_MOST_MESHES = 2  # That may collide with the robot itself.
_SOLE_GEOMS = range(5, 13)  # Fewer are cheap, and more have too many subsets to try.
_SUPPORT = 0.93  # Of a sole's area, which the geoms that stay must span.


def spare_sole_geoms(figure: Figure, leg: Leg) -> list[str]:
    """Return the geoms of a sole that add contacts, but hardly any area to stand on."""
    model = figure.model
    geoms = ground_geoms(model, [leg.foot, *leg.toes])
    if len(geoms) not in _SOLE_GEOMS or len(set(model.body_weldid[model.geom_bodyid[geoms]])) > 1:
        return []
    points = {geom: undersides([outline(model, geom)], figure.data) for geom in geoms}
    level = figure.lowest([leg.foot, *leg.toes]) + 0.02 * leg.length(figure)
    prints = {geom: points[geom][points[geom][:, 2] < level, :2] for geom in geoms if points[geom][:, 2].min() < level}
    middle = np.concatenate(list(prints.values())).mean(0)

    def merit(kept: tuple[int, ...]) -> tuple[float, float]:
        corners = np.concatenate([prints[geom] for geom in kept])
        area = ConvexHull(corners, qhull_options="QJ").volume if len(corners) > 3 else 0.0
        return area, -float(np.linalg.norm(corners.mean(0) - middle))

    whole, _ = merit(tuple(prints))
    for count in range(2, len(prints)):
        if enough := [kept for kept in combinations(prints, count) if merit(kept)[0] > _SUPPORT * whole]:
            kept = max(enough, key=lambda kept: merit(kept)[1])
            return [model.geom(geom).name for geom in prints if geom not in kept and model.geom(geom).name]
    return []


def self_collision_settings(robot: Robot, reasons: dict[str, str]) -> dict[str, Any]:
    """Return the config's fields that keep self-collision cheap, and free of overlaps when standing."""
    model = robot.physics_model(1)
    own = model.geom_bodyid > 0
    kinds, affinities = (np.bitwise_or.reduce(bits[own]) for bits in (model.geom_contype, model.geom_conaffinity))
    touchy = own & ((model.geom_contype & affinities) | (model.geom_conaffinity & kinds) > 0)
    meshes = (touchy & (model.geom_type == mujoco.mjtGeom.mjGEOM_MESH)).sum()
    if meshes > _MOST_MESHES:
        reasons["self_collision"] = f"The model collides {meshes} meshes with each other, which makes training slow."
        return {"self_collision": False}
    names = robot.body_names
    pairs = [(names[a], names[b]) for a, b in overlapping_bodies(model, standing_qpos(robot)) if a]
    if len(pairs) > len(robot.joint_names):
        reasons["self_collision"] = f"{len(pairs)} pairs of bodies overlap when the robot stands."
        return {"self_collision": False}
    reasons["exclude"] = "These overlap when the robot stands, and would push each other apart."
    return {"exclude": tuple(pairs)}
