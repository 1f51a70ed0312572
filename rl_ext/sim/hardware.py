"""What a real robot gets wrong: the table `hardware` of its config."""

from dataclasses import astuple, dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rl_ext.errors import require
from rl_ext.schema import Checked
from rl_ext.sim.names import by_joint

if TYPE_CHECKING:
    from rl_ext.sim.robot import Robot

LONGEST_LATENCY = 0.5  # s

# A motor that the config does not describe is taken for a usual geared one of a legged robot.
_FULL_TORQUE_SPEED = 20.0  # rad/s
_NO_TORQUE_SPEED = 30.0  # rad/s
_DRIVING_SHARE = 0.8  # This and the next two are shares of the servo's torque limit.
_FRICTION_SHARE = 0.02
_DAMPING_SHARE = 0.002
_TRUNK_PAYLOAD_SHARE = 0.06  # This and the next are shares of the robot's mass.
_HAND_PAYLOAD_SHARE = 0.015


@dataclass(frozen=True, kw_only=True)
class MotorCfg(Checked):
    """A motor with its gearing, as the joint feels it."""

    driving_torque: float
    """The most that it gives along its motion, N m."""
    braking_torque: float
    """The most that it gives against its motion, N m."""
    full_torque_speed: float
    """Above this the driving torque falls in a straight line, rad/s."""
    no_torque_speed: float
    """Here it is gone, rad/s."""
    friction: float = 0.0
    """The most dry friction, N m."""
    damping: float = 0.0
    """The most viscous friction, N m s/rad."""

    def __post_init__(self) -> None:
        require(min(self.driving_torque, self.braking_torque) > 0, "driving_torque and braking_torque must be > 0")
        require(0 <= self.full_torque_speed < self.no_torque_speed, "full_torque_speed must be under no_torque_speed")
        require(min(self.friction, self.damping) >= 0, "friction and damping must be >= 0")


@dataclass(frozen=True, kw_only=True)
class HardwareCfg(Checked):
    """The figures that `--hardware` trains and checks against. A bias b is uniform from -b to b."""

    motors: dict[str, MotorCfg] = field(default_factory=dict)
    """By joint pattern. The others are derived from their servos."""
    latency: tuple[float, float] = (0.0, 0.02)
    """Least and most seconds from reading the sensors to the new targets."""
    jitter: float = 0.003
    """Spread of the latency from step to step, s."""
    lost_share: float = 0.01
    """Of the commands, which never arrive."""
    encoder_bias: float = 0.025
    """rad."""
    tilt_bias: float = 0.025
    """Of the IMU's roll and pitch, rad."""
    gyro_bias: float = 0.015
    """rad/s."""
    trunk_payload: float | None = None
    """The most that the anchor carries, kg. None is 6% of the robot's mass."""
    hand_payload: float | None = None
    """The most that each hand carries, kg. None is 1.5% of the robot's mass."""
    stop_speed: float = 35.0
    """The joint speed at which a runtime stops the robot, rad/s."""

    def __post_init__(self) -> None:
        least, most = self.latency
        require(0 <= least <= most <= LONGEST_LATENCY, f"latency must be a rising pair from 0 to {LONGEST_LATENCY}")
        require(0 <= self.lost_share < 1, "lost_share must be at least 0 and under 1")
        require(self.stop_speed > 0, "stop_speed must be > 0")
        for name in ("jitter", "encoder_bias", "tilt_bias", "gyro_bias", "trunk_payload", "hand_payload"):
            require((getattr(self, name) or 0) >= 0, f"{name} must be >= 0")


class Motors(NamedTuple):
    """The fields of `MotorCfg`, each [J]."""

    driving_torque: np.ndarray
    braking_torque: np.ndarray
    full_torque_speed: np.ndarray
    no_torque_speed: np.ndarray
    friction: np.ndarray
    damping: np.ndarray


def motors_of(robot: "Robot") -> Motors:
    described = by_joint(robot.cfg.hardware.motors, robot.joint_names)
    limits = zip(robot.joint_names, robot.torque_limit, strict=True)
    return Motors(*np.array([astuple(described.get(name) or _usual_motor(limit)) for name, limit in limits], float).T)


def payloads_of(robot: "Robot") -> tuple[float, float]:
    """Return the most that the trunk carries, and that each hand does, kg."""
    cfg = robot.cfg.hardware
    mass = float(robot.model.body_subtreemass[1])
    trunk = _TRUNK_PAYLOAD_SHARE * mass if cfg.trunk_payload is None else cfg.trunk_payload
    hand = _HAND_PAYLOAD_SHARE * mass if cfg.hand_payload is None else cfg.hand_payload
    return trunk, hand


def _usual_motor(torque_limit: float) -> MotorCfg:
    return MotorCfg(
        driving_torque=_DRIVING_SHARE * torque_limit,
        braking_torque=torque_limit,
        full_torque_speed=_FULL_TORQUE_SPEED,
        no_torque_speed=_NO_TORQUE_SPEED,
        friction=_FRICTION_SHARE * torque_limit,
        damping=_DAMPING_SHARE * torque_limit,
    )
