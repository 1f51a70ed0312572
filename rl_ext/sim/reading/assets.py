"""Find a model's meshes and textures, and hold them in formats that MuJoCo reads."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from rl_ext.sim.names import listed

_MOST_STL_FACES = 200_000  # MuJoCo's limit.
_FOLDERS_UP = 5  # How far above the model its package may begin.


class Assets:
    """Files under flat names. No two share a stem, which MuJoCo takes as a mesh's name."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self.lost: dict[str, str] = {}
        """For the name of each file that is absent or unreadable, how the model spells it."""
        self._names: dict[object, str] = {}

    def add(self, written: str, folders: Sequence[Path], is_mesh: bool = False) -> str:
        """Return the name of the file that a model spells `written`. It is looked for in and above `folders`."""
        spelt = PurePosixPath(re.sub(r"^(package|model|file)://", "", written.strip().replace("\\", "/")))
        path = next(filter(None, map(_in_any_case, _places(spelt, folders))), None)
        key = path.resolve() if path else spelt
        if key not in self._names:
            suffix = spelt.suffix.lower()
            data = path.read_bytes() if path else None
            if path and is_mesh and not _mujoco_reads(suffix, data or b""):
                suffix, data = _converted(path)
            self._names[key] = name = self.new_name(spelt.stem, suffix)
            if data:
                self.files[name] = data
            else:
                self.lost[name] = spelt.name + " (unreadable)" * bool(path)
        return self._names[key]

    def new_name(self, stem: str, suffix: str) -> str:
        stem = re.sub(r"[^\w-]", "_", stem, flags=re.ASCII)
        taken = {PurePosixPath(name).stem.lower() for name in (*self.files, *self.lost)}
        while stem.lower() in taken:
            stem += "_"
        return stem + suffix

    def notices(self) -> list[str]:
        text = f"The model's files {listed(self.lost.values())} were not found, or cannot be read, and are left out."
        return [text] if self.lost else []


def _places(spelt: PurePosixPath, folders: Sequence[Path]) -> Iterator[Path]:
    """Yield where MuJoCo would look, then where a ROS package, or a folder that is named twice, puts the file."""
    yield from (folder / spelt for folder in folders)
    model_folder = folders[-1].resolve()
    packages = [Path(folder) for folder in os.getenv("ROS_PACKAGE_PATH", "").split(os.pathsep) if folder]
    roots = [*folders, *model_folder.parents[:_FOLDERS_UP], *packages]
    parts = [part for part in spelt.parts if part not in ("/", "..")]
    for start in range(len(parts) - 1):
        yield from (root.joinpath(*parts[start:]) for root in roots)
    yield from (folder / spelt.name for folder in (*folders, model_folder / "meshes", model_folder.parent / "meshes"))


def _in_any_case(path: Path) -> Path | None:
    """Models that were made on Windows mix `.STL` and `.stl`."""
    try:
        others = [path] if path.exists() else sorted(path.parent.iterdir())
        return next((other for other in others if other.name.lower() == path.name.lower() and other.is_file()), None)
    except OSError:  # Most of the places that are tried do not exist, and some may not be ours to read.
        return None


def _mujoco_reads(suffix: str, data: bytes) -> bool:
    if suffix == ".stl":
        faces = int.from_bytes(data[80:84], "little")
        return len(data) == 84 + 50 * faces and 0 < faces <= _MOST_STL_FACES
    return suffix == ".msh" or (suffix == ".obj" and re.search(rb"^\s*v\s", data, re.MULTILINE) is not None)


def _converted(path: Path) -> tuple[str, bytes | None]:
    """Return the suffix and bytes of a mesh in metres, or no bytes if it cannot be read."""
    import trimesh

    try:
        scene = trimesh.load_scene(path)
        mesh = (scene.convert_units("meters") if scene.units else scene).to_mesh()
    except Exception:  # Each format's parser has errors of its own.
        return ".stl", None
    if len(mesh.faces) <= _MOST_STL_FACES:
        return ".stl", trimesh.exchange.stl.export_stl(mesh) if len(mesh.vertices) >= 4 else None
    return ".obj", trimesh.exchange.obj.export_obj(trimesh.Trimesh(mesh.vertices, mesh.faces)).encode()
