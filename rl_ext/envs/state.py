"""What terms read of N worlds. `_w` is the world's frame, and `_b` the body's own."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

from rl_ext.envs.frames import heading_of, turned
from rl_ext.envs.scene import Scene
from rl_ext.errors import require_known
from rl_ext.sim.protocol import Reading

Value = TypeVar("Value")


class Named(dict[str, Tensor]):
    """Tensors by name. Those of `known` are made at their first read, and any other name is a clear error."""

    def __init__(self, what: str, known: Iterable[str] = (), make: Callable[[str], Tensor] | None = None) -> None:
        super().__init__()
        self._what = what
        self._known = list(known)
        self._make = make

    @classmethod
    def of(cls, what: str, tensors: Mapping[str, Tensor]) -> Self:
        named = cls(what)
        named.update(tensors)
        return named

    def __missing__(self, name: str) -> Tensor:
        require_known(name, self._known or self.keys(), self._what)
        assert self._make
        self[name] = self._make(name)
        return self[name]


def blank_memory(scene: Scene, like: Tensor) -> Named:
    """Return what the controllers of `like` [N, ...] remember as an episode begins."""
    joints = (len(scene.robot.joint_names),)
    shapes = {"last_target_offset": joints, "gait_phase": (), "last_action": joints}
    return Named("memory", shapes, lambda name: like.new_zeros(len(like), *shapes[name]))


class Sensed:
    """What a controller can know. A derived value is computed at its first use."""

    def __init__(
        self,
        scene: Scene,
        qpos: Tensor,
        qvel: Tensor,
        *,
        commands: Mapping[str, Tensor] | None = None,
        memory: Mapping[str, Tensor] | None = None,
    ) -> None:
        self.scene = scene
        self.qpos = qpos
        """[N, nq], the robot's own, as in MuJoCo."""
        self.qvel = qvel
        self._commands = Named("command") if commands is None else commands
        self._memory = blank_memory(scene, qpos) if memory is None else memory
        self._cache: dict[Callable, Any] = {}
        self._from_inputs: set[Callable] = set()  # The cached functions that read a command or the memory.
        self._input_reads = 0

    def cached(self, function: Callable[[Any], Value]) -> Value:
        """Return `function(self)`, which is called once a step, or again once a command that it read has moved on."""
        if function not in self._cache:
            reads = self._input_reads
            self._cache[function] = function(self)
            if self._input_reads > reads:
                self._from_inputs.add(function)
        self._input_reads += function in self._from_inputs
        return self._cache[function]

    def inputs_changed(self) -> None:
        """Forget what was cached from the commands and the memory."""
        while self._from_inputs:
            del self._cache[self._from_inputs.pop()]

    @property
    def commands(self) -> Mapping[str, Tensor]:
        """For a reward or a termination, those that the actor saw."""
        self._input_reads += 1
        return self._commands

    @property
    def last_action(self) -> Tensor:
        """[N, J]. For a reward or a termination, the action before `action`."""
        self._input_reads += 1
        return self._memory["last_action"]

    @property
    def last_target_offset(self) -> Tensor:
        """[N, J]: the joint targets of `last_action`, less the joint positions at that time."""
        self._input_reads += 1
        return self._memory["last_target_offset"]

    @property
    def gait_phase(self) -> Tensor:
        """[N], from 0 to 1 over the robot's `gait_period`."""
        return self._memory["gait_phase"]

    @cached_property
    def joint_pos(self) -> Tensor:
        return self.qpos[:, self.scene.joint_qpos]

    @cached_property
    def joint_vel(self) -> Tensor:
        return self.qvel[:, self.scene.joint_dofs]

    @cached_property
    def root_pos_w(self) -> Tensor:
        return self.qpos[:, :3]

    @cached_property
    def root_quat_w(self) -> Tensor:
        return self.qpos[:, 3:7]

    @cached_property
    def root_axes_w(self) -> Tensor:
        """[N, axis, xyz]."""
        return self.scene.axes(self.root_quat_w)

    @cached_property
    def root_lin_vel_w(self) -> Tensor:
        return self.qvel[:, :3]

    @cached_property
    def root_lin_vel_b(self) -> Tensor:
        return (self.root_axes_w * self.root_lin_vel_w[:, None]).sum(-1)

    @cached_property
    def root_ang_vel_b(self) -> Tensor:
        return self.qvel[:, 3:6]

    @cached_property
    def up_b(self) -> Tensor:
        """[N, 3]: the world's z axis in the root's frame."""
        return self.root_axes_w[:, :, 2]

    def to_heading(self, vectors_w: Tensor) -> Tensor:
        """Return `vectors_w` [N, ..., 3] in the root's heading frame: x forward, z up."""
        cos, sin = self._heading
        return turned(vectors_w, cos, -sin)

    def from_heading(self, vectors: Tensor) -> Tensor:
        """Invert `to_heading`."""
        return turned(vectors, *self._heading)

    def to_root(self, vectors_w: Tensor) -> Tensor:
        """Return `vectors_w` [N, K, 3] in the root's frame."""
        return vectors_w @ self._to_root

    @cached_property
    def _to_root(self) -> Tensor:
        return self.root_axes_w.transpose(1, 2).contiguous()

    @cached_property
    def _heading(self) -> tuple[Tensor, Tensor]:
        return heading_of(self.qpos[:, 3], self.qpos[:, 6])


class State(Sensed):
    """All that is true of N worlds, with no noise or delay. It needs no simulator: what is not given is zero.

    `qpos` and `qvel` are given for the whole scene: the robot, then each object. `given` sets other values by name.
    The engine's values are one physics step old, and zero in an episode's first observation.
    """

    def __init__(
        self,
        scene: Scene,
        qpos: Tensor,
        qvel: Tensor,
        *,
        commands: Mapping[str, Tensor] | None = None,
        memory: Mapping[str, Tensor] | None = None,
        variables: Mapping[str, Tensor] | None = None,
        engine: Callable[[Reading], Tensor] | None = None,
        **given: Any,
    ) -> None:
        robot = scene.robot
        super().__init__(scene, qpos[:, : robot.nq], qvel[:, : robot.nv], commands=commands, memory=memory)
        self.scene_qpos = qpos
        self.scene_qvel = qvel
        self.variables = self._first_variables() if variables is None else variables
        self._engine = engine or self._engine_at_rest
        for name in given:
            if not hasattr(State, name):
                raise TypeError(f"A State has no value {name!r}.")
        vars(self).update(given)

    @cached_property
    def statistics(self) -> Mapping[str, Tensor]:
        return Named.of("statistic", {name: kept.value for name, kept in self.scene.statistics.items()})

    @cached_property
    def steps(self) -> Tensor:
        """[N] steps since the episode began."""
        return self.qpos.new_zeros(len(self.qpos), dtype=torch.long)

    @cached_property
    def seconds(self) -> Tensor:
        """[N] since the episode began."""
        return self.steps * self.scene.dt

    @cached_property
    def progress(self) -> Tensor:
        """A scalar: the share of the training run that is done."""
        return self.qpos.new_zeros(())

    @cached_property
    def action(self) -> Tensor:
        """[N, J], the one just taken."""
        return torch.zeros_like(self.joint_pos)

    @cached_property
    def joint_targets(self) -> Tensor:
        """[N, J], of `action`."""
        return self.joint_pos

    @cached_property
    def root_height(self) -> Tensor:
        """[N], above the ground."""
        return self.scene.over_ground(self.root_pos_w)

    @cached_property
    def object_pos_w(self) -> Tensor:
        return self._object_qpos[..., :3]

    @cached_property
    def object_quat_w(self) -> Tensor:
        return self._object_qpos[..., 3:]

    @cached_property
    def object_lin_vel_w(self) -> Tensor:
        return self._object_qvel[..., :3]

    @cached_property
    def object_ang_vel_b(self) -> Tensor:
        return self._object_qvel[..., 3:]

    @cached_property
    def body_pos_w(self) -> Tensor:
        return self._engine("body_pos_w")

    @cached_property
    def body_quat_w(self) -> Tensor:
        return self._engine("body_quat_w")

    @cached_property
    def site_pos_w(self) -> Tensor:
        return self._engine("site_pos_w")

    @cached_property
    def joint_torque(self) -> Tensor:
        """[N, J], of the servos, N m."""
        return self._engine("joint_torque")

    @cached_property
    def contact_force_w(self) -> Tensor:
        """[N, contacts, 3], newtons."""
        return self._engine("contact_force_w")

    @property
    def _object_qpos(self) -> Tensor:
        return self.scene_qpos[:, self.scene.robot.nq :].unflatten(1, (len(self.scene.world.objects), 7))

    @property
    def _object_qvel(self) -> Tensor:
        return self.scene_qvel[:, self.scene.robot.nv :].unflatten(1, (len(self.scene.world.objects), 6))

    def _first_variables(self) -> Named:
        return Named("variable", self.scene.variables, lambda name: self.scene.variables[name].start(self))

    def _engine_at_rest(self, name: str) -> Tensor:
        model = self.scene.model
        shapes = {
            "body_pos_w": (model.nbody, 3),
            "body_quat_w": (model.nbody, 4),
            "site_pos_w": (model.nsite, 3),
            "joint_torque": (model.nu,),
            "contact_force_w": (len(self.scene.contacts), 3),
        }
        return self.qpos.new_zeros(len(self.qpos), *shapes[name])


def uniform(spread: Tensor, count: int) -> Tensor:
    """Return [count, *spread.shape] draws from -spread to spread."""
    return spread.new_empty(count, *spread.shape).uniform_(-1, 1) * spread
