"""A task with a free object, in a package of its own. `pip install` it, then `rl-ext train kick-ball`."""

from collections.abc import Callable

import torch
from torch import Tensor

from rl_ext import api, terms


class ChaseBall(terms.Command):
    """vx, vy and yaw rate towards the ball, which the velocity task's rewards then follow."""

    speed: float = 0.6
    """m/s, when the ball is straight ahead."""

    def build(self, scene: terms.Scene) -> Callable[[terms.State], Tensor]:
        ball = scene.object("ball")

        def command(state: terms.State) -> Tensor:
            offset = state.to_heading(state.object_pos_w[:, ball] - state.root_pos_w)
            bearing = torch.atan2(offset[:, 1], offset[:, 0])
            return torch.stack([self.speed * bearing.cos().relu(), 0 * bearing, bearing.clamp(-1, 1)], 1)

        return command


class BallDistance(terms.Observation):
    def build(self, scene: terms.Scene) -> Callable[[terms.Sensed], Tensor]:
        return lambda sensed: sensed.commands["ball"].norm(dim=1, keepdim=True)


class BallSpeed(terms.Reward):
    def build(self, scene: terms.Scene) -> Callable[[terms.State], Tensor]:
        ball = scene.object("ball")
        return lambda state: state.object_lin_vel_w[:, ball].norm(dim=1).tanh()


class BallLost(terms.Termination):
    def build(self, scene: terms.Scene) -> Callable[[terms.State], Tensor]:
        return lambda state: state.commands["ball"].norm(dim=1) > 6


class BallMass(terms.Randomization):
    def build(self, scene: terms.Scene) -> Callable[[dict[str, Tensor], Tensor], Tensor]:
        ball = scene.body("ball")
        return lambda model, draws: model["body_mass"][:, ball].mul_(1 + 0.5 * draws[:, 0])


def kick_ball() -> api.Recipe:
    """Chase a ball and kick it."""
    return api.recipe("velocity", presets=()).with_terms(
        objects={"ball": terms.FreeObject(shape="sphere", size=(0.11,), mass=0.4)},
        starts={"ball": terms.PlaceObject(object="ball", low=(0.6, -1, 0.11), high=(2, 1, 0.11))},
        commands={"command": ChaseBall(), "ball": terms.ObjectPosition(object="ball")},
        observations={"ball_distance": BallDistance(group="goal", history=3)},
        rewards={"ball_speed": BallSpeed(weight=2.0)},
        terminations={"ball_lost": BallLost(time_out=True)},
        randomizations={"ball_mass": BallMass()},
    )
