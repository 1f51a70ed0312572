"""Built-in robots. Each is an MJCF file and a config, exactly as a user's robot is."""

from pathlib import Path

from rl_ext.sim.robot import Robot


def load_robot(name: str = "g1") -> Robot:
    """Return the built-in robot `name`, or the robot whose config file is at that path."""
    return Robot.from_file(Path(__file__).with_name("g1.toml") if name == "g1" else Path(name))
