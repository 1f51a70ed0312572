"""Write a robot's config as commented TOML."""

import json
import textwrap
from collections.abc import Mapping
from dataclasses import MISSING, asdict, fields

from rl_ext.sim.robot_cfg import RobotCfg

_WIDTH = 118
_ALWAYS = ("gait_period", "foot_phases")
_HEADER = "# Written by `rl-ext robot init`. All but `mjcf` is a guess, and yours to change."


def config_text(cfg: RobotCfg, reasons: Mapping[str, str]) -> str:
    """Return the settings that differ from their defaults, each under its reason."""
    data = asdict(cfg)
    keys: list[str] = []
    tables: list[str] = []
    for field in fields(cfg):
        name = field.name
        value = data[name]
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if getattr(cfg, name) == default and name not in _ALWAYS:
            continue
        comment = [f"# {line}" for line in textwrap.wrap(_printable(reasons.get(name, "")), _WIDTH)]
        if isinstance(value, dict):
            tables += ["", *comment, f"[{name}]", *(f"{_toml(key)} = {_toml(item)}" for key, item in value.items())]
        else:
            keys += ["", *comment, _assignment(name, value)]
    return "\n".join([_HEADER, *keys, *tables, ""])


def _assignment(name: str, value: object) -> str:
    line = f"{name} = {_toml(value)}"
    if len(line) <= _WIDTH or not isinstance(value, tuple):
        return line
    return "\n".join([f"{name} = [", *(f"  {_toml(item)}," for item in value), "]"])


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items() if item is not None) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")  # These JSON values are TOML too.


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text))
