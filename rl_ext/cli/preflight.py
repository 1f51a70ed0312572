"""The report of `rl-ext eval --hardware`, as text."""

import json
from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rl_ext.console import plain

_COLUMNS = {
    "heat": ("heat", ".2f"),
    "torque_margin": ("torque\nmargin", ".0%"),
    "saturated": ("steps at\nfull torque", ".1%"),
    "speed_margin": ("speed\nmargin", ".0%"),
    "range_margin": ("range\nmargin, rad", ".2f"),
}


def print_preflight(report: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(report))
        return
    table = Table("joint", *(title for title, _ in _COLUMNS.values()), box=None)
    table.columns[0].overflow = "fold"
    for name, joint in report["joints"].items():
        cells = ("none" if joint[key] is None else format(joint[key], style) for key, (_, style) in _COLUMNS.items())
        table.add_row(Text(plain(name)), *cells)
    Console().print(table)

    latency = report["latency_survived"]
    trunk = report["trunk_payload_survived"]
    hand = report["hand_payload_survived"]
    payload = "none that was tried" if trunk is None else f"{trunk:.1f} kg on the trunk with {hand:.1f} kg in each hand"
    lines = [
        f"Iteration {report['iteration']}, on {report['trials']} imperfect robots with no odometry: "
        f"falls {report['falls']}, speed stops {report['stops']}.",
        f"Heat {report['heat']:.2f}, torque change {report['torque_change']:.2f} N m a step.",
        f"Latency survived: {'none that was tried' if latency is None else f'{1000 * latency:g} ms'}.",
        f"Payload survived: {payload}.",
        *(f"Caution: {caution}" for caution in report["cautions"]),
        *(f"Problem: {problem}" for problem in report["problems"]),
        f"Verdict: {report['verdict']}",
    ]
    for line in lines:
        print(plain(line))
