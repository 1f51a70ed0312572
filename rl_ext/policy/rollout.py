"""Worlds that a controller drives on the CPU, in finer physics than it trained in."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rl_ext.envs.robot_env import SPEED_LIMIT
from rl_ext.envs.state import State
from rl_ext.motion.clip import Clip
from rl_ext.motion.reference import Reference
from rl_ext.policy.controller import Controller
from rl_ext.policy.soles import with_whole_soles
from rl_ext.policy.tape import Tape
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.sim.placement import Placement
from rl_ext.sim.protocol import SimCfg
from rl_ext.sim.robot import Robot

_LEAST_SUBSTEPS = 4
_LEAST_ITERATIONS = 10


def fine_physics(training: SimCfg) -> SimCfg:
    """Return physics that differs from the training's, so that overfitting shows, and that is never coarser."""
    substeps = max(training.substeps, _LEAST_SUBSTEPS)
    return replace(training, substeps=substeps, solver="newton", iterations=max(training.iterations, _LEAST_ITERATIONS))


class Rollout:
    """Episodes that never end by themselves. The caller may give any command, and the task makes the others.

    `friction` [N] is that of each world's soles.
    """

    def __init__(
        self, controller: Controller, num_worlds: int, seed: int = 0, friction: np.ndarray | None = None
    ) -> None:
        self.controller = controller
        self._episodes = controller.interface.episodes
        self._scene = scene = self._episodes.scene
        self.world = world = with_whole_soles(controller.world)
        """Its geoms may differ from the controller's world's. Its bodies and joints do not."""
        physics = fine_physics(controller.recipe.env.sim)
        fields = {}
        if friction is not None:
            model = world.physics_model(physics.substeps)
            for name, rows in world.robot.friction_slots(model).items():
                if rows:
                    fields[name] = scene.constant(getattr(model, name)).repeat(num_worlds, 1, 1)
                    tangents = 2 if name == "pair_friction" else 1
                    fields[name][:, rows, :tangents] = scene.constant(friction)[:, None, None]
        placement = Placement.choose("cpu")
        placement = replace(placement, threads=min(num_worlds, placement.threads))
        self.sim = placement.make_sim(world, physics, num_worlds, scene.contacts, fields)
        self.memory = torch.zeros(num_worlds, controller.interface.memory_size)
        self.latent: Tensor | None = None
        """The last step's tokens or sample."""
        self.diverged = np.zeros(num_worlds, bool)
        """Since the start. The engine stands such a world up again, so its poses mean nothing."""
        self.tape: Tape | None = None
        """Gets a frame at each start and each step."""
        self._first_frame: int | None = None
        self._rng = torch.Generator().manual_seed(seed)

    @property
    def poses(self) -> np.ndarray:
        """[N, 7 + J]."""
        return self.controller.robot.pose_of(self.sim.qpos.double().numpy())

    @property
    def variables(self) -> Mapping[str, Tensor]:
        """What the task's terms keep, each [N, ...]."""
        return self._episode.variables

    def set_variable(self, name: str, value: Tensor) -> None:
        """Change one of `variables`, and make the commands anew. They must not read the engine."""
        commands = self._episode.commands
        self.variables[name].copy_(value)
        state = State(self._scene, self.sim.qpos, self.sim.qvel, commands=commands, variables=self.variables)
        self._episodes.step_commands(state, commands)

    def follow(self, reference: Reference, frame: int = 0) -> None:
        """Say where on which clip the next start is, for the task's commands beside "reference"."""
        if len(self.controller.interface.command_shapes) > 1:
            clip = Clip("trial", reference.qpos, 1 / self._scene.dt, tuple(self.controller.robot.joint_names))
            self._episodes = self.controller.interface.episodes_on([clip])
            self._scene = self._episodes.scene
            self._first_frame = frame

    def start(self, pose: np.ndarray | None = None, velocity: np.ndarray | None = None) -> None:
        """Begin as the task does, or with the robot at `pose` [7 + J] and `velocity` [6 + J]: one, or one a world."""
        robot = self.controller.robot

        def place(state: State) -> None:
            assert pose is not None and isinstance(state.variables, dict)
            if self._first_frame is not None:
                state.variables["frame"] = torch.full((count,), self._first_frame)
            state.qpos[:] = self._scene.constant(robot.qpos_of(pose))
            state.qvel[:] = 0 if velocity is None else self._scene.constant(robot.qvel_of(velocity))

        count = len(self.memory)
        self._episode = episode = self._episodes.draw(count, torch.ones(()), None if pose is None else place)
        everyone = torch.ones(count, dtype=torch.bool)
        self.sim.reset(everyone, episode.qpos, episode.qvel, episode.qpos[:, self._scene.joint_qpos])
        self.memory = torch.zeros_like(self.memory)
        self.diverged[:] = False
        self._steps = torch.zeros(count, dtype=torch.long)
        self._record()

    def inputs(self, **given: np.ndarray) -> list[Tensor]:
        """Return the controller's arguments. Each command that is `given` is for one world, or for each."""
        robot = self.controller.robot
        commands = self._episode.commands
        for name, command in given.items():
            commands[name][:] = self._scene.constant(command)
        inputs = [self.sim.qpos[:, : robot.nq], self.sim.qvel[:, : robot.nv], self.memory]
        inputs += [commands[name] for name in self.controller.interface.command_shapes]
        if size := self.controller.noise_size:
            inputs.append(torch.rand(len(self.memory), size, generator=self._rng))
        return [tensor.clone() for tensor in inputs]

    def step(self, **given: np.ndarray) -> None:
        actions, targets, self.memory, *latent = self.controller.step(*self.inputs(**given))
        self.latent = latent[0] if latent else None
        self._actuate(targets)
        self._steps += 1
        slow_enough = self.sim.qvel.abs().amax(1) < SPEED_LIMIT  # False for NaN.
        self.diverged |= (self.sim.faults()[0] | ~slow_enough).numpy()
        if self.controller.interface.command_shapes.keys() - given.keys():
            self._step_commands(given, actions, targets)
        self._record()

    def _actuate(self, targets: Tensor) -> None:
        self.sim.ctrl.copy_(targets)
        self.sim.step()

    def _record(self) -> None:
        if self.tape:
            self.tape.append(self.sim.qpos.numpy(), ~self.diverged)

    def _step_commands(self, given: dict[str, np.ndarray], actions: Tensor, targets: Tensor) -> None:
        commands = self._episode.commands
        _, remembered = self.controller.interface.sense(self.sim.qpos, self.sim.qvel, self.memory, {})
        memory = {"last_action": actions, "last_target_offset": torch.zeros_like(actions)}
        memory["gait_phase"] = (self._steps * self._scene.dt / self.controller.robot.cfg.gait_period).remainder(1)
        state = State(
            self._scene,
            self.sim.qpos,
            self.sim.qvel,
            commands=commands,
            memory=memory | remembered,
            variables=self._episode.variables,
            engine=self.sim.read,
            steps=self._steps,
            progress=torch.ones(()),
            action=actions,
            joint_targets=targets,
        )
        self._episodes.step_variables(state)
        self._episodes.step_commands(state, commands, given)


def disturbed_start(
    controller: Controller,
    pose: np.ndarray,
    velocity: np.ndarray,
    trials: int,
    seed: int,
    tape: Tape | None = None,
    reference: Reference | None = None,
) -> Rollout:
    """Return `trials` worlds near `pose` [7 + J] and `velocity` [6 + J], or one a world. Frictions vary."""
    rng = np.random.default_rng(seed)
    poses = np.broadcast_to(pose, (trials, pose.shape[-1])).copy()
    velocities = np.broadcast_to(velocity, (trials, velocity.shape[-1])).copy()
    poses[:, 7:] += rng.uniform(-0.03, 0.03, poses[:, 7:].shape)
    velocities[:, :6] += rng.uniform(-0.1, 0.1, (trials, 6))
    rollout = Rollout(controller, trials, seed, friction=rng.uniform(0.5, 1, trials))
    rollout.tape = tape
    if reference:
        rollout.follow(reference)
    if controller.world.terrain:  # The task spreads them over it.
        rollout.start()
    else:
        rollout.start(on_the_floor(rollout.world.robot, poses), velocities)
    return rollout


def on_the_floor(robot: Robot, poses: np.ndarray) -> np.ndarray:
    """Return `poses` [N, 7 + J] within the joint limits, and lifted where a sole would be under the floor."""
    poses = poses.copy()
    poses[:, 7:] = poses[:, 7:].clip(*robot.joint_limits.T)
    poses[:, 2] -= forward_kinematics(robot, poses, []).sole_height.min(1).clip(max=0)
    return poses
