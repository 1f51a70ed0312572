"""Files beside a motion that hold its names or its rate."""

from pathlib import Path
from typing import Any

from rl_ext.errors import UsageError, require
from rl_ext.motion.readers.containers import open_file
from rl_ext.motion.readers.layouts import find_reader
from rl_ext.motion.readers.tables import Table

JOINT_LIST = "joint_id.txt"
META = "meta.json"
_KEYS = ("joint_names", "dof_names", "body_names", "fps", "framerate", "frame_rate", "dt", "loop")


def side_fields(path: Path) -> dict[str, tuple[str, Any]]:
    """Return each field that a file beside `path` gives, with that file's name. The most specific file wins."""
    found: dict[str, tuple[str, Any]] = {}
    for side in (path.with_name(JOINT_LIST), path.with_name(META), path.with_suffix(".json")):
        if side != path and side.is_file():
            try:
                fields = _joint_list(side) if side.name == JOINT_LIST else _description(side)
            except UsageError as error:
                raise UsageError(f"{side.name}, which is beside it: {error}") from None
            found |= {key: (side.name, value) for key, value in fields.items()}
    return found


def _description(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        if file.read(64).lstrip().startswith(b"["):  # A list of something else.
            return {}
    content = open_file(path)
    if isinstance(content, Table) or find_reader({key: None for key in content if isinstance(content[key], list)}):
        return {}  # Another clip of the same name.
    return {key: content[key] for key in _KEYS if key in content}


def _joint_list(path: Path) -> dict[str, Any]:
    """Each line holds a joint's column, from 0, and its name."""
    names = {}
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        cells = sorted(line.replace(",", " ").split(), key=lambda cell: not cell.isdecimal())
        if cells:
            valid = len(cells) == 2 and cells[0].isdecimal() and len(cells[0]) < 4 and int(cells[0]) not in names
            require(valid, f"Line {number} must hold a column's number, from 0, and a joint's name.")
            names[int(cells[0])] = cells[1]
    require(names and max(names) == len(names) - 1, "It must number the joints from 0, with none left out.")
    return {"joint_names": [names[column] for column in range(len(names))]}
