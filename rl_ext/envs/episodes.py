"""How episodes begin, and how their variables and commands move on."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_ext.envs.scene import Scene
from rl_ext.envs.state import Named, State
from rl_ext.envs.task_cfg import TaskCfg
from rl_ext.envs.term import blamed_on, build_all
from rl_ext.errors import UsageError, require
from rl_ext.sim.kinematics import forward_kinematics

_EDITABLE = (
    *("qpos", "qvel", "root_pos_w", "root_quat_w", "root_lin_vel_w", "root_ang_vel_b"),
    *("object_pos_w", "object_quat_w", "object_lin_vel_w", "object_ang_vel_b"),
)


class Episode(NamedTuple):
    """What N episodes carry from step to step. Every tensor is [N, ...]."""

    qpos: Tensor
    qvel: Tensor
    variables: Named
    commands: Named


class Episodes:
    """A task's commands and starts, built. Build it before the other terms, which may use what the commands share."""

    def __init__(self, scene: Scene, task: TaskCfg) -> None:
        self.scene = scene
        self.commands = build_all(task.commands, "command", scene)
        self.starts = build_all(task.starts, "start", scene)
        robot = scene.robot
        standing = robot.qpos_of(robot.standing[None])[0].copy()
        standing[2] -= min(0.0, forward_kinematics(robot, robot.standing[None], []).sole_height.min())
        self._standing = scene.constant(np.concatenate([standing, scene.world.resting.ravel()]))
        ground = scene.world.ground
        self._spawns = None if ground is None else scene.constant(ground.spawns.reshape(-1, 3))

    def draw(self, count: int, progress: Tensor, place: Callable[[State], None] | None = None) -> Episode:
        """Return `count` new episodes. `place` has the last word on where the robot is, before and after each start."""
        qpos = self._standing.repeat(count, 1)
        qvel = qpos.new_zeros(count, self.scene.model.nv)

        def fresh(engine: Callable | None = _no_engine) -> State:  # Each edit outdates what a State has derived.
            return State(
                self.scene, qpos, qvel, commands=commands, variables=variables, engine=engine, progress=progress
            )

        def first_variable(name: str) -> Tensor:
            with blamed_on("variable", name):
                return _rows(self.scene.variables[name].start(fresh(engine=None)), count)

        def first_command(name: str) -> Tensor:
            with blamed_on("command", name):
                command = _rows(self.commands[name](fresh()), count)
                require(command.ndim > 1, f"It must return [N, ...], such as [N, 1], but gave [N] for N = {count}.")
                return command.float()

        variables = Named("variable", self.scene.variables, first_variable)
        commands = Named("command", self.commands, first_command)
        if self._spawns is not None:
            _scatter(fresh(), self._spawns)
        for name, start in self.starts.items():
            if place:
                place(fresh())
            with blamed_on("start", name):
                _run_start(start, fresh())
            commands.clear()
        if place:
            place(fresh())
        first_variables = Named.of("variable", {name: variables[name] for name in self.scene.variables})
        return Episode(
            qpos, qvel, first_variables, Named.of("command", {name: commands[name] for name in self.commands})
        )

    def step_variables(self, state: State) -> None:
        for name, variable in self.scene.variables.items():
            if variable.step:
                value = state.variables[name]
                value.copy_(variable.step(state, value))

    def step_commands(self, state: State, commands: Mapping[str, Tensor], given: Collection[str] = ()) -> None:
        """Write the next value of each of `commands`, but for those that are `given` from outside."""
        for name, command in self.commands.items():
            if name not in given:
                state.inputs_changed()
                commands[name].copy_(command(state))
        state.inputs_changed()


def move_scene(state: State, places_w: Tensor) -> None:
    """Move the robot and the objects, so that the ground under the root comes to `places_w` [N, 3]."""
    shift = places_w - state.root_pos_w
    shift[:, 2] += state.scene.over_ground(state.root_pos_w)
    state.root_pos_w.add_(shift)
    state.object_pos_w.add_(shift[:, None])


def _scatter(state: State, spawns: Tensor) -> None:
    """Put a robot that stands on level ground at the origin on a random patch of the terrain, facing anywhere."""
    count = len(state.qpos)
    places = spawns[torch.randint(len(spawns), (count,), device=spawns.device)]
    state.root_pos_w.add_(places)
    state.object_pos_w.add_(places[:, None])
    half_turn = math.pi * torch.rand(count, device=spawns.device)
    state.root_quat_w[:, 0] = half_turn.cos()
    state.root_quat_w[:, 3] = half_turn.sin()


def _run_start(start: Callable[[State], None], state: State) -> None:
    """Let `state.qvel = ...` in a start do what `state.qvel[:] = ...` does."""
    views = {name: getattr(state, name) for name in _EDITABLE}
    start(state)
    for name, view in views.items():
        if getattr(state, name) is not view:
            view[:] = getattr(state, name)


def _rows(value: object, count: int) -> Tensor:
    """Return a copy, since `value` may be a view of something that a later start edits."""
    require(isinstance(value, Tensor), f"It must return a tensor, but gave {type(value).__name__}.")
    assert isinstance(value, Tensor)
    require(value.shape[:1] == (count,), f"It must return [N, ...], but gave {list(value.shape)} for N = {count}.")
    return value.clone(memory_format=torch.contiguous_format)


def _no_engine(name: str) -> Tensor:
    raise UsageError(f"It reads {name}, which the engine has not computed as an episode begins. Use qpos or object_*.")
