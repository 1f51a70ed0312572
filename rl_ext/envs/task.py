"""What a task gives to the environment that runs it."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rl_ext.sim.protocol import Sim
from rl_ext.sim.robot import Robot

ACTION_LIMIT = 20.0
"""Of every action. An actor sees its last effort, so that of a fallen robot could otherwise grow without bound."""

Worlds = dict[str, Tensor]
"""Everything that differs between N worlds, each entry [N, ...]."""


class Outcome(NamedTuple):
    """What one step earned."""

    rewards: Tensor  # [N]
    failures: Tensor  # [N, causes] bool, in the order of `Task.failure_causes`
    finished: Tensor  # [N] bool: the episode ran out, which is a time-out
    metrics: Tensor  # [N, metrics], in the order of `Task.metric_names`


class Interface(nn.Module, ABC):
    """The actor's senses and muscles. Both are pure functions, shared by training and the exported controller."""

    goal_name: str
    """Name of the controller's goal input."""
    goal_shape: tuple[int, ...]
    memory_size: int

    def example_obs(self, robot: Robot) -> dict[str, Tensor]:
        """Return the observation groups of one world, for their shapes."""
        shapes = (robot.model.nq,), (robot.model.nv,), (self.memory_size,), self.goal_shape
        return self.observe(*(torch.zeros(1, *shape) for shape in shapes))

    @abstractmethod
    def observe(self, qpos: Tensor, qvel: Tensor, memory: Tensor, goal: Tensor) -> dict[str, Tensor]:
        """Return the observation groups. The one named "state" does not depend on `goal`."""

    @abstractmethod
    def act(self, actions: Tensor, qpos: Tensor, memory: Tensor, goal: Tensor) -> tuple[Tensor, Tensor]:
        """Return the joint targets [N, J] and the next memory."""


class Task(nn.Module, ABC):
    """Starts, goals, rewards and ends. Its `state_dict` holds what a resumed run needs.

    All but `draw_starts` runs inside a CUDA graph: it writes in place and never waits for the host.
    """

    interface: Interface
    failure_causes: tuple[str, ...]
    metric_names: tuple[str, ...]

    @abstractmethod
    def draw_starts(self, count: int) -> Worlds:
        """Return "qpos", "qvel" and the task's own entries for `count` new episodes."""

    @abstractmethod
    def goal(self, worlds: Worlds) -> Tensor:
        """Return the interface's goal input."""

    @abstractmethod
    def privileged(self, worlds: Worlds) -> list[Tensor]:
        """Return what only the critic sees, each [N, features]."""

    def teaching(self, worlds: Worlds) -> dict[str, Tensor]:
        """Return further observation groups that exist only in training."""
        return {}

    @abstractmethod
    def advance(self, worlds: Worlds, sim: Sim) -> Outcome:
        """Move the task's entries of `worlds` on by the step that `sim` just took, and judge it."""


def constant(values: object) -> Tensor:
    """Return a buffer that follows its module's device and stays out of checkpoints."""
    tensor = values if isinstance(values, Tensor) else torch.as_tensor(np.asarray(values))
    return nn.Buffer(tensor.float() if tensor.is_floating_point() else tensor, persistent=False)


def uniform(spread: Tensor, count: int) -> Tensor:
    """Return [count, *spread.shape] draws from -spread to spread."""
    return spread.new_empty(count, *spread.shape).uniform_(-1, 1) * spread
