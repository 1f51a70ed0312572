"""Put the right palm on a point: walk, crouch or stretch to it."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from rl_ext import terms
from rl_ext.envs.palm import Palm
from rl_ext.tasks import common

_RADIUS = 0.1  # m from the point, within which the palm is on it.
_REST = 0.2  # s for which it must stay there.


def touch() -> terms.TaskCfg:
    """Episodes start standing, meet one point after another, and fail when the robot falls."""
    return terms.TaskCfg(
        commands={"command": PointToTouch()},
        starts={"disturb": terms.Disturb(scale=1.0)},
        observations={
            **common.state_observations(),
            "command": terms.CommandValues(group="goal"),
            "palm_to_point": PalmToPoint(group="goal"),
        },
        rewards={
            "progress": Progress(weight=2.0),
            "approach": PalmDistance(weight=2.0, scale=1.0),
            "near": PalmDistance(weight=1.0, scale=0.3),
            "touch": PalmDistance(weight=1.0, scale=0.1),
        },
        terminations={"height": terms.TooLow(share=0.45), "tilt": terms.Tilted(limit=1.2), "missed": Missed()},
        randomizations=common.randomizations(),
    )


class PointToTouch(terms.Command):
    """[N, 3], m: x and y from the root in its heading frame, and z above the ground.

    In training a point stays for `seconds` on average, so that a touch never costs reward. Else, until it is touched.
    """

    distances: tuple[float, float] = (0.2, 2.1)
    """From the root, in standing heights."""
    heights: tuple[float, float] = (0.48, 1.75)
    """In standing heights."""
    seconds: float = 4.0

    def build(self, scene: terms.Scene) -> Callable[[terms.State], Tensor]:
        size = scene.robot.cfg.standing_height
        low, high = size * scene.constant([self.distances, self.heights]).T

        def draw(state: terms.State) -> Tensor:
            distance, height = low.lerp(high, torch.rand_like(state.qpos[:, :2])).unbind(1)
            bearing = 2 * math.pi * torch.rand_like(distance)
            point_w = state.root_pos_w + torch.stack([distance * bearing.cos(), distance * bearing.sin(), height], 1)
            point_w[:, 2] += height - scene.over_ground(point_w)
            return point_w

        def redraw(state: terms.State, point_w: Tensor) -> Tensor:
            is_due = torch.rand_like(point_w[:, 0]) < scene.dt / self.seconds
            is_touched = state.variables["seconds_on_point"] > _REST
            return torch.where((is_due if scene.training else is_touched)[:, None], draw(state), point_w)

        def rest(state: terms.State, seconds: Tensor) -> Tensor:
            return (seconds + scene.dt) * (state.cached(distance) < _RADIUS)

        def command(state: terms.State) -> Tensor:
            point_w = state.variables["point_w"]
            x, y, _ = state.to_heading(point_w - state.root_pos_w).unbind(1)
            return torch.stack([x, y, scene.over_ground(point_w)], 1)

        distance = _palm_distance(scene)
        scene.variable("point_w", draw, redraw)
        scene.variable("seconds_on_point", lambda state: torch.zeros_like(state.qpos[:, 0]), rest)
        scene.metric("on_point", lambda state: (state.cached(distance) < _RADIUS).float())
        return command


class PalmToPoint(terms.Observation):
    """[3], m, in the heading frame. It takes the lowest foot to be on the ground, and so needs no odometry."""

    def build(self, scene: terms.Scene) -> Callable[[terms.Sensed], Tensor]:
        palm = Palm.of(scene)
        return lambda sensed: sensed.commands["command"] - palm.sensed(sensed)


class PalmDistance(terms.Reward):
    """From the point, m."""

    def build(self, scene: terms.Scene) -> Callable[[terms.State], Tensor]:
        distance = _palm_distance(scene)
        return lambda state: state.cached(distance)


class Progress(terms.Reward):
    """From 0 to 1 as the palm leaves or nears the point at `speed`. It pays at once what nearness pays only later."""

    speed: float = 0.8
    """m/s"""

    def build(self, scene: terms.Scene) -> Callable[[terms.State], Tensor]:
        palm = Palm.of(scene)

        def step(state: terms.State, places_w: Tensor) -> Tensor:
            return torch.stack([places_w[:, 1], state.cached(palm.place_w)], 1)

        def progress(state: terms.State) -> Tensor:
            before, now = (state.variables["palm_places_w"] - state.variables["point_w"][:, None]).norm(dim=2).unbind(1)
            share = (before - now) / (self.speed * scene.dt) * (state.steps > 1)
            return (1 + share.clamp(-1, 1)) / 2

        scene.variable("palm_places_w", lambda state: torch.zeros_like(state.qpos[:, :6]).unflatten(1, (2, 3)), step)
        return progress


class Missed(terms.Termination):
    """Outside training: no point has been touched for `seconds`."""

    seconds: float = 6.0

    def build(self, scene: terms.Scene) -> Callable[[terms.State], Tensor]:
        def wait(state: terms.State, seconds: Tensor) -> Tensor:
            return (seconds + scene.dt) * (state.variables["seconds_on_point"] <= _REST)

        scene.variable("seconds_since_touch", lambda state: torch.zeros_like(state.qpos[:, 0]), wait)
        return lambda state: state.variables["seconds_since_touch"] > (math.inf if scene.training else self.seconds)


def _palm_distance(scene: terms.Scene) -> Callable[[terms.State], Tensor]:
    palm = Palm.of(scene)
    return lambda state: (state.cached(palm.place_w) - state.variables["point_w"]).norm(dim=1)
