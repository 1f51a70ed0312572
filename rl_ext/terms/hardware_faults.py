"""How a real robot differs from its model. The figures are those of the table `hardware` in the robot's config."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from rl_ext.envs.scene import Scene
from rl_ext.envs.state import State
from rl_ext.envs.term import Disturbance, Hooks, Randomization
from rl_ext.errors import require
from rl_ext.sim.hardware import motors_of, payloads_of
from rl_ext.terms.randomizations import Vary, between

_USUAL_SPEED = 2.0  # rad/s


def fan_out(scene: Scene, count: int) -> Callable[[Tensor], Tensor]:
    """Return (one draw [N, 1]) -> [N, count] uncorrelated ones. A term's `size` cannot depend on the robot."""
    # Sawtooth waves of high, unrelated frequencies.
    frequencies = scene.constant(500 + 7 * np.sqrt(2) * np.arange(count))
    return lambda draw: 2 * ((draw + 1) * frequencies).frac() - 1


class _Scaled(Randomization):
    scale: float = 1.0
    """Of the figures in the robot's config."""

    def __post_init__(self) -> None:
        require(self.scale >= 0, f"scale must not be negative, got {self.scale}.")


class CommandDelay(_Scaled, Disturbance):
    """Joint targets arrive late, by a latency that jitters, or not at all.

    The engine delays them by whole control steps. For the rest, the servos get the time average of the old targets
    and the new over the step, which needs no finer physics.
    """

    def build(self, scene: Scene) -> Vary:
        steps = self._steps(scene)

        def vary(model: Mapping[str, Tensor], draws: Tensor) -> None:
            model["actuator_delay"][:] += scene.dt * _whole(between(steps, draws))

        return vary

    def hooks(self, scene: Scene) -> Hooks:
        cfg = scene.robot.cfg.hardware
        steps = self._steps(scene)
        jitter = self.scale * cfg.jitter / scene.dt
        lost_share = self.scale * cfg.lost_share

        def drive(targets: Tensor, last_targets: Tensor, draws: Tensor) -> Tensor:
            late = between(steps, draws)
            share = late - _whole(late) + torch.empty_like(late).uniform_(-jitter, jitter)
            lost = torch.rand_like(late) < lost_share
            return targets.lerp(last_targets, (share + lost).clamp(lost.float(), torch.ones_like(late)))

        return Hooks(drive=drive)

    def _steps(self, scene: Scene) -> tuple[float, float]:
        least, most = scene.robot.cfg.hardware.latency
        return self.scale * least / scene.dt, self.scale * most / scene.dt


def _whole(steps: Tensor) -> Tensor:
    """Return the whole steps of a delay. The rest may be a full step, so that up to one the engine keeps no history."""
    return (steps.ceil() - 1).clamp(min=0)


class TorqueCurve(Disturbance):
    """A motor's driving torque falls with its speed. The curve is read once a control step."""

    size = 0

    def hooks(self, scene: Scene) -> Hooks:
        available = available_torque(scene)
        return Hooks(torque_range=lambda state, draws: available(state))


def available_torque(scene: Scene) -> Callable[[State], Tensor]:
    """Return (state) -> [N, J, 2]: each motor's least and greatest torque at its present speed."""
    motors = motors_of(scene.robot)
    most_driving = scene.constant(motors.driving_torque)
    braking = scene.constant(motors.braking_torque)
    no_torque_speed = scene.constant(motors.no_torque_speed)
    slope = scene.constant(motors.driving_torque / (motors.no_torque_speed - motors.full_torque_speed))

    def available(state: State) -> Tensor:
        speed = state.joint_vel
        driving = (slope * (no_torque_speed - speed.abs())).relu().minimum(most_driving)
        return torch.stack([-driving.where(speed < 0, braking), driving.where(speed > 0, braking)], 2)

    return available


class JointFriction(_Scaled):
    """Dry and viscous friction in each joint, from none to its motor's, on top of the model's."""

    size = 3

    dry_share: float = 1.0
    """Of the joints in each world whose dry friction is exact. The others get the viscous friction that equals it at
    2 rad/s. Each exact one is a row for the solver: all of a G1's more than double the cost of a step."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.dry_share <= 1, f"dry_share must be above 0 and at most 1, got {self.dry_share}.")

    def build(self, scene: Scene) -> Vary:
        motors = motors_of(scene.robot)
        friction = scene.constant(self.scale * motors.friction)
        damping = scene.constant(self.scale * motors.damping)
        per_joint = fan_out(scene, len(friction))

        def vary(model: Mapping[str, Tensor], draws: Tensor) -> None:
            dry, viscous, lot = (between((0, 1), per_joint(draw)) for draw in draws.split(1, 1))
            is_exact = lot < self.dry_share
            model["dof_frictionloss"][:, scene.joint_dofs] += friction * dry * is_exact
            model["dof_damping"][:, scene.joint_dofs] += damping * viscous + friction * dry * ~is_exact / _USUAL_SPEED

        return vary


class ServoErrors(Randomization):
    """Each servo's stiffness, damping and rotor inertia are off by a share."""

    size = 3

    gains: float = 0.1
    """Spread of kp and of kd."""
    armature: float = 0.2
    """Spread of the rotor's inertia."""

    def __post_init__(self) -> None:
        require(0 <= self.gains < 1 and 0 <= self.armature < 1, "gains and armature must be at least 0 and under 1.")

    def build(self, scene: Scene) -> Vary:
        per_joint = fan_out(scene, len(scene.standing))

        def vary(model: Mapping[str, Tensor], draws: Tensor) -> None:
            kp, kd, armature = (per_joint(draw) for draw in draws.split(1, 1))
            model["actuator_gainprm"][:, :, 0] *= 1 + self.gains * kp
            model["actuator_biasprm"][:, :, 1] *= 1 + self.gains * kp
            model["actuator_biasprm"][:, :, 2] *= 1 + self.gains * kd
            model["dof_armature"][:, scene.joint_dofs] *= 1 + self.armature * armature

        return vary


class Payloads(_Scaled):
    """A load on the anchor, and one in each hand, from none to the most that the robot carries."""

    size = 2

    def build(self, scene: Scene) -> Vary:
        robot = scene.robot
        trunk, hand = payloads_of(robot)
        hands = robot.body_ids(robot.cfg.hands)

        def vary(model: Mapping[str, Tensor], draws: Tensor) -> None:
            model["body_mass"][:, robot.anchor] += between((0, self.scale * trunk), draws[:, 0])
            model["body_mass"][:, hands] += between((0, self.scale * hand), draws[:, 1:])

        return vary


class EncoderBias(_Scaled, Disturbance):
    """Each encoder's zero is off. The controller and the servo both believe it."""

    def hooks(self, scene: Scene) -> Hooks:
        per_joint = fan_out(scene, len(scene.standing))
        spread = self.scale * scene.robot.cfg.hardware.encoder_bias
        return Hooks(encoder_bias=lambda draws: spread * per_joint(draws))


class ImuBias(_Scaled, Disturbance):
    """The IMU is mounted askew in roll and pitch, and its gyro's zero is off."""

    size = 5

    def hooks(self, scene: Scene) -> Hooks:
        cfg = scene.robot.cfg.hardware

        def sense(qpos: Tensor, qvel: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
            roll, pitch = (self.scale * cfg.tilt_bias / 2 * draws[:, :2]).unbind(1)
            w, x, y, z = qpos[:, 3:7].unbind(1)
            # To first order, the quaternion times that of the small turn (1, roll, pitch, 0).
            change = [-x * roll - y * pitch, w * roll - z * pitch, w * pitch + z * roll, x * pitch - y * roll]
            qpos = qpos.clone()
            qvel = qvel.clone()
            qpos[:, 3:7] += torch.stack(change, 1)
            qvel[:, 3:6] += self.scale * cfg.gyro_bias * draws[:, 2:]
            return qpos, qvel

        return Hooks(sense=sense)
