"""The choice among a run's checkpoints, while training adds and deletes them."""

from pathlib import Path

from rl_ext.errors import require
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.runs.motions import clips_for
from rl_ext.runs.run_folder import folder_of
from rl_ext.viewer.playback import ClipPlayback, Playback

LATEST = "latest"


class CheckpointChoice:
    """`name` is a file's stem, or "latest" to keep up with training. `own_clips` says that the run's are playing."""

    def __init__(self, checkpoint: Checkpoint, follow: bool, own_clips: bool = False) -> None:
        self._folder = folder_of(checkpoint)
        self._recipe = checkpoint.recipe
        self._own_clips = own_clips
        self.name = LATEST if follow and self._folder else checkpoint.path.stem
        self.iteration = checkpoint.iteration
        self._seen = _version(checkpoint.path.resolve())
        self._run = self._run_version()

    def names(self) -> list[str]:
        """Return what can be chosen. The current choice stays, even once its file is gone."""
        return list(dict.fromkeys([*self._files(), self.name]))

    def choose(self, name: str, playback: Playback) -> str:
        """Play that checkpoint, and return a notice or "". A `UsageError` leaves the choice as it was."""
        path = self._files().get(name)
        require(path, f"Training has deleted {name}. Choose another checkpoint.")
        assert path
        self._seen = _version(path)  # Before reading, so that a damaged file is not tried again and again.
        checkpoint = Checkpoint.read(path)
        same_task = all(
            getattr(checkpoint.recipe, key, 0) == getattr(self._recipe, key, 0) for key in ("name", "env_id")
        )
        require(same_task, f"{name} is of another task. Start `play` again to see it.")
        run = self._run_version()
        is_new = run != self._run
        clips = clips_for(checkpoint) if is_new and self._own_clips else []
        playback.load(checkpoint)
        self.name = name
        self.iteration = checkpoint.iteration
        self._run = run
        if clips and isinstance(playback, ClipPlayback):
            playback.replace_clips(clips)
            return "The run in this folder has changed. Its own clips are now playing."
        return "The run in this folder has changed." if is_new else ""

    def is_outdated(self) -> bool:
        """Whether the choice now stands for other weights, as "latest" and "best" come to."""
        path = self._files().get(self.name)
        return path is not None and _version(path) not in (None, self._seen)

    def _files(self) -> dict[str, Path]:
        if not self._folder:
            return {}
        numbered = self._folder.checkpoints()[::-1]
        best = [self._folder.best] if self._folder.best.is_file() else []
        files = {path.stem: path for path in (*best, *numbered)}
        return {LATEST: (numbered or best)[0], **files} if files else {}

    def _run_version(self) -> object:
        """Return what changes when a new run takes the folder, or its clips change, and not with a mere resume."""
        if not self._folder or not self._folder.exists:
            return None
        clips = sorted((self._folder.path / "motions").glob("*.npz"))
        return self._folder.record().get("starts", [])[:1], [_version(clip) for clip in clips]


def _version(path: Path) -> tuple[Path, int] | None:
    try:
        return path, path.stat().st_mtime_ns
    except OSError:
        return None
