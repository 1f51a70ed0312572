"""Robots by name. Each is a model and a config, exactly as a user's robot is."""

from importlib.metadata import entry_points
from pathlib import Path

from rl_ext.errors import UsageError, require
from rl_ext.sim.robot import Robot

_GROUP = "rl_ext.robots"
_BUILT_IN = {"g1": Path(__file__).with_name("g1.toml")}


def robot_names() -> list[str]:
    """Return the built-in robots, then those that installed packages register."""
    return [*_BUILT_IN, *sorted(entry_points(group=_GROUP).names - set(_BUILT_IN))]


def load_robot(name: str = "g1") -> Robot:
    """Return the robot of that name, or the one whose config file is at that path."""
    return Robot.from_file(_config_path(str(name)))


def _config_path(name: str) -> Path:
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    if Path(name).is_file():
        return Path(name)
    points = list(entry_points(group=_GROUP, name=name))
    require(
        points, f"{name} is no robot's config file, and no robot's name. The names are: {', '.join(robot_names())}."
    )
    sources = " and ".join(sorted({point.value for point in points}))
    require(len(points) == 1, f"Both {sources} register the robot {name!r}. Uninstall one, or give the config's path.")
    try:
        found = points[0].load()
        return Path(found() if callable(found) else found)
    except Exception as error:  # Another package's code may raise anything.
        raise UsageError(f"The robot {name!r} is registered as {sources}, which gives no path: {error!r}") from None
