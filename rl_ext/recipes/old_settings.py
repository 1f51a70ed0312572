"""Where format 1's settings are now. The migration and the old flags both go through this table."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from rl_ext.errors import UsageError, require
from rl_ext.motion.options import ReadOptions
from rl_ext.recipes.plain import flattened, nested

NEW_PATHS = {
    "env.action_rate_cost": "task.rewards.action_rate.weight",  # With the opposite sign.
    "env.friction": "task.randomizations.friction.range",
    "env.mass_spread": "task.randomizations.mass.spread",
    "env.com_spread": "task.randomizations.com.spread",
    "env.push_seconds": "task.randomizations.pushes.seconds",
    "env.push_speed": "task.randomizations.pushes.speed",
    "env.sensor_noise": "task.randomizations.sensor_noise.scale",
    "env.action_delay": "task.randomizations.action_lag.share",
    "task.max_height_error": "task.terminations.height.limit",
    "task.max_rotation_error": "task.terminations.rotation.limit",
    "task.max_drift": "task.terminations.drift.limit",
    "task.failure_share": "task.commands.reference.failure_share",
    "task.mirror": "task.commands.reference.mirror",
    "task.start_noise": "task.starts.disturb.scale",
    "task.command_low": "task.commands.command.low",
    "task.command_high": "task.commands.command.high",
    "task.command_seconds": "task.commands.command.seconds",
    "task.step_height": "task.rewards.foot_height.step_height",
    "task.min_height": "task.terminations.height.share",
    "task.max_tilt": "task.terminations.tilt.limit",
}


def translated(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `changes` with each old or short name at its present path."""
    short_paths = {field.name: f"reading.{field.name}" for field in fields(ReadOptions)}
    paths = NEW_PATHS | short_paths
    result = dict(changes)
    for path, value in flattened(changes):
        spelt = path.replace("-", "_")
        if spelt in paths:
            value = _negated(value) if spelt == "env.action_rate_cost" else value
            result = nested(_without(result, path), paths[spelt], value)
        elif path.startswith("task.rewards.") and path.count(".") == 2 and isinstance(value, list | tuple):
            require(len(value) == 2, f"{path} takes a weight and a scale, or settings by name.")
            result = nested(result, path, {"weight": value[0], "scale": value[1]})
    return result


def _without(changes: Mapping[str, Any], path: str) -> dict[str, Any]:
    key, _, rest = path.partition(".")
    if rest:
        return {**changes, key: _without(changes[key], rest)}
    return {name: value for name, value in changes.items() if name != key}


def _negated(cost: Any) -> float:
    try:
        weight = -float(cost)
    except (TypeError, ValueError):
        raise UsageError(f"env.action_rate_cost must be a number, got {cost!r}.") from None
    require(weight <= 0, "env.action_rate_cost must not be negative.")
    return weight
