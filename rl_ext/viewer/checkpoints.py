"""The choice among a run's checkpoints, while training adds and deletes them."""

from collections.abc import Callable
from pathlib import Path

from rl_ext.errors import require
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.runs.run_folder import folder_of

LATEST = "latest"


class CheckpointChoice:
    """`name` is a file's stem, or "latest" to keep up with training."""

    def __init__(self, checkpoint: Checkpoint, follow: bool) -> None:
        self._folder, self._recipe = folder_of(checkpoint), checkpoint.recipe
        self.name = LATEST if follow and self._folder else checkpoint.path.stem
        self.iteration = checkpoint.iteration
        self._seen = _version(checkpoint.path.resolve())

    def names(self) -> list[str]:
        """Return what can be chosen. The current choice stays, even once its file is gone."""
        return list(dict.fromkeys([*self._files(), self.name]))

    def choose(self, name: str, load: Callable[[Checkpoint], None]) -> None:
        """Pass that checkpoint to `load`. A `UsageError` leaves the choice as it was."""
        path = self._files().get(name)
        require(path, f"Training has deleted {name}. Choose another checkpoint.")
        assert path
        self._seen = _version(path)  # Before reading, so that a damaged file is not tried again and again.
        checkpoint = Checkpoint.read(path)
        same_task = all(
            getattr(checkpoint.recipe, key, 0) == getattr(self._recipe, key, 0) for key in ("name", "env_id")
        )
        require(same_task, f"{name} is of another task. Start `play` again to see it.")
        load(checkpoint)
        self.name, self.iteration = name, checkpoint.iteration

    def refresh(self, load: Callable[[Checkpoint], None]) -> None:
        """Load the choice again if it now stands for other weights, as "latest" and "best" do."""
        path = self._files().get(self.name)
        if path and _version(path) not in (None, self._seen):
            self.choose(self.name, load)

    def _files(self) -> dict[str, Path]:
        numbered = self._folder.checkpoints()[::-1] if self._folder else []
        if not numbered:
            return {}
        return {LATEST: numbered[0]} | {path.stem: path for path in (*numbered[0].parent.glob("best.pt"), *numbered)}


def _version(path: Path) -> tuple[Path, int] | None:
    try:
        return path, path.stat().st_mtime_ns
    except OSError:
        return None
