"""What tasks need to know about a robot beyond its MJCF."""

from dataclasses import dataclass, field
from typing import Any

from rl_ext.errors import require
from rl_ext.schema import Checked


@dataclass(frozen=True, kw_only=True)
class ServoCfg(Checked):
    """A joint's position servo."""

    kp: float
    """Stiffness, N m/rad."""
    kd: float
    """Damping, N m s/rad."""
    torque_limit: float
    """N m."""
    action_scale: float = 0.25
    """Radians of target per unit of action. It also scales exploration."""

    def __post_init__(self) -> None:
        require(min(self.kp, self.torque_limit, self.action_scale) > 0, "kp, torque_limit and action_scale must be > 0")
        require(self.kd >= 0, "kd must be >= 0")


@dataclass(frozen=True, kw_only=True)
class RobotCfg(Checked):
    """A robot's config file. Joints are named by shell patterns, and the last match wins."""

    mjcf: str
    """The model, relative to the config file: one free joint, then hinges."""
    standing_height: float
    """Height of the root in the standing pose, m."""
    anchor: str
    """The trunk. Tracking is measured relative to it, and its mass is randomised."""
    feet: tuple[str, ...]
    """The bodies that walk on the floor."""
    servos: dict[str, ServoCfg]
    """Servo of each joint. They replace the model's actuators."""
    standing: dict[str, float] = field(default_factory=dict)
    """Joint angles when standing, rad. Others are 0."""
    hands: tuple[str, ...] = ()
    """Bodies that, like the feet and the anchor, end a tracking episode when their height is wrong."""
    limbs: tuple[str, ...] = ()
    """Further bodies to track."""
    gait_period: float = 0.7
    """Duration of one stride of the velocity task, s."""
    foot_phases: tuple[float, ...] = (0.0, 0.5)
    """When each foot lifts, as a share of the stride."""
    arm_swing: dict[str, float] = field(default_factory=dict)
    """Joint offsets when the stride begins, rad per m/s of forward command. They reverse half a stride later."""
    foot_points: tuple[tuple[float, float, float], ...] | None = None
    """Where each foot's height and slip are measured, in its body's frame, m. None is the middle of the sole."""
    substeps: int | None = None
    """Time steps per action that this robot needs. None leaves them to the recipe."""

    def __post_init__(self) -> None:
        require(self.standing_height > 0 and self.gait_period > 0, "standing_height and gait_period must be > 0")
        require(len(self.feet) == len(self.foot_phases) > 0, "give at least one foot, and one of foot_phases for each")
        require(
            self.foot_points is None or len(self.foot_points) == len(self.feet), "give one foot point for each foot"
        )
        require(self.substeps is None or 1 <= self.substeps <= 200, "substeps must be from 1 to 200")


def migrate_format_1(cfg: dict[str, Any]) -> dict[str, Any]:
    """Return the config of a robot that a format 1 run stored, with every later field at its meaning of then."""
    return {"foot_points": [[0.0, 0.0, 0.0] for _ in cfg["feet"]], "substeps": None} | cfg
