"""Free objects: their settings, and their bodies in a spec."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

import mujoco
import numpy as np

from rl_ext.errors import UsageError, require
from rl_ext.schema import Checked

Shape = Literal["sphere", "box", "capsule", "cylinder", "ellipsoid"]

_SIZES = {
    "sphere": ("radius",),
    "box": ("half x", "half y", "half z"),
    "capsule": ("radius", "half length"),
    "cylinder": ("radius", "half length"),
    "ellipsoid": ("radius x", "radius y", "radius z"),
}
_CORNERS = np.array(list(product((-1, 1), repeat=3)))
_COLOUR = (0.95, 0.45, 0.1, 1.0)
_FRICTION = 0.8
_ROLLING_FRICTION = 0.05


@dataclass(frozen=True, kw_only=True)
class FreeObject(Checked):
    """A rigid body that the robot can push: a `shape` with a `size`, or an `mjcf` file."""

    shape: Shape | None = None
    size: tuple[float, ...] = ()
    """As in MuJoCo, m: a sphere's radius, a capsule's or cylinder's radius and half length, else three half sizes."""
    mass: float | None = None
    """kg. By default the file's, or that of the shape filled with water."""
    mjcf: str | None = None
    """The path of a model with one body, and no joint but an optional free one. It may use meshes."""
    friction: float | None = None
    """Sliding friction against all that it touches. By default the file's, or 0.8. Warp needs 0, or at least 0.05."""
    rolling_friction: float | None = None
    """Roughly the share of its weight that slows its rolling. By default the file's, or 0.05, and 0 for a box."""
    rgba: tuple[float, float, float, float] | None = None
    """Colour and opacity, each from 0 to 1. By default the file's, or orange."""

    def __post_init__(self) -> None:
        require((self.shape is None) != (self.mjcf is None), "An object needs either a shape or an mjcf, and not both.")
        if self.shape is None:
            require(not self.size, "An object from an mjcf has the file's size. Drop its size.")
        else:
            require(self.shape in _SIZES, f"An object has no shape {self.shape!r}. It takes: {', '.join(_SIZES)}.")
            parts = _SIZES[self.shape]
            require(
                np.shape(self.size) == (len(parts),) and all(1e-3 <= part <= 100 for part in self.size),
                f"The size of a {self.shape} is [{', '.join(parts)}], each from 0.001 to 100 m, and not {self.size}.",
            )
        require(self.mass is None or 1e-4 <= self.mass <= 1e6, "An object's mass must be from 0.0001 to 1e6 kg.")
        for name in ("friction", "rolling_friction"):
            value = getattr(self, name)
            require(value is None or 0 <= value <= 100, f"An object's {name} must be from 0 to 100.")
        require(
            self.rgba is None or (len(self.rgba) == 4 and all(0 <= part <= 1 for part in self.rgba)),
            "An object's rgba must be four numbers from 0 to 1.",
        )


def read_object(path: str) -> dict[str, Any]:
    """Return an MJCF file and all that it refers to as plain data: "xml" text, and "assets" bytes by name."""
    file = Path(path).expanduser()
    require(file.is_file(), f"The object file {path} does not exist.")
    try:
        spec = mujoco.MjSpec.from_file(str(file))
        assets: dict[str, bytes] = {}
        for folder, items in ((spec.meshdir, spec.meshes), (spec.texturedir, spec.textures)):
            for item in (item for item in items if item.file):
                source = file.parent / folder / item.file
                item.file = f"{len(assets)}{source.suffix}"
                assets[item.file] = source.read_bytes()
        spec.meshdir = spec.texturedir = ""
        spec.assets = assets
        spec.compiler.savecompiled = False  # Compiled values are written with six digits.
        model = ElementTree.fromstring(spec.to_xml())
        for settings in [child for child in model if child.tag in ("option", "size", "visual", "statistic")]:
            model.remove(settings)  # The robot's hold for the whole world.
        return {"xml": ElementTree.tostring(model, "unicode"), "assets": assets}
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot load the object {path}: {error}") from None


def object_spec(name: str, cfg: FreeObject, file: Mapping[str, Any] | None) -> mujoco.MjSpec:
    """Return a spec that holds the object alone: one free body at the origin. `file` is from `read_object`."""
    try:
        spec = _from_shape(cfg) if file is None else _from_file(name, file)
        body = spec.worldbody.first_body()
        model = spec.compile()
    except ValueError as error:
        raise UsageError(f"Cannot load the object {name!r}: {error}") from None
    # State the inertia, as the compiler settings that it may come from do not all carry over to the world.
    body.explicitinertial = True
    body.mass = cfg.mass or model.body_mass[1]
    body.inertia = model.body_inertia[1] * body.mass / model.body_mass[1]
    body.ipos = model.body_ipos[1]
    body.iquat = model.body_iquat[1]
    body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    body.fullinertia[:] = np.nan  # MuJoCo's mark for "not given".
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO
    rolling = cfg.rolling_friction
    if rolling is None and cfg.shape not in (None, "box"):
        rolling = _ROLLING_FRICTION
    for geom in body.geoms:
        geom.condim = max(geom.condim, 3)
        if cfg.friction is not None:
            geom.friction[0] = cfg.friction
        if rolling is not None:
            geom.condim = 6 if rolling else 3
            geom.friction[1:] = rolling * model.geom_aabb[geom.id, 3:].min()  # MuJoCo's is a lever arm.
        if cfg.friction == 0:
            geom.condim = 1  # A friction cone of no width is singular.
        if cfg.rgba is not None:
            geom.rgba = cfg.rgba
    return spec


def extent(spec: mujoco.MjSpec) -> tuple[float, float]:
    """Return how far the object in `spec` reaches below its origin, and at most sideways from it, in m."""
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    points = []
    for geom in np.flatnonzero(model.geom_contype | model.geom_conaffinity):
        local = model.geom_aabb[geom, :3] + _CORNERS * model.geom_aabb[geom, 3:]
        if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH:  # Its box is along its principal axes, and loose.
            mesh = model.geom_dataid[geom]
            local = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        points.append(data.geom_xpos[geom] + local @ data.geom_xmat[geom].reshape(3, 3).T)
    outline = np.concatenate(points)
    return -outline[:, 2].min(), np.abs(outline[:, :2]).max()


def _from_shape(cfg: FreeObject) -> mujoco.MjSpec:
    spec = mujoco.MjSpec()
    body = spec.worldbody.add_body()
    body.add_freejoint()
    geom = body.add_geom(type=getattr(mujoco.mjtGeom, f"mjGEOM_{str(cfg.shape).upper()}"), rgba=_COLOUR)
    geom.size[: len(cfg.size)] = cfg.size
    geom.friction[0] = _FRICTION
    return spec


def _from_file(name: str, file: Mapping[str, Any]) -> mujoco.MjSpec:
    # All the parts of a world share one name space for files.
    prefix = f"rl_ext_{name.encode().hex()}_"
    spec = mujoco.MjSpec.from_string(file["xml"])
    for item in (*spec.meshes, *spec.textures):
        if item.file:
            item.file = prefix + item.file
    spec.assets = {prefix + key: data for key, data in file["assets"].items()}
    require(len(spec.bodies) == 2, f"Its model must have one body, and has {len(spec.bodies) - 1}.")
    body = spec.worldbody.first_body()
    require(
        all(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in body.joints),
        "Its body may have a free joint, and no other.",
    )
    require(any(geom.contype | geom.conaffinity for geom in body.geoms), "None of its geoms collides.")
    world = spec.worldbody
    scenery = (*world.geoms, *world.sites, *spec.cameras, *spec.lights)
    for item in (*spec.keys, *spec.sensors, *spec.actuators, *spec.pairs, *spec.equalities, *scenery):
        spec.delete(item)
    if not body.joints:
        body.add_freejoint()
    body.mocap = False
    # Keep the way up that the file gives the body, but not its place.
    quat = spec.compile().body_quat[1].copy()
    for item in (body, *world.frames):
        item.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
        item.pos = [0, 0, 0]
        item.quat = quat if item is body else [1, 0, 0, 0]
    return spec
