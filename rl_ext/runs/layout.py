"""The layout: what each column of a policy's inputs means, and a probe that shows whether it still does."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from rl_ext.envs.interface import Interface
from rl_ext.envs.robot_env import RobotEnv
from rl_ext.envs.state import Named, Sensed
from rl_ext.errors import require

Layout = dict[str, Any]

_PROBES = 4
_TOLERANCE = 1e-3


def describe(columns: Mapping[str, Mapping[str, int]], interface: Interface) -> Layout:
    """Return the layout of a run whose environment has `columns`, and whose controller has `interface`."""
    robot = interface.scene.robot
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        episode = interface.episodes.draw(_PROBES, torch.zeros(()))
        qpos = episode.qpos[:, : robot.nq] + 0.1 * torch.randn(_PROBES, robot.nq)
        qpos[:, 3:7] = torch.nn.functional.normalize(qpos[:, 3:7])
        inputs = {
            "qpos": qpos,
            "qvel": torch.randn(_PROBES, robot.nv),
            "memory": torch.rand(_PROBES, interface.memory_size),
            "commands": {name: episode.commands[name] for name in interface.command_shapes},
        }
    return {
        "groups": {group: dict(widths) for group, widths in columns.items()},
        "memory": _widths(interface.memory_shapes),
        "commands": {name: list(shape) for name, shape in interface.command_shapes.items()},
        "probe": {"inputs": inputs, "observations": _observed(interface, inputs)},
    }


def check_meaning(layout: Layout | None, interface: Interface, names: Collection[str] | None = None) -> None:
    """Refuse an observation, of `names` or else of all, whose code no longer gives what the weights learned on."""
    if layout is None:
        return
    advice = "Restore its code, or train anew. A changed term needs a new class name."
    commands = {name: list(shape) for name, shape in interface.command_shapes.items()}
    memory = _widths(interface.memory_shapes)
    for what, stored, read in (("commands", layout["commands"], commands), ("memory", layout["memory"], memory)):
        require(stored == read, f"The run's observations read the {what} {stored}, and now read {read}. {advice}")
    probe = layout["probe"]
    for name, now in _observed(interface, probe["inputs"]).items():
        if names is not None and name not in names:
            continue
        then = probe["observations"].get(name)
        same = then is not None and then.shape == now.shape and now.allclose(then, _TOLERANCE, _TOLERANCE, True)
        kind = interface.observer.terms[name].kind
        require(same, f"The observation {name!r} ({kind}) no longer gives what this run learned on. {advice}")


def check_against_training(layout: Layout, interface: Interface, env: RobotEnv) -> None:
    """Refuse an observation that the trained controller would compute otherwise than training does."""
    inputs = tree_map_only(Tensor, lambda tensor: tensor.to(env.device), layout["probe"]["inputs"])
    _, memory = interface.sense(inputs["qpos"], inputs["qvel"], inputs["memory"], {})
    commands = Named.of("command", inputs["commands"])
    sensed = Sensed(env.scene, inputs["qpos"], inputs["qvel"], commands=commands, memory=memory)
    for name, played in layout["probe"]["observations"].items():
        trained = env.observer.functions[name](sensed).float().cpu()
        require(
            trained.shape == played.shape and trained.allclose(played, _TOLERANCE, _TOLERANCE, True),
            f"The observation {name!r} is not a function of what it senses alone, so the trained policy could not "
            "repeat it. For noise, use its field `noise`. Bring a clip's values in through a Command.",
        )


def _observed(interface: Interface, inputs: Mapping[str, Any]) -> dict[str, Tensor]:
    sensed, _ = interface.sense(inputs["qpos"], inputs["qvel"], inputs["memory"], inputs["commands"])
    return {name: frame.clone() for name, frame in interface.observer.frames(sensed).items()}


def _widths(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
    return {name: math.prod(shape) for name, shape in shapes.items()}
