"""Rollouts on robots that have a real one's faults, and the strain that they suffer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_ext.envs.scene import Scene
from rl_ext.envs.state import State
from rl_ext.envs.term import Randomization
from rl_ext.envs.variation import Variation
from rl_ext.policy.controller import Controller
from rl_ext.policy.rollout import Rollout, fine_physics
from rl_ext.sim.hardware import motors_of
from rl_ext.sim.placement import Placement
from rl_ext.sim.robot import CONTROL_DT, Robot

_SATURATED = 0.98  # Of the torque that a motor can give.


class ImperfectRollout(Rollout):
    """Worlds with `faults` and no odometry. The fault that `at_most` names is at its largest in each."""

    def __init__(
        self, controller: Controller, count: int, seed: int, faults: Mapping[str, Randomization], at_most: str = ""
    ) -> None:
        super().__init__(controller, count, seed)
        physics = fine_physics(controller.recipe.env.sim)
        self._variation = variation = Variation(Scene(self.world, substeps=physics.substeps), faults, count)
        if at_most:
            variation.by_term(variation.draws)[at_most].fill_(1)
        self.sim = Placement.choose("cpu").make_sim(
            self.world, physics, count, self._scene.contacts, variation.fields()
        )
        self.targets = torch.zeros_like(self.sim.ctrl)
        self.saturated = torch.zeros_like(self.targets, dtype=torch.bool)
        """The motors that gave all that they could in the last step."""

    def inputs(self, **given: np.ndarray) -> list[Tensor]:
        qpos, qvel, *rest = super().inputs(**given)
        qpos[:, :3] = qvel[:, :3] = 0
        return [*self._variation.sensed(qpos, qvel), *rest]

    def state(self) -> State:
        return State(
            self._scene,
            self.sim.qpos,
            self.sim.qvel,
            commands=self._episode.commands,
            variables=self._episode.variables,
            engine=self.sim.read,
            steps=self._steps,
            joint_targets=self.targets,
        )

    def _actuate(self, targets: Tensor) -> None:
        variation = self._variation
        self.targets = targets
        for push, draws in variation.pushes:
            self.sim.push(push(CONTROL_DT, draws))
        ((torque_range, draws),) = variation.torque_ranges
        available = torque_range(self.state(), draws)
        self.sim.limit_torques(available)
        super()._actuate(targets - sum(bias(draws) for bias, draws in variation.encoder_biases))
        torques = self.sim.read("joint_torque")
        self.saturated = (torques <= _SATURATED * available[..., 0]) | (torques >= _SATURATED * available[..., 1])


class Strain:
    """What each joint goes through, over the steps of robots that are still up."""

    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self._steps = 0
        self._sums: dict[str, Any] = dict.fromkeys(("torque", "change", "saturated", "at_stop"), 0.0)
        self._peaks: dict[str, Any] = dict.fromkeys(("torque", "speed", "past_range", "target_past_range"), -np.inf)
        self._torques = np.zeros(())

    def add(self, rollout: ImperfectRollout, up: np.ndarray, first: bool) -> None:
        state = rollout.state()
        torques = state.joint_torque.double().numpy()
        change = torques - (torques if first else self._torques)
        self._torques = torques
        past_range = self._past_range(state.joint_pos.numpy())
        sums = {
            "torque": torques**2,
            "change": change**2,
            "saturated": rollout.saturated.numpy(),
            "at_stop": past_range > 0,
        }
        peaks = {
            "torque": np.abs(torques),
            "speed": state.joint_vel.abs().numpy(),
            "past_range": past_range,
            "target_past_range": self._past_range(rollout.targets.numpy()).clip(min=0),
        }
        self._steps += int(up.sum())
        for name, values in sums.items():
            self._sums[name] = self._sums[name] + values[up].sum(0)
        for name, values in peaks.items():
            self._peaks[name] = np.maximum(self._peaks[name], values[up].max(0, initial=-np.inf))

    @property
    def torque_change(self) -> float:
        """Root mean square over joints and steps, N m."""
        return float(np.sqrt(np.mean(self._sums["change"]) / max(self._steps, 1)))

    def by_joint(self) -> dict[str, dict[str, float | None]]:
        """None stands for a joint with no range, or for no step at all."""
        robot = self._robot
        means = {name: total / max(self._steps, 1) for name, total in self._sums.items()}
        motors = motors_of(robot)
        top_torque = np.maximum(motors.driving_torque, motors.braking_torque)
        top_speed = np.minimum(motors.no_torque_speed, robot.cfg.hardware.stop_speed)
        columns = {
            "heat": np.sqrt(means["torque"]) / robot.torque_limit,
            "torque_margin": 1 - self._peaks["torque"] / top_torque,
            "saturated": means["saturated"],
            "speed_margin": 1 - self._peaks["speed"] / top_speed,
            "range_margin": -self._peaks["past_range"],
            "at_stop": means["at_stop"],
            "target_past_range": self._peaks["target_past_range"],
        }
        rows = np.stack(np.broadcast_arrays(*columns.values()), 1).tolist()
        return {
            joint: {name: value if np.isfinite(value) else None for name, value in zip(columns, row, strict=True)}
            for joint, row in zip(robot.joint_names, rows, strict=True)
        }

    def _past_range(self, positions: np.ndarray) -> np.ndarray:
        lowest, highest = self._robot.joint_limits.T
        return np.maximum(lowest - positions, positions - highest)
