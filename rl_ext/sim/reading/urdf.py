"""Mend what MuJoCo would refuse, or misread, in a URDF."""

import re
from itertools import product
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from rl_ext.errors import UsageError, require
from rl_ext.sim.names import listed
from rl_ext.sim.reading.assets import Assets

_INERTIA = ("ixx", "ixy", "ixz", "ixy", "iyy", "iyz", "ixz", "iyz", "izz")
_NUMERIC = ("xyz", "rpy", "lower", "upper", "effort", "size", "radius", "length", "scale", *_INERTIA)
_GYRATION = 0.02  # m, of a link whose inertia is no use.
_COMPILER = {
    "fusestatic": "false",  # Feet are often links on fixed joints.
    "discardvisual": "false",
    "balanceinertia": "true",
    "boundmass": "1e-6",  # Links between two joints often have none.
    "boundinertia": "1e-12",
}


def gather_urdf(root: Element, path: Path, assets: Assets) -> list[str]:
    """Edit `root` in place, move its meshes to `assets`, and return notices."""
    is_xacro = any(item.tag.startswith("xacro:") for item in (*root, *root.findall("link/*"), *root.findall("joint/*")))
    require(not is_xacro or path.suffix == ".urdf", f"{path} is a xacro template. Run `xacro {path} > robot.urdf`.")
    require(root.find("link") is not None, f"{path} has no <link>. If it is a template, expand it with `xacro`.")
    root[:] = [item for item in root if item.tag in ("link", "joint", "material", "mujoco")]
    meshdir = _set_compiler(root)
    for origin in root.findall(".//origin[@rpy]"):  # Some exporters pad it with a fourth number, 0.
        origin.set("rpy", re.sub(r"^(\s*(?:\S+\s+){3})0\s*$", r"\1", origin.attrib["rpy"]))
    _check_numbers(root, path)
    _drop_mounts(root)
    for link in root.findall("link"):
        link[:] = [item for item in link if item.tag not in ("visual", "collision") or _has_extent(item)]
    for mesh in root.findall("link/*/geometry/mesh"):
        mesh.set("filename", assets.add(mesh.get("filename", ""), [path.parent / meshdir, path.parent], is_mesh=True))
    mended = [link.get("name", "") for link in root.findall("link") if _mend_inertia(link)]
    return [f"The inertia of {listed(mended)} is impossible, and is replaced by a sphere's."] if mended else []


def _set_compiler(root: Element) -> str:
    """Replace the file's compiler settings, and return its mesh folder."""
    extension = root.find("mujoco")
    extension = SubElement(root, "mujoco") if extension is None else extension
    meshdir = ""
    for compiler in extension.findall("compiler"):
        meshdir = compiler.get("meshdir", meshdir)
        extension.remove(compiler)
    # In URDF a link with no <inertial> has no mass. MuJoCo would fill its shapes with water.
    has_masses = root.find("link/inertial/mass") is not None
    SubElement(extension, "compiler", _COMPILER, inertiafromgeom="false" if has_masses else "auto")
    return meshdir


def _check_numbers(root: Element, path: Path) -> None:
    """MuJoCo's own message says neither where a bad number is, nor what."""
    for part in (*root.findall("link"), *root.findall("joint")):
        for item, key in product(part.iter(), _NUMERIC):
            try:
                _numbers(item, key)
            except ValueError:
                place = f'<{item.tag} {key}="{item.get(key)}"> of {part.get("name")!r}'
                raise UsageError(f"In {path}, {place} must hold only numbers, such as 0.5.") from None


def _drop_mounts(root: Element) -> None:
    """Drop the empty links above the trunk, such as "world" and "base_footprint"."""
    while True:
        joints = root.findall("joint")
        children = {_link_of(joint, "child") for joint in joints}
        top = next((link for link in root.findall("link") if link.get("name") not in children), None)
        if top is None or _mass(top) > 1e-2 or top.find("collision") is not None:
            return
        below = [joint for joint in joints if _link_of(joint, "parent") == top.get("name")]
        if len(below) != 1:
            return
        is_mount = top.get("name") == "world" or below[0].get("type") != "fixed"
        if not is_mount and (
            _numbers(below[0].find("origin"), "rpy").any() or not _numbers(below[0].find("origin"), "xyz").any()
        ):
            return  # It is the trunk's own frame, or it says which way is up.
        root.remove(top)
        root.remove(below[0])


def _mend_inertia(link: Element) -> bool:
    """Give `link` an inertia that is positive definite. Return whether that matters."""
    inertial = link.find("inertial")
    if inertial is None:
        return False
    mass = _mass(link)
    if mass == 0:
        link.remove(inertial)
        return False
    inertia = inertial.find("inertia")
    inertia = SubElement(inertial, "inertia") if inertia is None else inertia
    matrix = np.array([float(inertia.get(key, 0)) for key in _INERTIA]).reshape(3, 3)
    if np.linalg.eigvalsh(matrix)[0] > 1e-13:
        return False
    moment = max(np.trace(np.abs(matrix)) / 3, mass * _GYRATION**2 if not matrix.any() else 0, 1e-12)
    inertia.attrib = {key: str(moment * (key[1] == key[2])) for key in _INERTIA}
    return mass > 1e-2


def _has_extent(shape: Element) -> bool:
    form = shape.find("geometry/*")
    return form is not None and all((_numbers(form, key) > 0).all() for key in ("size", "radius", "length"))


def _mass(link: Element) -> float:
    return float(_numbers(link.find("inertial/mass"), "value").sum())


def _link_of(joint: Element, end: str) -> str | None:
    item = joint.find(end)
    return None if item is None else item.get("link")


def _numbers(item: Element | None, key: str) -> np.ndarray:
    return np.array([] if item is None else item.get(key, "").split(), float)
