"""A task as its controller meets it: raw state in, observations out, and actions to joint targets."""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType

import torch
from torch import Tensor

from rl_ext.envs.actions import next_gait_phase, target_function
from rl_ext.envs.episodes import Episodes
from rl_ext.envs.observer import Observer, Past
from rl_ext.envs.scene import Scene
from rl_ext.envs.state import Named, Sensed, blank_memory
from rl_ext.envs.task_cfg import TaskCfg
from rl_ext.envs.term import blamed_on
from rl_ext.motion.clip import Clip
from rl_ext.motion.reference import standing_clip
from rl_ext.sim.world import World

_STARTED = "started"  # 0 in an episode's first step, whose frame then fills every history.


class Interface:
    """Pure functions on the observation `groups` of `task`. All that they remember is in one tensor, `memory`."""

    def __init__(
        self,
        world: World,
        task: TaskCfg,
        groups: Sequence[str],
        substeps: int = 2,
        motions: Sequence[Clip] = (),
        statistics: Mapping[str, Tensor] = MappingProxyType({}),
    ) -> None:
        """With no `motions`, a standing clip takes their place. `statistics` are those that training reached."""
        self.task = task
        self.statistics = statistics
        self._world = world
        self._substeps = substeps
        self.episodes = self.episodes_on(motions or [standing_clip(world.robot)])
        self.scene = scene = self.episodes.scene
        self.observer = Observer(scene, task.observations, groups)
        self._targets = target_function(scene, task.action)

        # One dry run shows which commands and which parts of the memory are read.
        with torch.random.fork_rng([]):
            episode = self.episodes.draw(1, torch.zeros(()))
        commands = Named("command", episode.commands, episode.commands.__getitem__)
        memory = blank_memory(scene, episode.qpos)
        robot = scene.robot
        sensed = Sensed(
            scene, episode.qpos[:, : robot.nq], episode.qvel[:, : robot.nv], commands=commands, memory=memory
        )
        frames = {}
        for name, function in self.observer.functions.items():
            with blamed_on("observation", name):
                frames[name] = function(sensed)
        self._targets(sensed, torch.zeros_like(sensed.joint_pos))
        _, past = self.observer.columns(frames, None)
        remembered = {name: memory[name] for name in dict.fromkeys([*task.memory, *memory])} | past
        if past:
            remembered[_STARTED] = torch.zeros(1)

        self.command_shapes = {name: tuple(commands[name].shape[1:]) for name in task.commands if name in commands}
        """The commands that the controller takes, in order."""
        self.memory_shapes = {name: tuple(value.shape[1:]) for name, value in remembered.items()}
        self.memory_size = sum(map(math.prod, self.memory_shapes.values()))

    def episodes_on(self, motions: Sequence[Clip]) -> Episodes:
        """Return the task's commands and starts, built on `motions`."""
        scene = Scene(self._world, motions, substeps=self._substeps, training=False)
        episodes = Episodes(scene, self.task)
        scene.load_statistics(self.statistics)
        for name, value in self.statistics.items():  # A term that is not built here may have declared it.
            scene.statistic(name, value, lambda state, value, ended, failed: value)
        return episodes

    def sense(self, qpos: Tensor, qvel: Tensor, memory: Tensor, commands: Mapping[str, Tensor]) -> tuple[Sensed, Named]:
        """Return what the terms read, and the parts of `memory` [N, memory_size] by name."""
        parts = memory.split([math.prod(shape) for shape in self.memory_shapes.values()], 1)
        shaped = zip(self.memory_shapes.items(), parts, strict=True)
        remembered = Named.of("memory", {name: part.reshape(-1, *shape) for (name, shape), part in shaped})
        return Sensed(self.scene, qpos, qvel, commands=Named.of("command", commands), memory=remembered), remembered

    def observe(self, sensed: Sensed, remembered: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], Past]:
        """Return the observation groups, and the histories for the next step."""
        frames = self.observer.frames(sensed)
        past = {}
        for name, frame in frames.items():
            if (key := f"history/{name}") in remembered:
                past[key] = torch.where(remembered[_STARTED][:, None, None] > 0, remembered[key], frame[:, None])
        columns, past = self.observer.columns(frames, past)
        groups: dict[str, list[Tensor]] = {}
        for name, term in self.observer.terms.items():
            groups.setdefault(term.group, []).append(columns[name])
        return {group: torch.cat(parts, 1) for group, parts in groups.items()}, past

    def act(self, sensed: Sensed, actions: Tensor, past: Past) -> tuple[Tensor, Tensor]:
        """Return the joint targets [N, J] and the next memory."""
        targets = self._targets(sensed, actions)
        remembered = {"last_target_offset": targets - sensed.joint_pos, "last_action": actions, **past}
        if "gait_phase" in self.memory_shapes:
            remembered["gait_phase"] = next_gait_phase(self.scene, sensed.gait_phase)[:, None]
        if past:
            remembered[_STARTED] = torch.ones_like(actions[:, :1])
        return targets, torch.cat([remembered[name].flatten(1) for name in self.memory_shapes], 1)

    def blank_observations(self) -> dict[str, Tensor]:
        """Return the groups of one standing robot, for their shapes."""
        robot = self.scene.robot
        qpos = self.scene.constant(robot.qpos_of(robot.standing[None]))
        commands = {name: torch.zeros(1, *shape) for name, shape in self.command_shapes.items()}
        return self.observe(*self.sense(qpos, torch.zeros(1, robot.nv), torch.zeros(1, self.memory_size), commands))[0]
