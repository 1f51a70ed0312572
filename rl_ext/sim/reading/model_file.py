"""Read an MJCF or URDF file with everything that it names."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import mujoco

from rl_ext.errors import UsageError, require
from rl_ext.sim.reading.assets import Assets
from rl_ext.sim.reading.mjcf import gather_mjcf, read_xml
from rl_ext.sim.reading.repair import Keyframes, name_the_unnamed, repair, take_keyframes
from rl_ext.sim.reading.urdf import gather_urdf

MENAGERIE = "menagerie:"


class ModelFile(NamedTuple):
    """A model that needs no file. Its first body is the robot's root, which floats, and no other body is a tree."""

    xml: str
    assets: dict[str, bytes]
    notices: list[str]
    keyframes: Keyframes


def read_model(name: str, folder: Path) -> ModelFile:
    """Read the model `name`: a path from `folder`, `menagerie:NAME` or `menagerie:NAME/ENTRY`."""
    path = _from_menagerie(name.removeprefix(MENAGERIE)) if name.startswith(MENAGERIE) else folder / name
    require(path.is_file(), f"There is no model file {path}. Give an MJCF or URDF file.")
    try:
        return _read(path.absolute())
    except UsageError:
        raise
    except (OSError, ValueError) as error:
        reason = re.sub(r", line \d+", "", str(error))  # MuJoCo counts the lines of our text, not of the user's.
        raise UsageError(f"Cannot load the robot's model {path}: {' '.join(reason.split())}") from None


def _read(path: Path) -> ModelFile:
    root = read_xml(path)
    require(root.tag in ("mujoco", "robot"), f"{path} is neither MJCF nor URDF: it begins with <{root.tag}>.")
    assets = Assets()
    notices: list[str] = []
    if root.tag == "robot":
        notices += gather_urdf(root, path, assets)
    else:
        gather_mjcf(root, path, assets)
    attached = {name: data for name, data in assets.files.items() if name.endswith(".xml")}
    files = {name: data for name, data in assets.files.items() if name not in attached}
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(root, encoding="unicode"), attached, files)
    if root.tag == "robot":
        _adapt_urdf(spec)
    is_plain = not assets.files and spec.compiler.settotalmass <= 0
    name_the_unnamed(spec)
    keyframes = take_keyframes(spec)
    notices += assets.notices() + repair(spec, assets.lost, is_urdf=root.tag == "robot")
    xml = _written(spec)
    with suppress(ValueError):  # A model that needs nothing keeps its own text, with any licence in it.
        text = path.read_text(encoding="utf-8-sig")
        if is_plain and not notices and "<include" not in text and _written(spec.from_string(text)) == xml:
            xml = text
    used = {name: data for name, data in files.items() if f'"{name}"' in xml}
    return ModelFile(xml, used, notices, keyframes)


def _adapt_urdf(spec: mujoco.MjSpec) -> None:
    for mesh in spec.meshes:  # Masses are stated, and a shell need not be watertight.
        if spec.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE:
            mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
    for geom in spec.geoms:
        if geom.contype:
            geom.group = 3  # Hidden, where there is anything else to show.


def _written(spec: mujoco.MjSpec) -> str:
    spec.compiler.savecompiled = False  # Compiled values are rounded to six digits.
    return spec.to_xml()


def _from_menagerie(name: str) -> Path:
    import mujoco_menagerie

    robot, _, entry = name.partition("/")
    try:
        return mujoco_menagerie.get(robot).xml(entry.removesuffix(".xml") or None)
    except LookupError as error:
        raise UsageError(f"{MENAGERIE}{name}: {error} `mujoco-menagerie names` lists the robots.") from None
    except mujoco_menagerie.MenagerieError as error:
        fix = "Without a network, set MENAGERIE_ROOT to a clone of MuJoCo Menagerie."
        raise UsageError(f"Cannot fetch {MENAGERIE}{name}: {error}. {fix}") from None
