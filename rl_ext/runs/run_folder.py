"""The run folder, and what a RUN argument may name."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from rl_ext.console import notify
from rl_ext.errors import UsageError, require
from rl_ext.motion.clip import Clip
from rl_ext.recipes.recipe import Recipe
from rl_ext.recipes.toml import config_text
from rl_ext.runs.checkpoint import Checkpoint, DamagedError, replacing, write_checkpoint
from rl_ext.runs.migrations import FORMAT, check_format
from rl_ext.shipped import resolve

CHAIN_ORDER = ("g1-track", "g1-tokens", "g1-prior", "g1-steer", "g1-vae", "g1-vae-steer")
"""The folders of a chain's stages, each after those that it learns from."""
_KEPT = 3
_PACKAGES = ("rl-ext", "torch", "rsl-rl-lib", "tensordict", "mujoco-core", "mujoco-warp", "gymnasium")


@dataclass(frozen=True)
class RunFolder:
    """Holds run.json, config.toml, motions/, checkpoints/ and TensorBoard's events."""

    path: Path

    @property
    def exists(self) -> bool:
        return (self.path / "run.json").is_file()

    @property
    def has_checkpoint(self) -> bool:
        """False for a run that was stopped before it had saved anything, which may simply start again."""
        return bool(self.checkpoints()) or self.best.is_file()

    @property
    def best(self) -> Path:
        return self.path / "checkpoints" / "best.pt"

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

    def require_free(self) -> None:
        """Refuse a folder in which a new run would overwrite something."""
        require(not self.path.is_file(), f"{self.path} is a file. --out takes a folder.")
        require(
            not self.has_checkpoint, f"{self.path} already holds a run. Add --resume to continue it, or change --out."
        )
        if self.exists:
            self.record()
            return
        for name in ("motions", "checkpoints", "config.toml"):
            path = self.path / name
            is_free = not path.exists() or (path.is_dir() and not any(path.iterdir()))
            require(is_free, f"{path} exists, and a run would write there. Choose another --out.")

    def record(self) -> dict[str, Any]:
        """Return what run.json holds."""
        path = self.path / "run.json"
        try:
            record = json.loads(path.read_bytes())
            stored_format = record["format"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UsageError(f"Cannot read {path} ({error!r}). Restore it, or name a checkpoint file.") from None
        check_format(stored_format, self.path)
        return record

    def note(self, **entries: Any) -> None:
        """Add `entries` to run.json."""
        self._write_record(self.record() | entries)

    def begin(self, recipe: Recipe, clips: Sequence[Clip], start: Mapping[str, Any], resumes: bool) -> None:
        """Write all but the checkpoints. run.json comes first, since it shows that the other files are ours.

        `start` says how this start of the run came about, and joins those before it.
        """
        before = self.record() if resumes and self.exists else {}
        files = [f"{i:03d}_{re.sub('[^A-Za-z0-9_-]', '_', clip.name)[-60:]}.npz" for i, clip in enumerate(clips)]
        config = recipe.to_config()
        self._write_record(
            before
            | {
                "format": FORMAT,
                "recipe": recipe.name,
                "config": config,
                "motions": {file: clip.name for file, clip in zip(files, clips, strict=True)},
                "versions": _versions(),
                "starts": [*before.get("starts", []), start],
            }
        )
        with replacing(self.path / "config.toml") as draft:
            draft.write_text(config_text({"format": FORMAT, **config}), encoding="utf-8", errors="backslashreplace")
        (self.path / "checkpoints").mkdir(exist_ok=True)
        for file, clip in zip(files, clips, strict=True):
            path = self.path / "motions" / file
            if not (resumes and path.is_file()):
                path.parent.mkdir(exist_ok=True)
                with replacing(path) as draft:
                    clip.save(draft)

    @property
    def has_clips(self) -> bool:
        """False also once motions/ has been deleted, as people do to share a run."""
        files = self.record().get("motions") if self.exists else None
        return bool(files) and all((self.path / "motions" / Path(file).name).is_file() for file in files or ())

    def clips(self) -> list[Clip]:
        """Return the motions that the run learns from."""
        motions = self.record()["motions"]
        try:
            return [_stored_clip(self.path / "motions" / Path(file).name, name) for file, name in motions.items()]
        except Exception as error:  # Corrupt bytes raise almost anything.
            raise UsageError(
                f"Cannot read the motions of {self.path}: {error}. Restore them, or give --motion."
            ) from None

    def checkpoints(self) -> list[Path]:
        """Return the numbered checkpoints, oldest first."""
        return sorted((self.path / "checkpoints").glob(f"iteration_{'[0-9]' * 9}.pt"))

    def save(self, data: Mapping[str, Any], best: bool) -> None:
        """Add a checkpoint, and drop all but the latest few."""
        newest = self.path / "checkpoints" / f"iteration_{data['iter'] + 1:09d}.pt"
        write_checkpoint(newest, data)
        if best:
            write_checkpoint(self.best, data)
        for old in [path for path in self.checkpoints() if path <= newest][:-_KEPT]:
            old.unlink()

    def latest(self) -> Checkpoint:
        """Return the newest checkpoint that is whole, or else the best."""
        for path in [*reversed(self.checkpoints()), *self.best.parent.glob(self.best.name)]:
            try:
                return Checkpoint.read(path)
            except DamagedError as error:
                notify(f"{error} Trying the one before.")
        raise UsageError(f"{self.path} holds no readable checkpoint. Train into a new --out.")

    def _write_record(self, record: Mapping[str, Any]) -> None:
        with replacing(self.path / "run.json") as draft:
            draft.write_text(json.dumps(record, indent=1))


def open_run(run: str | os.PathLike) -> Checkpoint:
    """Return the checkpoint that a run folder, a chain's folder, a checkpoint file or `pretrained:NAME` stands for."""
    run = os.fspath(run)
    path = resolve(run)
    require(path.exists(), f"There is no run at {run}. Give a run folder, a checkpoint file or pretrained:NAME.")
    if path.is_file():
        return Checkpoint.read(path)
    if (path / "chain.json").is_file():
        stages = [folder for folder in (RunFolder(path / stage) for stage in CHAIN_ORDER) if folder.has_checkpoint]
        require(stages, f"No stage of the chain in {run} has saved a checkpoint yet.")
        notify(f"{run} is a chain. Its latest stage is {stages[-1].path.name}.")
        return stages[-1].latest()
    folder = RunFolder(path)
    require(folder.exists or folder.has_checkpoint, f"{run} is not a run folder: it has no run.json.")
    return folder.latest()


def folder_of(checkpoint: Checkpoint) -> RunFolder | None:
    """Return the run folder that a checkpoint lies in, if any."""
    folder = RunFolder(checkpoint.path.resolve().parent.parent)
    return folder if folder.exists and checkpoint.path.resolve().parent.name == "checkpoints" else None


def _stored_clip(path: Path, name: str) -> Clip:
    with np.load(path) as data:
        return Clip(name, data["qpos"], float(data["fps"]), tuple(data["joint_names"].tolist()), loops="loop" in data)


def _versions() -> dict[str, str | None]:
    def installed(name: str) -> str | None:
        try:
            return version(name)
        except PackageNotFoundError:
            return None

    return {name: installed(name) for name in _PACKAGES}
