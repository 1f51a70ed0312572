"""The checkpoint file: one dict of tensors and plain data, which `torch.load(weights_only=True)` reads."""

import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any, Self

import torch

from rl_ext.errors import UsageError, require
from rl_ext.recipes import stored_recipe
from rl_ext.recipes.recipe import Recipe, RobotRecipe
from rl_ext.runs.migrations import FORMAT, check_format, migrated
from rl_ext.sim.robot import Robot
from rl_ext.sim.world import World

_LOWER_THE_RATE = "Add --resume and a lower --algorithm.learning-rate."


@dataclass
class Progress:
    """What a run has used and reached, over all its resumes."""

    iterations: int = 0
    seconds: float = 0.0
    steps: int = 0
    best_reward: float = -math.inf
    kl_factor: float = 1.0
    """The share of the scheduled learning rate that `max_kl` leaves."""


class DamagedError(UsageError):
    """The file is cut short or corrupt, so an earlier checkpoint may serve."""


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """`data` holds rsl_rl's entries, such as "actor_state_dict" and "iter", beside those of `header`."""

    path: Path
    recipe: Recipe
    data: Mapping[str, Any]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with zipfile.ZipFile(path) as archive:  # torch does not check the checksums that it writes.
                require(archive.testzip() is None, "a checksum is wrong")
            data = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # Corrupt bytes raise almost anything.
            cause = str(error).partition("\n")[0][:100]
            raise DamagedError(f"{path} is damaged, or is not an rl_ext checkpoint ({cause}).") from None
        require(
            isinstance(data, dict) and {"format", "recipe", "config", "actor_state_dict"} <= data.keys(),
            f"{path} was not written by `rl-ext train`. Load it with the project that trained it.",
        )
        check_format(data["format"], path)
        try:
            data = migrated(data)
            config = json.loads(data["config"])
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(f"{path} does not hold what its format does ({error!r}).") from None
        try:
            return cls(path, stored_recipe(config), data)
        except UsageError as error:
            raise UsageError(f"{path} has a wrong setting. {error}") from None

    @property
    def iteration(self) -> int:
        """How many updates the weights have had."""
        return int(self.data["iter"]) + 1

    @cached_property
    def robot(self) -> Robot:
        return Robot.unpack(self.data["robot"])

    @cached_property
    def world(self) -> World:
        """The robot with the objects and the terrain of the task that it plays."""
        assert isinstance(self.recipe, RobotRecipe)
        task = self.recipe.play_task
        return World(self.robot, task.objects, task.terrain, self.data["objects"])

    @property
    def progress(self) -> Progress:
        return Progress(**self.data["progress"])

    @property
    def is_finished(self) -> bool:
        progress = self.progress
        return self.recipe.progress(progress.seconds, progress.iterations, progress.steps) >= 1


def header(recipe: Recipe, world: World | None, layout: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return what makes a checkpoint whole without its run folder."""
    return {
        "format": FORMAT,
        "recipe": recipe.name,
        "config": json.dumps(recipe.to_config()),
        "robot": world.robot.pack() if world else None,
        "objects": world.pack() if world else {},
        "layout": layout,
    }


def write_checkpoint(path: Path, data: Mapping[str, Any]) -> None:
    """Save `data`, unless some weight in it is not finite."""
    for name in (name for name in data if name.endswith("state_dict") and "optimizer" not in name):
        finite = all(tensor.isfinite().all() for tensor in data[name].values())
        require(finite, f"The {name} is no longer finite, so it was not saved. {_LOWER_THE_RATE}")
    buffer = BytesIO()
    torch.save(data, buffer)  # Straight to a full disk, it would raise an error that does not say so.
    with replacing(path) as draft:
        draft.write_bytes(buffer.getbuffer())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which becomes `path` only once it is whole and on disk."""
    draft = path.with_name(f".{path.name}.part")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Earlier files are unchanged.") from None
    finally:
        draft.unlink(missing_ok=True)
