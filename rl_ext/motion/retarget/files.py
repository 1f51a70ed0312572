"""Choose the reader of a human's file by its content."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rl_ext.errors import UsageError, require
from rl_ext.motion.readers.containers import MAX_BYTES, open_file
from rl_ext.motion.readers.tables import Table
from rl_ext.motion.retarget import kimodo, smpl
from rl_ext.motion.retarget.bvh import read_bvh
from rl_ext.motion.retarget.options import HumanOptions
from rl_ext.motion.retarget.skeleton import Skeleton

_OPENERS: dict[str, Callable[..., Any]] = {".xz": lzma.open, ".gz": gzip.open, ".bz2": bz2.open}
_BVH = re.compile(r"\.bvh(\.xz|\.gz|\.bz2)?$", re.IGNORECASE)
_SCENES = {".fbx": "FBX", ".glb": "glTF", ".gltf": "glTF", ".dae": "Collada", ".c3d": "C3D", ".amc": "AMC"}


def is_source_name(path: Path) -> bool:
    """Whether a file of this name counts inside a folder, besides those that robots' clips have too."""
    return bool(_BVH.search(path.name)) or path.suffix.lower() in (".smpl", ".npy")


def has_human_suffix(path: Path) -> bool:
    """Whether the name is of a kind that holds no robot's clip."""
    return bool(_BVH.search(path.name)) or path.suffix.lower() in (".smpl", *_SCENES)


def stem(path: Path) -> str:
    """Return the file's name without its suffix, or its two suffixes."""
    return _BVH.sub("", path.name) if _BVH.search(path.name) else path.stem


def is_human(path: Path) -> bool:
    """Whether the file is in a layout of human motion. It may still be faulty."""
    try:
        return has_human_suffix(path) or _reader(path) is not None
    except (UsageError, OSError):
        return False


def read_human(path: Path, options: HumanOptions) -> Skeleton | None:
    """Return the file's skeleton, or None if it is in no layout of human motion."""
    reader = _reader(path)
    return reader(options) if reader else None


def _reader(path: Path) -> Callable[[HumanOptions], Skeleton] | None:
    if path.is_dir():
        return None
    scene = _SCENES.get(path.suffix.lower())
    require(not scene, f"{scene} files are not read. Export the motion as BVH, which Blender can do.")
    require(path.is_file(), "There is no such file.")
    with path.open("rb") as file:
        start = file.read(64)
    if _BVH.search(path.name) or b"HIERARCHY" in start:
        return lambda options: read_bvh(_unpacked(path))
    content = open_file(path)
    if isinstance(content, Table):
        table = content.values
        return (lambda options: smpl.read_motion_x(table, options)) if table.shape[1] == smpl.MOTION_X_WIDTH else None
    if kimodo.matches(content):
        return lambda options: kimodo.read_kimodo(content, options)
    if smpl.matches(content):
        return lambda options: smpl.read_smpl(content, options)
    return None


def _unpacked(path: Path) -> bytes:
    try:
        with _OPENERS.get(path.suffix.lower(), io.open)(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (lzma.LZMAError, zlib.error, EOFError, OSError) as error:
        raise UsageError(f"The file is cut short or damaged ({error}). Copy it again.") from None
    require(data, "The file is empty.")
    require(
        len(data) <= MAX_BYTES, f"It holds more than the limit of {MAX_BYTES >> 20} MiB. Split it into shorter clips."
    )
    require(
        not data.startswith(b"version https://git-lfs"),
        "It is a Git LFS pointer, not the motion itself. Run `git lfs pull` in its repository.",
    )
    return data
