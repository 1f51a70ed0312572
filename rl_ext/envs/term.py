"""The six kinds of term that a task is made of."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from inspect import get_annotations
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, dataclass_transform

from torch import Tensor

from rl_ext.envs.scene import Scene
from rl_ext.envs.state import State
from rl_ext.errors import UsageError, require

PRIVILEGED = "privileged"
"""The observation group that only the critic sees."""

_LONGEST_HISTORY = 100  # Steps, of a history or a delay.

DEFINED: dict[str, type["Term"]] = {}
"""Every term class that this process has defined, by its kind."""


def _package_of(module_name: str) -> str:
    """Return the top-level module, or a script's stem."""
    if module_name in ("__main__", "__mp_main__"):
        main = sys.modules[module_name]
        if spec := getattr(main, "__spec__", None):  # python -m
            module_name = spec.name
        elif file := getattr(main, "__file__", None):
            return Path(file).stem
    return module_name.partition(".")[0]


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Term:
    """A subclass is a frozen, keyword-only dataclass. Its fields are plain data, so they are flags and TOML keys."""

    kind: ClassVar[str]
    """PACKAGE:Class, the name under which a run stores the term."""
    role: ClassVar[str] = "term"

    def __init_subclass__(cls) -> None:
        require("kind" not in get_annotations(cls), f"{cls.__name__} has a field `kind`, which is taken. Rename it.")
        # A dataclass would ignore a new default that has no annotation, such as `weight = 2.0`.
        inherited = getattr(cls, "__dataclass_fields__", {})
        redefaulted = {name: field.type for name, field in inherited.items() if name in vars(cls)}
        cls.__annotations__ = redefaulted | get_annotations(cls)
        dataclass(frozen=True, kw_only=True)(cls)
        cls.kind = f"{_package_of(cls.__module__)}:{cls.__name__}"
        DEFINED[cls.kind] = cls

    def __post_init__(self) -> None:
        """Refuse values that cannot be right."""

    def build(self, scene: Scene) -> Callable[..., Any]:
        """Resolve names, and return a function on N worlds that keeps no state and never waits for the host."""
        raise UsageError("It has no build(self, scene) method. Write one that returns the term's function.")


class Reward(Term):
    """`build` returns (State) -> [N]."""

    role = "reward"

    weight: float = 1.0
    """Terms above 0 are averaged by weight. Those below 0 add weight x value. 0 turns the term off."""
    scale: float | None = None
    """With a scale the value is an error, and the term pays exp(-error / scale)."""

    def __post_init__(self) -> None:
        require(self.scale is None or self.scale > 0, f"scale must be above 0, got {self.scale}.")


class Termination(Term):
    """`build` returns (State) -> [N] bool."""

    role = "termination"

    time_out: bool = False
    """The end is no failure: the critic's estimate stands in for the rest of the episode."""

    def nearness(self, scene: Scene) -> Callable[[State], Tensor] | None:
        """Optionally return (State) -> [N], which passes 1 where the episode ends. A world model steers away by it."""
        return None


class Observation(Term):
    """`build` returns (Sensed) -> [N, K]. In the group "privileged" it gets `State`."""

    role = "observation"

    group: str = "state"
    """The actor reads every group but "privileged"."""
    history: int = 1
    """Frames that are seen, oldest first."""
    noise: float = 0.0
    """Spread of uniform noise, in training only."""
    delay: tuple[int, int] = (0, 0)
    """Least and most steps by which the value is late, drawn for each episode, in training only."""

    def __post_init__(self) -> None:
        require(1 <= self.history <= _LONGEST_HISTORY, f"history must be from 1 to {_LONGEST_HISTORY}.")
        require(self.noise >= 0, f"noise must not be negative, got {self.noise}.")
        least, most = self.delay
        require(0 <= least <= most <= _LONGEST_HISTORY, f"delay must be a rising pair from 0 to {_LONGEST_HISTORY}.")


class Command(Term):
    """`build` returns (State) -> [N, ...]: what the controller gets from outside. Its key names an ONNX input."""

    role = "command"


class Start(Term):
    """`build` returns (State) -> None, which edits the `qpos`, `qvel` and `object_*` of future episodes in place."""

    role = "start"


class Randomization(Term):
    """`build` returns (model, draws) -> None.

    It edits `model[FIELD]`, an MjModel field [N, ...] at nominal values. `draws` [N, size] is uniform in -1..1.
    """

    role = "randomization"
    size: ClassVar[int] = 1


class Hooks(NamedTuple):
    """Where a built-in randomization acts at each step. The last argument of each is the term's draws."""

    sense: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]] | None = None
    """From the robot's qpos and qvel to what its sensors report."""
    drive: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None
    """From this step's joint targets and the last step's to what the servos get."""
    push: Callable[[float, Tensor], Tensor] | None = None
    """From the seconds that have passed to a change of the root's velocity, [N, 6]."""
    torque_range: Callable[[State, Tensor], Tensor] | None = None
    """The servos' least and greatest torque in the next step, [N, J, 2]."""
    encoder_bias: Callable[[Tensor], Tensor] | None = None
    """What the encoders add to the joints' positions, [N, J]. The servos close their loops on those readings."""


class Disturbance(Randomization):
    """A built-in randomization that acts at each step, and leaves the model alone."""

    def build(self, scene: Scene) -> Callable[[Mapping[str, Tensor], Tensor], None]:
        return lambda model, draws: None

    def hooks(self, scene: Scene) -> Hooks:
        raise NotImplementedError


class Missing(Term):
    """A stored term with no class here that takes its fields. It is an error only where it must be built."""

    stored: Mapping[str, Any]
    misfit: str | None = None
    """Why the class of that name, where there is one, refuses the stored fields."""

    @property
    def group(self) -> str:
        return str(self.stored.get("group"))

    def build(self, scene: Scene) -> Callable[..., Any]:
        raise UsageError(self.advice())

    def advice(self) -> str:
        if self.misfit:
            return f"{self.stored['kind']} no longer takes what the run stored. {self.misfit} Restore its fields."
        package = str(self.stored["kind"]).partition(":")[0]
        if package == "__main__":
            return f"{self.stored['kind']} is not defined here. Run its notebook's cell, then use rl_ext.api."
        return (
            f"{self.stored['kind']} is not defined here. If you trust it, install the package {package}, "
            f"or add --import with the module or file that defines it, such as --import {package}.py"
        )


@contextmanager
def blamed_on(role: str, name: str) -> Iterator[None]:
    """Name the term in any error. One that is not ours keeps its traceback."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"The {role} {name!r}: {error}") from None
    except Exception as error:
        error.add_note(f"It was raised by the {role} {name!r}.")
        raise


def build_all(terms: Mapping[str, Term], role: str, scene: Scene) -> dict[str, Callable[..., Any]]:
    """Return each term's function."""
    functions = {}
    for name, term in terms.items():
        with blamed_on(role, name):
            functions[name] = term.build(scene)
            require(callable(functions[name]), "build must return a function.")
    return functions
