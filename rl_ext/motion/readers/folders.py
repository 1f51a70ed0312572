"""Which files in a folder are motions."""

import re
from pathlib import Path

SUFFIXES = (".npz", ".csv", ".tsv", ".pkl", ".motion", ".pt", ".json")
"""What is read, or else is an error. Of JSON files, only those that hold joint angles."""

_PACKED = (".gz", ".bz2", ".xz")
_DOUBTFUL = {
    *(".pickle", ".joblib", ".pth", ".p", ".h5", ".hdf5", ".mat", ".parquet", ".xlsx", ".xls", ".ods"),
    *(".fbx", ".c3d", ".amc", ".trc", ".glb", ".gltf", ".zip", ".tar", ".tgz", ".7z", *_PACKED),
}
_TEXT = ("", ".txt", ".dat", ".log")
_JOINT_ROWS = (
    rb'(?i)"(joint_?pos|joint_?position|dof|dof_?pos|dof_?positions|qpos|root_?pos|root_?quat|frames)"\s*:\s*\[\s*\['
)
_ROWS = rb"(?<![\d.])(-?\d+\.\d+(?:[eE][-+]?\d+)?[\s,;]+){20}"


def is_motion(path: Path) -> bool:
    """Tell whether a search of a folder reads this file."""
    name = Path(path.name.lower())
    suffix = Path(name.stem).suffix if name.suffix in _PACKED else name.suffix
    if name.suffix == ".json":
        return bool(re.search(_JOINT_ROWS, _start(path, 1 << 20)))
    return suffix in SUFFIXES and not _is_companion(path)


def may_be_motion(path: Path) -> bool:
    """Tell whether a file that a search does not read deserves a word."""
    suffix = path.suffix.lower()
    if suffix in (*_TEXT, ".json"):
        return bool(re.search(_ROWS, re.sub(rb"[\[\]]", b"", _start(path, 1 << 14))))
    return suffix in _DOUBTFUL or _is_companion(path)


def _is_companion(path: Path) -> bool:
    """Data sets keep an index beside their clips, and AMASS each subject's body shape."""
    if path.suffix.lower() not in (".csv", ".tsv"):
        return path.name == "shape.npz" or path.name.endswith("_stagei.npz")
    rows = [re.split(rb"[,;\t]", line) for line in _start(path, 1 << 14).splitlines()[1:]]
    words = [bool(re.match(rb'[\s"]*[^\d\s"+.\0-]', cell)) for row in rows if len(row) > 1 for cell in row]
    return 2 * sum(words) > len(words) and not any(re.search(_ROWS, b",".join(row)) for row in rows)


def _start(path: Path, size: int) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(size)
