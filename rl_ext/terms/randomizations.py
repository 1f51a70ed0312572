"""How worlds differ from the model. A spread s means uniform from -s to s."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from rl_ext.envs.scene import Scene
from rl_ext.envs.state import uniform
from rl_ext.envs.term import Disturbance, Hooks, Randomization
from rl_ext.errors import require

Vary = Callable[[Mapping[str, Tensor], Tensor], None]

_MASS_SPREAD, _MASS_SHARE = 1.0, 0.2  # kg, and the share of a light body's mass that bounds it.
_LONGEST_LATENCY = 0.5  # s


def between(bounds: tuple[float, float], draws: Tensor) -> Tensor:
    """Map `draws` from -1..1 to `bounds`."""
    low, high = bounds
    return low + (high - low) * (draws + 1) / 2


class Friction(Randomization):
    """Of the soles on the ground."""

    range: tuple[float, float] = (0.4, 1.2)

    def __post_init__(self) -> None:
        require(0 < self.range[0] <= self.range[1], f"The friction must be a rising pair above 0, got {self.range}.")

    def build(self, scene: Scene) -> Vary:
        slots = {name: rows for name, rows in scene.robot.friction_slots(scene.model).items() if rows}

        def vary(model: Mapping[str, Tensor], draws: Tensor) -> None:
            for name, rows in slots.items():
                tangents = 2 if name == "pair_friction" else 1
                model[name][:, rows, :tangents] = between(self.range, draws)[:, :, None]

        return vary


class AddedMass(Randomization):
    """Mass that is added to a body, or taken from it."""

    spread: float | None = None
    """kg. By default 1, or a fifth of the body's mass if that is less."""
    body: str | None = None
    """By default the robot's anchor."""

    def __post_init__(self) -> None:
        require((self.spread or 0) >= 0, "spread must not be negative.")

    def build(self, scene: Scene) -> Vary:
        body = scene.body(self.body) if self.body else scene.robot.anchor
        spread = min(_MASS_SPREAD, _MASS_SHARE * scene.model.body_mass[body]) if self.spread is None else self.spread

        def vary(model: Mapping[str, Tensor], draws: Tensor) -> None:
            model["body_mass"][:, body] += spread * draws[:, 0]

        return vary


class ComShift(Randomization):
    """A shift of a body's centre of mass."""

    size = 3

    spread: float = 0.02
    """m, along each axis."""
    body: str | None = None
    """By default the robot's anchor."""

    def __post_init__(self) -> None:
        require(self.spread >= 0, "spread must not be negative.")

    def build(self, scene: Scene) -> Vary:
        body = scene.body(self.body) if self.body else scene.robot.anchor

        def vary(model: Mapping[str, Tensor], draws: Tensor) -> None:
            model["body_ipos"][:, body] += self.spread * draws

        return vary


class Harness(Randomization):
    """In training, half of the worlds have some of the robot's weight held up by its anchor."""

    most: float = 0.7
    """The largest share of the weight."""

    def __post_init__(self) -> None:
        require(0 <= self.most < 1, f"most must be at least 0 and under 1, got {self.most}.")

    def build(self, scene: Scene) -> Vary:
        anchor = scene.robot.anchor
        most = scene.training * self.most * scene.model.body_subtreemass[1]

        def vary(model: Mapping[str, Tensor], draws: Tensor) -> None:
            model["body_gravcomp"][:, anchor] += most * draws[:, 0].relu() / model["body_mass"][:, anchor]

        return vary


class Latency(Randomization):
    """A delay between the controller and the servos, which the engine resolves to one physics step."""

    seconds: tuple[float, float] = (0.005, 0.025)

    def __post_init__(self) -> None:
        least, most = self.seconds
        require(0 <= least <= most <= _LONGEST_LATENCY, f"seconds must be a rising pair from 0 to {_LONGEST_LATENCY}.")

    def build(self, scene: Scene) -> Vary:
        def vary(model: Mapping[str, Tensor], draws: Tensor) -> None:
            model["actuator_delay"][:] = between(self.seconds, draws)

        return vary


class ActionLag(Disturbance):
    """The servos get a blend of the new joint targets and the last."""

    share: float = 0.0
    """The largest weight of the last targets."""

    def __post_init__(self) -> None:
        require(0 <= self.share <= 1, f"share must be from 0 to 1, got {self.share}.")

    def hooks(self, scene: Scene) -> Hooks:
        def drive(targets: Tensor, last_targets: Tensor, draws: Tensor) -> Tensor:
            return targets.lerp(last_targets, between((0, self.share), draws))

        return Hooks(drive=drive if self.share else None)


class Pushes(Disturbance):
    """Sudden changes of the root's velocity."""

    size = 0

    seconds: float = 2.5
    """Mean time between pushes."""
    speed: float = 0.15
    """Spread of the horizontal velocity, m/s. The spin in rad/s has the same spread."""

    def __post_init__(self) -> None:
        require(self.seconds > 0 and self.speed >= 0, "seconds must be above 0, and speed must not be negative.")

    def hooks(self, scene: Scene) -> Hooks:
        spread = self.speed * scene.constant([1, 1, 0.4, 1, 1, 1])

        def push(seconds: float, draws: Tensor) -> Tensor:
            pushed = torch.rand(len(draws), 1, device=draws.device) < seconds / self.seconds
            return uniform(spread, len(draws)) * pushed

        return Hooks(push=push)


class SensorNoise(Disturbance):
    """Fresh noise at each step on what the actor's observations read."""

    size = 0

    scale: float = 1.0
    """Of all the spreads. 0 turns the noise off."""
    root_quat: float = 0.01
    """On each component, which is about 0.02 rad."""
    joint_pos: float = 0.01
    """rad."""
    root_ang_vel: float = 0.2
    """rad/s."""
    joint_vel: float = 0.5
    """rad/s."""

    def __post_init__(self) -> None:
        least = min(self.scale, self.root_quat, self.joint_pos, self.root_ang_vel, self.joint_vel)
        require(least >= 0, "scale and the spreads must not be negative.")

    def hooks(self, scene: Scene) -> Hooks:
        robot = scene.robot
        qpos_spread = np.zeros(robot.nq)
        qpos_spread[3:7] = self.root_quat
        qpos_spread[robot.joint_qpos] = self.joint_pos
        qvel_spread = np.zeros(robot.nv)
        qvel_spread[3:6] = self.root_ang_vel
        qvel_spread[robot.joint_dofs] = self.joint_vel
        on_qpos = scene.constant(self.scale * qpos_spread)
        on_qvel = scene.constant(self.scale * qvel_spread)

        def sense(qpos: Tensor, qvel: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
            return qpos + uniform(on_qpos, len(qpos)), qvel + uniform(on_qvel, len(qvel))

        return Hooks(sense=sense if self.scale else None)
