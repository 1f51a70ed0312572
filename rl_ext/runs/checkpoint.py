"""The checkpoint file: one dict of tensors and plain data, which `torch.load(weights_only=True)` reads."""

import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any, Self

import torch

from rl_ext.configs import recipe_named
from rl_ext.configs.recipe import Recipe
from rl_ext.errors import UsageError, require
from rl_ext.schema import parse_config
from rl_ext.sim.robot import Robot

FORMAT = 1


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
        return cls(path, parse_config(recipe_named(data["recipe"]), json.loads(data["config"]), path), data)

    @property
    def iteration(self) -> int:
        """How many updates the weights have had."""
        return int(self.data["iter"]) + 1

    @cached_property
    def robot(self) -> Robot:
        return Robot.unpack(self.data["robot"])


def header(recipe: Recipe, robot: Robot | None) -> dict[str, Any]:
    """Return what makes a checkpoint whole without its run folder."""
    packed = robot.pack() if robot else None
    return {"format": FORMAT, "recipe": recipe.name, "config": json.dumps(asdict(recipe)), "robot": packed}


def check_format(version: object, source: Path) -> None:
    require(version == FORMAT, f"{source} has format {version!r}, and this rl_ext reads up to {FORMAT}. Upgrade it.")


def write_checkpoint(path: Path, data: Mapping[str, Any]) -> None:
    """Save `data`, unless some weight in it is not finite."""
    for name in (name for name in data if name.endswith("state_dict") and "optimizer" not in name):
        finite = all(tensor.isfinite().all() for tensor in data[name].values())
        require(finite, f"The {name} is no longer finite, so it was not saved. Resume with a lower learning rate.")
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
