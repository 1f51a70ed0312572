"""Make one XML tree of an MJCF file and the files that it includes."""

import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

from rl_ext.errors import UsageError, require
from rl_ext.sim.reading.assets import Assets

_FACES = ("file", "fileright", "fileleft", "fileup", "filedown", "filefront", "fileback")
_MOST_NESTING = 32


def read_xml(path: Path) -> Element:
    try:
        return parse_xml(path.read_text(encoding="utf-8-sig", errors="replace"))
    except expat.ExpatError as error:
        raise UsageError(f"Cannot load the robot's model {path}, which must be MJCF or URDF: {error}.") from None


def parse_xml(text: str) -> Element:
    """Parse as leniently as MuJoCo does: comments may hold anything, and prefixes need no declaration."""
    text = re.sub(r"<!--.*?-->|<\?xml.*?\?>", lambda match: "\n" * match[0].count("\n"), text, flags=re.DOTALL)
    builder = ElementTree.TreeBuilder()
    parser = expat.ParserCreate()
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.Parse(text.rstrip("\0"), True)
    return builder.close()


def gather_mjcf(root: Element, path: Path, assets: Assets, depth: int = 0) -> None:
    """Inline the includes of `root`, and move the files that it names to `assets`."""
    require(depth < _MOST_NESTING, f"{path} attaches itself.")
    homes: dict[Element, Path] = {}
    _inline(root, [path], homes, {path.resolve()})
    folders = _take_asset_folders(root)
    for parent in root.iter():  # Skins are only for show, and terms read the state itself.
        parent[:] = [child for child in parent if child.tag not in ("skin", "sensor")]
    for item in [item for group in root.iter("asset") for item in group]:
        folder = folders["texturedir" if item.tag == "texture" else "meshdir"]
        places = [path.parent / folder, homes[item] / folder, homes[item], path.parent]
        if item.tag == "model":
            _gather_attached(item, homes[item], assets, depth)
        else:
            _gather_files(item, places, assets)
    materials = {item.get("name") for item in root.iter("material")}
    for item in root.iter():
        if item.get("material") not in materials:  # A robot's file may count on its scene for these.
            item.attrib.pop("material", None)


def _inline(parent: Element, files: list[Path], homes: dict[Element, Path], seen: set[Path]) -> None:
    """`files` leads from the main file to the one that holds `parent`. `homes` gets each element's folder."""
    children: list[Element] = []
    for child in parent:
        if child.tag != "include":
            homes[child] = files[-1].parent
            _inline(child, files, homes, seen)
            children.append(child)
            continue
        name = child.get("file", "")
        path = next((file.parent / name for file in (files[0], files[-1]) if (file.parent / name).is_file()), None)
        if path is None:
            raise UsageError(f"{files[-1]} includes {name!r}, which is not there. Copy the model's whole folder.")
        require(path.resolve() not in seen, f"{path} is included twice. Remove one <include>.")
        seen.add(path.resolve())
        included = read_xml(path)
        _inline(included, [*files, path], homes, seen)
        children.extend(included)
    parent[:] = children


def _take_asset_folders(root: Element) -> dict[str, str]:
    folders = {"meshdir": "", "texturedir": ""}
    for compiler in root.iter("compiler"):
        compiler.attrib.pop("strippath", None)
        if "assetdir" in compiler.attrib:
            folders = dict.fromkeys(folders, compiler.attrib.pop("assetdir"))
        folders = {key: compiler.attrib.pop(key, folder) for key, folder in folders.items()}
    return folders


def _gather_files(item: Element, places: list[Path], assets: Assets) -> None:
    if item.get("file") and item.get("type") != "skybox":  # The name of an unnamed asset is its file's.
        item.attrib.setdefault("name", Path(item.attrib["file"].replace("\\", "/")).stem)
    faces = [face for face in _FACES if item.get(face)]
    for face in faces:
        item.set(face, assets.add(item.attrib[face], places, is_mesh=item.tag == "mesh"))
    if item.tag == "mesh":
        item.attrib.pop("content_type", None)
    elif any(item.attrib[face] in assets.lost for face in faces):
        for key in (*faces, "content_type", "gridsize", "gridlayout"):
            item.attrib.pop(key, None)
        plain = {"builtin": "flat", "width": "2", "height": "2"}
        item.attrib |= plain if item.tag == "texture" else {"nrow": "2", "ncol": "2"}


def _gather_attached(item: Element, home: Path, assets: Assets, depth: int) -> None:
    path = home / item.get("file", "")
    child = read_xml(path)
    gather_mjcf(child, path, assets, depth + 1)
    name = assets.new_name(path.stem, ".xml")
    assets.files[name] = ElementTree.tostring(child)
    item.set("file", name)
