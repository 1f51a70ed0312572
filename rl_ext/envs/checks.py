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
from rl_ext.envs.state import Named, Sensed, State
from rl_ext.envs.term import PRIVILEGED, blamed_on
from rl_ext.errors import UsageError, require
from rl_ext.sim.protocol import READINGS

_WORLDS = 11  # Unlike any usual width, so that a wrong axis shows.


class OnMeta(TorchFunctionMode):
    """Runs torch calls on tensors with no data, so that any call which would wait for a GPU fails.

    For a CUDA graph, `strict` also refuses the calls that copy Python data to the device.
    """

    def __init__(self, strict: bool = False) -> None:
        super().__init__()
        self._strict = strict

    def __torch_function__(self, func: Any, types: Any, args: Sequence = (), kwargs: dict | None = None) -> Any:
        if self._strict and _copies_from_the_host(func, args):
            raise RuntimeError("it copies a list to the GPU; make that tensor with scene.constant, in build")
        args, kwargs = tree_map_only(Tensor, lambda tensor: tensor.to("meta"), (args, kwargs or {}))
        if func is Tensor.to:  # To the scene's own device, which is no wait.
            args = tree_map_only(torch.device, lambda _: torch.device("meta"), args)
        return func(*args, **kwargs)


def _copies_from_the_host(func: Any, args: Sequence) -> bool:
    if func in (Tensor.__getitem__, Tensor.__setitem__):
        return any(isinstance(index, list) for index in (args[1] if isinstance(args[1], tuple) else [args[1]]))
    return func in (torch.tensor, Tensor.new_tensor) or (func is torch.as_tensor and not isinstance(args[0], Tensor))


def check_terms(episodes: Episodes, judge: Judge, observer: Observer) -> None:
    """Run every function on a few new episodes and, for training, again with no data."""
    scene = episodes.scene
    trial = _Trial(episodes)
    no_world = torch.zeros(_WORLDS, dtype=torch.bool, device=scene.device)
    for name, start in episodes.starts.items():
        trial.run("start", name, start, shape=None)
    for name, command in episodes.commands.items():
        trial.run("command", name, command, trial.episode.commands[name].shape)
    for name, variable in scene.variables.items():
        value = trial.episode.variables[name]
        trial.run("variable", name, variable.start, value.shape)
        if variable.step:
            _require_same_type(trial.run("variable", name, variable.step, value.shape, value), value, "variable", name)
    for name, (value, update) in scene.statistics.items():
        updated = trial.run("statistic", name, update, value.shape, value, no_world, no_world)
        _require_same_type(updated, value, "statistic", name)
    for role, functions in (("reward", judge.rewards), ("metric", scene.metrics)):
        for name, function in functions.items():
            trial.run(role, name, function, [_WORLDS])
    for name, end in judge.terminations.items():
        ended = trial.run("termination", name, end, [_WORLDS])
        require(ended.dtype == torch.bool, f"The termination {name!r} must return booleans, but gave {ended.dtype}.")
    for name, function in observer.functions.items():
        trial.run("observation", name, function, [_WORLDS, None], sensed=observer.terms[name].group != PRIVILEGED)


class _Trial:
    """A few new episodes, of which each function gets a copy."""

    def __init__(self, episodes: Episodes) -> None:
        self._scene = episodes.scene
        self.episode = episodes.draw(_WORLDS, self._scene.constant(0.0))
        self.episode.qvel.add_(0.01)  # Or scaling it in place would not show.

    def run(
        self, role: str, name: str, function: Callable, shape: Sequence | None, *more: Tensor, sensed: bool = False
    ) -> Any:
        """Return the value of `function(state, *more)`. With no `shape` it has none, and may edit the state."""
        with blamed_on(role, name):
            state, inputs = self._copy(sensed)
            value = _tried(function, [state, *map(Tensor.clone, more)])
            if shape is not None:
                _require_shape(value, shape)
                unchanged = all(map(torch.equal, inputs, self._copy(sensed)[1]))
                require(
                    unchanged, "It edits the state in place, which the other terms read. Write a = a - b for a -= b."
                )
                # The engine's values are all zero here, which is no state that a reward meets.
                is_real = not READINGS.keys() & vars(state).keys()
                require(value.isfinite().all() or not is_real, "It gives NaN or infinity as an episode begins.")
            if self._scene.training:
                strict = self._scene.device.type == "cuda"
                _require_no_wait(function, [self._copy(sensed)[0], *map(Tensor.clone, more)], strict)
            return value

    def _copy(self, sensed: bool) -> tuple[Sensed, list[Tensor]]:
        """Return a state, and the tensors that it is made of."""
        qpos = self.episode.qpos.clone()
        qvel = self.episode.qvel.clone()
        commands = Named.of("command", {name: value.clone() for name, value in self.episode.commands.items()})
        variables = Named.of("variable", {name: value.clone() for name, value in self.episode.variables.items()})
        state = State(self._scene, qpos, qvel, commands=commands, variables=variables)
        seen = Sensed(self._scene, state.qpos, state.qvel, commands=commands) if sensed else state
        return seen, [qpos, qvel, *commands.values(), *variables.values()]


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


def _require_no_wait(function: Callable, args: Sequence, strict: bool) -> None:
    try:
        with OnMeta(strict):
            function(*args)
    except (RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0][:120]
        raise UsageError(
            f"It waits for the host, which stalls a GPU ({cause}). Use torch.where and masks in place of "
            "`if`, .item(), .numpy() and indexing by booleans."
        ) from None
