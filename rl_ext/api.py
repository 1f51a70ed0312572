"""Build a recipe, change it, train it, and use the run. The command line is a thin layer over this."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rl_ext.console import notify
from rl_ext.errors import UsageError, require
from rl_ext.motion.options import ReadOptions
from rl_ext.policy import token_clips
from rl_ext.policy.controller import check_stored_meaning
from rl_ext.policy.evaluate import score
from rl_ext.policy.gym_policy import require_trusted
from rl_ext.policy.preflight import preflight
from rl_ext.policy.token_clips import TokenClip
from rl_ext.recipes.plain import changed
from rl_ext.recipes.recipe import Recipe
from rl_ext.recipes.toml import read_config
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.runs.motions import clips_for
from rl_ext.runs.run_folder import open_run
from rl_ext.sim.placement import Placement
from rl_ext.sim.protocol import Backend
from rl_ext.training import train as training
from rl_ext.training.chain import Kind, Request, run_chain
from rl_ext.training.compose import RUN_OPTIONS, compose
from rl_ext.training.runner import Logger
from rl_ext.training.session import Session, place

__all__ = ["Recipe", "Run", "TokenClip", "UsageError", "chain", "load", "recipe", "train"]

PathLike = str | os.PathLike
Motions = PathLike | Sequence[PathLike]


def recipe(
    name: str | None = None,
    *,
    config: PathLike | None = None,
    presets: Sequence[str] | None = None,
    device: str | None = None,
    **changes: Any,
) -> Recipe:
    """Return a recipe: its function's settings, then its presets, `init`, the `config` file and `changes`.

    `changes` nest as in TOML, and include `robot`, `motion` and `init`. `presets=None` chooses those that suit
    `device`, the clips and `init`. A recipe that a package registers gives `presets=()`, and leaves that to its user.
    """
    require(device in (None, "cpu", "cuda"), f"device is cpu or cuda, not {device!r}.")

    def on_gpu() -> bool:
        return (device or Placement.choose().device.type) == "cuda"

    presets = [presets] if isinstance(presets, str) else presets
    if isinstance(changes.get("init"), Run):
        changes["init"] = changes["init"].path
    if config is not None and (unused := [key for key in RUN_OPTIONS if key in read_config(Path(config))]):
        notify(f"{config} sets {', '.join(unused)}, which a recipe does not hold. Give that to api.train.")
    return compose(name, None if config is None else Path(config), presets, on_gpu, changes)


def train(
    recipe: Recipe,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    device: str | None = None,
    backend: Backend | None = None,
    threads: int | None = None,
    logger: Logger = "tensorboard",
) -> "Run":
    """Train `recipe` as it is, into the folder `out`. A `KeyboardInterrupt` saves first.

    With `resume` the run in `out` goes on under the recipe's settings. Its limits, if it has any, count from now.
    """
    require(isinstance(recipe, Recipe), f"train takes what api.recipe returns, not {recipe!r}.")
    session = Session.open(recipe, out, resume, place(recipe, device, backend, threads))
    training.train(replace(session, logger=logger))
    return Run(session.folder.path)


def load(run: "PathLike | Run", *, env_id: str | None = None) -> "Run":
    """Open a run folder, a checkpoint file or "pretrained:NAME". `env_id` confirms a gym run's MODULE:ID."""
    loaded = Run(run.path if isinstance(run, Run) else run)
    require_trusted(loaded.recipe, env_id)
    check_stored_meaning(loaded._checkpoint)
    return loaded


def chain(
    kind: Kind,
    *,
    motion: Motions = (),
    init: PathLike | None = None,
    out: PathLike | None = None,
    minutes: float | None = None,
    resume: bool = False,
    seed: int | None = None,
    num_envs: int | None = None,
    device: str | None = None,
    **reading: Any,
) -> "Run":
    """Train a tracker, distil it into "tokens" or a "vae", and learn to steer with those. Return the last stage."""
    request = changed(
        Request(), {"motion": motion, "reading": reading, "init": init, "seed": seed, "num_envs": num_envs}
    )
    return Run(
        run_chain(kind, request, None if out is None else Path(out), minutes, resume, Placement.choose(device)).path
    )


class Run:
    """A stored run, at the checkpoint that was its latest when it was opened. `train` and `load` make one."""

    def __init__(self, run: PathLike) -> None:
        self._source = run
        self._opened: Checkpoint | None = open_run(run) if training.is_leader() else None

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, recipe {self.recipe.name}, iteration {self._checkpoint.iteration})"

    @property
    def path(self) -> Path:
        """The run folder, or the checkpoint file that was named."""
        return Path(self._source) if Path(self._source).exists() else self._checkpoint.path

    @property
    def recipe(self) -> Recipe:
        return self._checkpoint.recipe

    @property
    def metrics(self) -> dict[str, float]:
        """What the last iteration logged, such as "Reward/NAME" and "End/NAME"."""
        return dict(self._checkpoint.data["metrics"])

    def evaluate(
        self, motion: Motions = (), trials: int = 16, seed: int = 0, *, hardware: bool = False, **reading: Any
    ) -> dict[str, Any]:
        """Return the scores that `rl-ext eval --json` prints. `reading` describes the files, as `fps=60` does."""
        if hardware:
            return preflight(self._checkpoint, self._clips(motion, reading), trials, seed)
        return score(self._checkpoint, self._clips(motion, reading), trials, seed).result

    def export(
        self, out: PathLike, overwrite: bool = False, *, format: str = "onnx", motion: Motions = (), **reading: Any
    ) -> Path:
        """Write the policy as one ONNX file, or in the `format` "unitree" or "beyondmimic". Return its path."""
        from rl_ext.deploy.formats import export_as  # Importing ONNX takes a second.

        request = changed(Request(), {"motion": motion, "reading": reading})
        export_as(format, self._checkpoint, Path(out), overwrite, request.motion, request.reading)
        return Path(out)

    def encode(self, motion: PathLike, **reading: Any) -> TokenClip:
        """Return the tokens by which this token tracker performs one clip."""
        request = changed(Request(), {"motion": motion, "reading": reading})
        return token_clips.encode(self._checkpoint, request.motion, request.reading)

    def decode(self, tokens: TokenClip) -> np.ndarray:
        """Return the poses [T + 1, 7 + J], at 50 Hz, of a robot whose decoder gets `tokens`."""
        return token_clips.decode(self._checkpoint, tokens).qpos

    def play(self, motion: Motions = (), **flags: Any) -> None:
        """Watch the policy. `flags` are those of `rl-ext play`, such as `video="walk.mp4"` or `port=8080`."""
        from rl_ext.viewer.show import Screen, play

        reading = {name: flags.pop(name) for name in vars(ReadOptions()) if name in flags}
        seed = flags.pop("seed", None)
        screen = changed(Screen(), flags)
        screen.check()
        play(self._checkpoint, self._clips(motion, reading), screen, self.path.is_dir(), not motion, seed)

    @property
    def _checkpoint(self) -> Checkpoint:
        if self._opened is None:  # Under torchrun the first rank may still have been saving.
            self._opened = open_run(self._source)
        return self._opened

    def _clips(self, motion: Motions, reading: dict[str, Any]) -> list:
        request = changed(Request(), {"motion": motion, "reading": reading})
        return clips_for(self._checkpoint, request.motion, request.reading)
