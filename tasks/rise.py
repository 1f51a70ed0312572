"""Get up from the floor, and stand."""

from collections.abc import Callable

import torch
from torch import Tensor

from rl_ext import terms
from rl_ext.tasks import common

_LEAST_HEIGHT = 0.87  # Of the standing height.
_LEAST_UPRIGHTNESS = 0.92


def rise() -> terms.TaskCfg:
    """Episodes start on the floor. They end once the robot has stood for a while, or fail if it stays down."""
    return terms.TaskCfg(
        starts={"fallen": terms.Fallen()},
        observations={**common.state_observations(), "seconds": SecondsUpAndDown(group="privileged")},
        rewards={
            "height": Height(weight=3.0),
            "uprightness": Uprightness(weight=1.0),
            "on_feet": OnFeet(weight=1.5),
            "at_ease": AtEase(weight=4.0),
            "action_rate": terms.ActionRate(weight=-0.01),
        },
        terminations={"stays_down": StaysDown(), "stands": Stands(time_out=True)},
        randomizations=common.randomizations() | {"harness": terms.Harness()},
    )


class Height(terms.Reward):
    """The root's share of its standing height, up to 1."""

    def build(self, scene: terms.Scene) -> Callable[[terms.State], Tensor]:
        return lambda state: (state.root_height / scene.robot.cfg.standing_height).clamp(max=1)


class Uprightness(terms.Reward):
    """From 0 upside down to 1 upright."""

    def build(self, scene: terms.Scene) -> Callable[[terms.State], Tensor]:
        return lambda state: (1 + state.up_b[:, 2]) / 2


class OnFeet(terms.Reward):
    """Towards 1 as the feet come level, and onto the floor under the root."""

    def build(self, scene: terms.Scene) -> Callable[[terms.State], Tensor]:
        feet = scene.constant(scene.robot.feet)
        reach = scene.robot.cfg.standing_height / 2

        def on_feet(state: terms.State) -> Tensor:
            places = state.body_pos_w.index_select(1, feet)
            aside = (places.mean(1) - state.root_pos_w)[:, :2].norm(dim=1)
            levelness = (1 + scene.axes(state.body_quat_w.index_select(1, feet))[:, :, 2, 2].mean(1)) / 2
            return levelness * (-(aside + scene.over_ground(places).mean(1)) / reach).exp()

        return on_feet


class AtEase(terms.Reward):
    """0 until the robot is up. Then towards 1 as it comes to rest in its standing pose."""

    def build(self, scene: terms.Scene) -> Callable[[terms.State], Tensor]:
        def at_ease(state: terms.State) -> Tensor:
            strain = (state.joint_pos - scene.standing).abs().mean(1)
            motion = state.qvel[:, :6].norm(dim=1)
            return state.cached(_is_up) * ((-strain / 0.3).exp() + (-motion / 1.5).exp()) / 2

        return at_ease


class SecondsUpAndDown(terms.Observation):
    """[2]: for how long the robot has been up, and down. One of them is 0."""

    def build(self, scene: terms.Scene) -> Callable[[terms.State], Tensor]:
        return _seconds_up_and_down(scene)


class Stands(terms.Termination):
    """The robot has been up for `seconds` on end."""

    seconds: float = 2.5

    def build(self, scene: terms.Scene) -> Callable[[terms.State], Tensor]:
        seconds = _seconds_up_and_down(scene)
        return lambda state: seconds(state)[:, 0] > self.seconds


class StaysDown(terms.Termination):
    """The robot has been down for `seconds` on end, or the episode has lasted to the `deadline`."""

    seconds: float = 6.0
    deadline: float = 9.5

    def build(self, scene: terms.Scene) -> Callable[[terms.State], Tensor]:
        seconds = _seconds_up_and_down(scene)
        return lambda state: (seconds(state)[:, 1] > self.seconds) | (state.seconds > self.deadline)


def _is_up(state: terms.State) -> Tensor:
    is_high = state.root_height > _LEAST_HEIGHT * state.scene.robot.cfg.standing_height
    return is_high & (state.up_b[:, 2] > _LEAST_UPRIGHTNESS)


def _seconds_up_and_down(scene: terms.Scene) -> Callable[[terms.State], Tensor]:
    head_start = scene.constant([0.0, 3.0 * scene.training])  # Or all worlds would start again in the same step.

    def count(state: terms.State, seconds: Tensor) -> Tensor:
        is_up = state.cached(_is_up)
        return (seconds + scene.dt) * torch.stack([is_up, ~is_up], 1)

    scene.variable("seconds_up_and_down", lambda state: head_start * torch.rand_like(state.qpos[:, :1]), count)
    return lambda state: state.variables["seconds_up_and_down"]
