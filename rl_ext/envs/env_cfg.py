"""Settings of the robot environment that hold for every task."""

from dataclasses import dataclass, field, fields

from rl_ext.errors import require
from rl_ext.schema import Checked
from rl_ext.sim.protocol import SimCfg


@dataclass(frozen=True, kw_only=True)
class EnvCfg(Checked):
    """Physics, randomisation and episode length. A spread s means uniform from -s to s."""

    sim: SimCfg = field(default_factory=SimCfg)
    episode_seconds: float = 10.0
    """Longest episode."""
    action_rate_cost: float = 0.02
    """Penalty per mean squared change of the action."""
    friction: tuple[float, float] = (0.4, 1.2)
    """Range of the soles' friction, drawn once per world."""
    mass_spread: float = 1.0
    """Of the anchor body's mass, kg, drawn once per world."""
    com_spread: float = 0.02
    """Of the anchor body's centre of mass, m, drawn once per world."""
    push_seconds: float = 2.5
    """Mean time between pushes."""
    push_speed: float = 0.15
    """Spread of a push's horizontal velocity, m/s. Its spin in rad/s has the same spread."""
    sensor_noise: float = 0.0
    """Scale of the actor's sensor noise. 1 is a spread of 0.01 rad and 0.5 rad/s in the joints, and about 0.02 rad
    and 0.2 rad/s in the IMU."""
    action_delay: float = 0.0
    """Longest lag of the joint targets, as a share of one action. Each world draws its own."""

    def __post_init__(self) -> None:
        for name in (f.name for f in fields(self) if f.type is float):
            require(getattr(self, name) >= 0, f"env.{name} must not be negative.")
        require(min(self.episode_seconds, self.push_seconds) > 0, "env.episode_seconds and push_seconds must be > 0.")
        require(0 < self.friction[0] <= self.friction[1], "env.friction must be a rising pair above 0.")
        require(self.action_delay <= 1, "env.action_delay must be at most 1.")
