"""Each term is tried as a task is built, so that a fault is named before it can spoil a run."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from rl_ext.envs.episodes import Episodes
from rl_ext.envs.judging import Judge
from rl_ext.envs.observer import Observer
from rl_ext.envs.state import Sensed, State
from rl_ext.envs.term import PRIVILEGED, blamed_on
from rl_ext.errors import UsageError, require

_WORLDS = 11  # Unlike any usual width, so that a wrong axis shows.


class OnMeta(TorchFunctionMode):
    """Runs torch calls on tensors with no data, so that any call which would wait for a GPU fails."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence = (), kwargs: dict | None = None) -> Any:
        args, kwargs = tree_map_only(Tensor, lambda tensor: tensor.to("meta"), (args, kwargs or {}))
        return func(*args, **kwargs)


def check_terms(episodes: Episodes, judge: Judge, observer: Observer) -> None:
    """Run every function on a few new episodes and, for training, again with no data."""
    scene = episodes.scene
    episode = episodes.draw(_WORLDS, scene.constant(0.0))
    no_world = torch.zeros(_WORLDS, dtype=torch.bool, device=scene.device)

    def state() -> State:
        return State(scene, episode.qpos.clone(), episode.qvel.clone(), **kept)

    def sensed() -> Sensed:
        whole = state()
        return Sensed(scene, whole.qpos, whole.qvel, commands=episode.commands)

    def check(role: str, name: str, function: Callable, args: Callable[[], Sequence], shape: Sequence | None) -> Any:
        with blamed_on(role, name):
            value = _tried(function, args())
            if shape is not None:
                _require_shape(value, shape)
            if scene.training:
                _require_no_wait(function, args())
            return value

    kept: dict[str, Any] = {"commands": episode.commands, "variables": episode.variables}
    for name, start in episodes.starts.items():
        check("start", name, start, lambda: [state()], None)
    for name, command in episodes.commands.items():
        check("command", name, command, lambda: [state()], episode.commands[name].shape)
    for name, variable in scene.variables.items():
        value = episode.variables[name]
        check("variable", name, variable.start, lambda: [state()], value.shape)
        if variable.step:
            stepped = check("variable", name, variable.step, lambda v=value: [state(), v.clone()], value.shape)  # type: ignore[misc]
            _require_same_type(stepped, value, "variable", name)
    for name, (value, update) in scene.statistics.items():
        arguments = lambda v=value: [state(), v.clone(), no_world, no_world]  # noqa: E731
        _require_same_type(check("statistic", name, update, arguments, value.shape), value, "statistic", name)
    for role, functions in (("reward", judge.rewards), ("metric", scene.metrics)):
        for name, function in functions.items():
            check(role, name, function, lambda: [state()], [_WORLDS])
    for name, end in judge.terminations.items():
        ended = check("termination", name, end, lambda: [state()], [_WORLDS])
        require(ended.dtype == torch.bool, f"The termination {name!r} must return booleans, but gave {ended.dtype}.")
    for name, function in observer.functions.items():
        seen = state if observer.terms[name].group == PRIVILEGED else sensed
        check("observation", name, function, lambda s=seen: [s()], [_WORLDS, None])  # type: ignore[misc]


def _tried(function: Callable, args: Sequence) -> Any:
    try:
        return function(*args)
    except AttributeError as error:
        if type(error.obj) is Sensed and (error.name == "variables" or hasattr(State, str(error.name))):
            raise UsageError(
                f'It reads {error.name}, which a controller cannot know. Give it group="{PRIVILEGED}", '
                "or bring the value in through a Command."
            ) from None
        raise


def _require_shape(value: object, shape: Sequence[int | None]) -> None:
    """None stands for any width."""
    require(isinstance(value, Tensor), f"It must return a tensor, but gave {type(value).__name__}.")
    assert isinstance(value, Tensor)
    fits = value.ndim == len(shape) and all(size in (None, got) for size, got in zip(shape, value.shape, strict=True))
    wanted = ", ".join("K" if size is None else "N" if size == _WORLDS else str(size) for size in shape)
    require(fits, f"It must return the shape [{wanted}], but gave {list(value.shape)} for N = {_WORLDS}.")


def _require_same_type(value: Tensor, kept: Tensor, role: str, name: str) -> None:
    lossless = kept.is_floating_point() or not value.is_floating_point()
    require(
        lossless, f"The {role} {name!r} starts as {kept.dtype}, which cannot hold {value.dtype}. Start it as floats."
    )


def _require_no_wait(function: Callable, args: Sequence) -> None:
    try:
        with OnMeta():
            function(*args)
    except (RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0][:120]
        raise UsageError(
            f"It waits for the host, which stalls a GPU ({cause}). Use torch.where and masks in place of "
            "`if`, .item(), .numpy() and indexing by booleans."
        ) from None
