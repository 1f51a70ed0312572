"""The run folder, and what a RUN argument may name."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from rl_ext.configs.recipe import Recipe, RobotRecipe
from rl_ext.console import notify
from rl_ext.errors import UsageError, require
from rl_ext.motion.clip import Clip
from rl_ext.motion.sources import ReadOptions, load_clips
from rl_ext.runs.checkpoint import FORMAT, Checkpoint, DamagedError, check_format, replacing, write_checkpoint

PRETRAINED = Path(__file__).parent.parent / "pretrained"
_KEPT = 3
_PACKAGES = ("rl-ext", "torch", "rsl-rl-lib", "tensordict", "mujoco-core", "mujoco-warp", "gymnasium")


@dataclass(frozen=True)
class RunFolder:
    """Holds run.json, motions/, checkpoints/ and TensorBoard's events."""

    path: Path

    @property
    def exists(self) -> bool:
        return (self.path / "run.json").is_file()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other jobs from writing this run. The system frees the lock if the process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise UsageError(f"Another job is writing {self.path}. Stop it, or choose another --out.") from None
        with held:
            yield

    def require_empty(self) -> None:
        require(not self.exists, f"{self.path} already holds a run. Add --resume to continue it, or change --out.")
        require(not self.path.is_file(), f"{self.path} is a file. --out takes a folder.")
        taken = any((self.path / name).exists() for name in ("motions", "checkpoints"))
        require(not taken, f"{self.path} already has a motions or checkpoints folder. Choose another --out.")

    def create(self, recipe: Recipe, clips: Sequence[Clip]) -> None:
        (self.path / "checkpoints").mkdir()
        motions = {}
        for i, clip in enumerate(clips):
            (self.path / "motions").mkdir(exist_ok=True)
            file = f"{i:03d}_{re.sub('[^A-Za-z0-9_-]', '_', clip.name)[-60:]}.npz"
            with replacing(self.path / "motions" / file) as draft:
                clip.save(draft)
            motions[file] = clip.name
        record = {"format": FORMAT, "recipe": recipe.name, "config": asdict(recipe), "motions": motions}
        with replacing(self.path / "run.json") as draft:
            draft.write_text(json.dumps(record | {"versions": _versions()}, indent=1))

    def clips(self) -> list[Clip]:
        """Return the motions that the run learns from."""
        try:
            record = json.loads((self.path / "run.json").read_bytes())
            check_format(record["format"], self.path)
            clips = []
            for file, name in record["motions"].items():
                with np.load(self.path / "motions" / Path(file).name) as data:
                    clips.append(Clip(name, data["qpos"], float(data["fps"]), tuple(data["joint_names"].tolist())))
        except UsageError:
            raise
        except Exception as error:  # Corrupt bytes raise almost anything.
            raise UsageError(
                f"Cannot read the motions of {self.path}: {error}. Restore it, or give --motion."
            ) from None
        return clips

    def checkpoints(self) -> list[Path]:
        """Return the numbered checkpoints, oldest first."""
        return sorted((self.path / "checkpoints").glob(f"iteration_{'[0-9]' * 9}.pt"))

    def save(self, data: Mapping[str, Any], best: bool) -> None:
        """Add a checkpoint, and drop all but the latest few."""
        newest = self.path / "checkpoints" / f"iteration_{data['iter'] + 1:09d}.pt"
        write_checkpoint(newest, data)
        if best:
            write_checkpoint(newest.with_name("best.pt"), data)
        for old in [path for path in self.checkpoints() if path <= newest][:-_KEPT]:
            old.unlink()

    def latest(self) -> Checkpoint:
        """Return the newest checkpoint that is whole."""
        for path in reversed(self.checkpoints()):
            try:
                return Checkpoint.read(path)
            except DamagedError as error:
                notify(f"{error} Trying the one before.")
        raise UsageError(f"{self.path} holds no readable checkpoint. Train into a new --out.")


def open_run(run: str) -> Checkpoint:
    """Return the checkpoint that a run folder, a checkpoint file or `pretrained:NAME` stands for."""
    if run.startswith("pretrained:"):
        shipped = {f"pretrained:{path.stem}": path for path in sorted(PRETRAINED.glob("*.pt"))}
        require(run in shipped, f"There is no {run}. Choose from: {', '.join(shipped)}.")
        return Checkpoint.read(shipped[run])
    path = Path(run)
    require(path.exists(), f"There is no run at {run}. Give a run folder, a checkpoint file or pretrained:NAME.")
    if path.is_file():
        return Checkpoint.read(path)
    require(RunFolder(path).exists, f"{run} is not a run folder: it has no run.json.")
    return RunFolder(path).latest()


def folder_of(checkpoint: Checkpoint) -> RunFolder | None:
    """Return the run folder that a checkpoint lies in, if any."""
    folder = RunFolder(checkpoint.path.resolve().parent.parent)
    return folder if folder.exists and checkpoint.path.resolve().parent.name == "checkpoints" else None


def clips_for(checkpoint: Checkpoint, motions: Sequence[str], options: ReadOptions) -> list[Clip]:
    """Return the clips to try a policy on: `motions`, else its run's own, else the built-in gaits."""
    recipe = checkpoint.recipe
    if not (isinstance(recipe, RobotRecipe) and recipe.interface(checkpoint.robot).goal_name == "reference"):
        require(not motions, f"A {recipe.name} policy follows no clip. Drop --motion.")
        return []
    if not motions and (folder := folder_of(checkpoint)):
        return folder.clips()
    if not motions:
        notify("This checkpoint comes with no motions, so it uses the built-in gaits. --motion chooses others.")
    return load_clips(motions or ["builtin:gaits"], checkpoint.robot, options, notify)


def _versions() -> dict[str, str | None]:
    def installed(name: str) -> str | None:
        try:
            return version(name)
        except PackageNotFoundError:
            return None

    return {name: installed(name) for name in _PACKAGES}
