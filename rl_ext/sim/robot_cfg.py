"""What tasks need to know about a robot beyond its MJCF."""

from dataclasses import dataclass, field
from typing import Any, Literal

from rl_ext.errors import require
from rl_ext.schema import Checked
from rl_ext.sim.hardware import HardwareCfg


@dataclass(frozen=True, kw_only=True)
class ServoCfg(Checked):
    """A joint's position servo. For a slide joint, read N for N m, m for rad and kg for kg m²."""

    kp: float
    """Stiffness, N m/rad."""
    kd: float
    """Damping, N m s/rad."""
    torque_limit: float
    """N m."""
    action_scale: float = 0.25
    """Radians of target per unit of action. It also scales exploration."""
    armature: float | None = None
    """The rotor's inertia as the joint feels it, kg m². None keeps the model's."""

    def __post_init__(self) -> None:
        require(min(self.kp, self.torque_limit, self.action_scale) > 0, "kp, torque_limit and action_scale must be > 0")
        require(self.kd >= 0, "kd must be >= 0")
        require(self.armature is None or self.armature >= 0, "armature must be >= 0")


@dataclass(frozen=True, kw_only=True)
class RobotCfg(Checked):
    """A robot's config file. Joints are named by shell patterns, and the last match wins."""

    mjcf: str
    """The model: an MJCF or URDF file, relative to the config file, or `menagerie:NAME`."""
    standing_height: float
    """Height of the root in the standing pose, m."""
    anchor: str
    """The trunk. Tracking is measured relative to it, and its mass is randomised."""
    feet: tuple[str, ...]
    """The bodies that walk on the floor."""
    servos: dict[str, ServoCfg]
    """Servo of each hinge and slide joint that is not passive. They replace the model's actuators."""
    standing: dict[str, float] = field(default_factory=dict)
    """Joint angles when standing, rad. Others are 0. Passive joints start here, and settle so that chains close."""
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
    passive: tuple[str, ...] = ()
    """Hinge and slide joints that get no servo. Ball joints never get one."""
    toes: tuple[str, ...] = ()
    """Bodies under a foot whose shapes are part of its sole."""
    ground_contact: Literal["model", "all"] = "model"
    """What meets the ground: the shapes that the model says, or some shape of every body."""
    off_ground: tuple[str, ...] = ()
    """Geoms that never meet the ground. Each contact of a sole costs time."""
    self_collision: bool = True
    """Whether the robot's shapes meet each other, where the model says that they do."""
    exclude: tuple[tuple[str, str], ...] = ()
    """Further pairs of bodies that never collide."""
    scenery: bool = False
    """Whether the fixed shapes of the model's world, other than its floor, are kept."""
    root_quat: tuple[float, float, float, float] = (1.0, 0.0, 0.0, 0.0)
    """Turns the model's root so that x is forward and z is up, wxyz."""
    root_offset: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Then moves it, m, for a model whose origin is not in its trunk."""
    hardware: HardwareCfg = field(default_factory=HardwareCfg)
    """What the real robot gets wrong. Only `--hardware` reads it."""

    def __post_init__(self) -> None:
        require(self.standing_height > 0 and self.gait_period > 0, "standing_height and gait_period must be > 0")
        require(len(self.feet) == len(self.foot_phases) > 0, "give at least one foot, and one of foot_phases for each")
        require(
            self.foot_points is None or len(self.foot_points) == len(self.feet), "give one foot point for each foot"
        )
        require(self.substeps is None or 1 <= self.substeps <= 200, "substeps must be from 1 to 200")
        require(any(self.root_quat), "root_quat must not be all zeros")


# Frozen: these stay as they are when a default changes.
_FORMAT_1_SERVO = {"armature": None}
_FORMAT_1_ROBOT: dict[str, Any] = {
    "substeps": None,
    "passive": (),
    "toes": (),
    "ground_contact": "model",
    "off_ground": (),
    "self_collision": True,
    "exclude": (),
    "scenery": False,
    "root_quat": (1.0, 0.0, 0.0, 0.0),
    "root_offset": (0.0, 0.0, 0.0),
    "hardware": {},
}


def migrate_format_1(cfg: dict[str, Any]) -> dict[str, Any]:
    """Return the config of a robot that a format 1 run stored, with every later field at its meaning of then."""
    origins = tuple((0.0, 0.0, 0.0) for _ in cfg["feet"])
    servos = {pattern: _FORMAT_1_SERVO | servo for pattern, servo in cfg["servos"].items()}
    return _FORMAT_1_ROBOT | {"foot_points": origins} | cfg | {"servos": servos}
