"""The rhythm in which the feet step, and joint positions that roughly follow it."""

import math
from collections.abc import Callable

import mujoco
import numpy as np
import torch
from torch import Tensor

from rl_ext.envs.scene import Scene
from rl_ext.envs.state import Sensed
from rl_ext.sim.robot import Robot

SWING_SHARE = 0.42
"""Of a stride, for which each foot is in the air."""
DEAD_ZONE = 0.05
"""A command of no greater norm is to stand. A stick at rest rarely reads exactly 0."""

_STEP_HEIGHT = 0.09  # Of the standing height.
_LEVEL_WEIGHT = 0.3  # Of the standing height: the foot's travel that is as bad as turning it by a radian.
_DAMPING = 0.02  # Of the standing height. It keeps a straight leg's joint moves finite.


class Stride:
    """A planted foot moves back under the root at the commanded speed, and a swinging one returns smoothly."""

    def __init__(self, scene: Scene) -> None:
        robot = scene.robot
        places, self._moves = feet_when_standing(robot)
        self._scene = scene
        self._phases = scene.constant(robot.cfg.foot_phases)
        self._stance_seconds = (1 - SWING_SHARE) * robot.cfg.gait_period
        self._by_yaw = scene.constant(places[:, 1::-1] * [-1, 1])
        self.places = scene.constant(places[:, :2])
        """[feet, 2], from the root, when standing."""

    def phases(self, gait_phase: Tensor) -> Tensor:
        """Return [N, feet]: from 0, as each foot lifts, to 1."""
        phases = gait_phase[:, None] - self._phases
        return phases - phases.floor()

    def offsets(self, phases: Tensor, command: Tensor) -> Tensor:
        """Return [N, feet, 2]: how far each foot is from its standing place, in the heading frame."""
        swinging = -0.5 * (math.pi / SWING_SHARE * phases).cos()
        planted = 0.5 - (phases - SWING_SHARE) / (1 - SWING_SHARE)
        ahead = swinging.where(phases < SWING_SHARE, planted)
        velocities = command[:, None, :2] + command[:, None, 2:] * self._by_yaw
        return self._stance_seconds * ahead[:, :, None] * velocities

    def targets(self) -> Callable[[Sensed], Tensor]:
        """Return (sensed) -> the joint targets [N, J] that step at the command "command", to first order."""
        scene = self._scene
        robot = scene.robot
        moves = scene.constant(self._moves.reshape(-1, len(robot.joint_names)))
        height = _STEP_HEIGHT * robot.cfg.standing_height
        lead = float(np.median(scene.servo_trail)) / robot.cfg.gait_period

        def targets(sensed: Sensed) -> Tensor:
            command = sensed.commands["command"]
            phases = self.phases(sensed.gait_phase + lead)
            lifts = height * (math.pi * (phases / SWING_SHARE).clamp(max=1)).sin()
            wanted = torch.cat([self.offsets(phases, command), lifts[:, :, None]], 2).flatten(1)
            return scene.standing + (wanted @ moves) * (command.norm(dim=1, keepdim=True) > DEAD_ZONE).float()

        return targets


def feet_when_standing(robot: Robot) -> tuple[np.ndarray, np.ndarray]:
    """Return the feet's points from the root, [feet, 3], and the joint moves [feet, xyz, J] that shift each level."""
    model = robot.model
    data = robot.standing_data()
    mujoco.mj_comPos(model, data)
    size = robot.cfg.standing_height
    places = []
    moves = []
    for foot, point in zip(robot.feet, robot.foot_points, strict=True):
        place = data.xpos[foot] + data.xmat[foot].reshape(3, 3) @ point
        travel, turn = np.zeros((2, 3, model.nv))
        mujoco.mj_jac(model, data, travel, turn, place, foot)
        # A leg of three joints or fewer has none to spare for its foot's rotation.
        has_ankle = np.abs(turn[:, robot.joint_dofs]).any(0).sum() > 3
        jacobian = np.vstack([travel, has_ankle * _LEVEL_WEIGHT * size * turn])[:, robot.joint_dofs]
        moves.append(np.linalg.solve(jacobian @ jacobian.T + (_DAMPING * size) ** 2 * np.eye(6), jacobian)[:3])
        places.append(place - data.xpos[1])
    return np.array(places), np.array(moves)
