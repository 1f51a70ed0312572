"""Unitree's own meshes in place of the built-in G1's plain shapes. They change nothing but the picture."""

from collections.abc import Callable
from pathlib import Path

import mujoco

from rl_ext.errors import require
from rl_ext.sim.reading import read_model
from rl_ext.sim.robot import Robot
from rl_ext.tasks.robots import load_robot

_MODEL = "menagerie:unitree_g1/g1"


def g1_meshes(robot: Robot) -> Callable[[mujoco.MjSpec], None]:
    """Fetch the meshes, and return a function that puts them on the robot in a spec."""
    is_g1 = robot.body_names == load_robot("g1").body_names
    require(is_g1, "--meshes are the G1's. Another robot is drawn with the meshes of its own model. Drop --meshes.")
    file = read_model(_MODEL, Path())
    source = mujoco.MjSpec.from_string(file.xml, assets=file.assets)
    links = robot.body_names[1:]
    absent = ", ".join(name for name in links if not source.body(name))
    require(not absent, f"{_MODEL} is another version of the G1: it has no {absent}. Drop --meshes.")

    def reshape(spec: mujoco.MjSpec) -> None:
        spec.assets = dict(spec.assets) | {f"unitree_{name}": data for name, data in file.assets.items()}
        for name in links:
            body = spec.body(name)
            for geom in body.geoms:
                geom.group = 3
            for geom in source.body(name).geoms:
                if geom.type == mujoco.mjtGeom.mjGEOM_MESH and geom.group <= 2:
                    _copy_geom(source, geom, spec, body)

    return reshape


def _copy_geom(source: mujoco.MjSpec, geom: mujoco.MjsGeom, spec: mujoco.MjSpec, body: mujoco.MjsBody) -> None:
    mesh = source.mesh(geom.meshname)
    name = f"unitree/{mesh.name}"
    if not spec.mesh(name):
        spec.add_mesh(name=name, file=f"unitree_{mesh.file}", scale=mesh.scale)
    body.add_geom(
        type=geom.type,
        meshname=name,
        pos=geom.pos,
        quat=geom.quat,
        rgba=source.material(geom.material).rgba if geom.material else geom.rgba,
        group=2,
        contype=0,
        conaffinity=0,
        density=0,
    )
