"""Playbacks of the skills: a point that a person may move, and a robot that may be knocked over."""

from collections.abc import Iterator

import numpy as np
import torch

from rl_ext.policy.controller import Controller
from rl_ext.viewer.driver import GuidedDriver
from rl_ext.viewer.playback import RobotPlayback

_TOUR_SECONDS = 15.0
_KNOCK = 3.0  # m/s
_KNOCK_EVERY = 5.0  # s, in a video
_CROUCHED = 0.75  # Of the standing height: midway between standing and the lowest crouch.


class _SkillPlayback(RobotPlayback):
    driver: GuidedDriver

    def __init__(self, controller: Controller) -> None:
        self.driver = GuidedDriver(controller)
        super().__init__(controller.robot)
        self.restart()

    def restart(self) -> None:
        self.driver.start_as_the_task_does()
        self.frame = 0
        self.qpos = self.driver.qpos

    def tour(self) -> Iterator[None]:
        for _ in range(round(_TOUR_SECONDS / self.dt)):
            yield
            self.step()


class TouchPlayback(_SkillPlayback):
    """A new point comes after each touch, until a person takes the point over."""

    def restart(self) -> None:
        super().restart()
        self._chosen: np.ndarray | None = None
        self._follow_the_point()

    def move_point(self, point_w: np.ndarray) -> None:
        self._chosen = np.array(point_w, float)
        self._follow_the_point()

    def step(self) -> None:
        if not self.driver.step(_CROUCHED * self.robot.cfg.standing_height):
            self.restart()
            return
        self.frame += 1
        self.qpos = self.driver.qpos
        self._follow_the_point()

    def caption(self) -> str:
        assert self.point is not None
        return "point at x {:.2f}   y {:.2f}   z {:.2f} m".format(*self.point)

    def _follow_the_point(self) -> None:
        rollout = self.driver.rollout
        if self._chosen is not None:
            rollout.set_variable("point_w", torch.from_numpy(self._chosen))
        self.point = rollout.variables["point_w"][0].double().numpy()


class RisePlayback(_SkillPlayback):
    """The robot starts on the floor, and a push knocks it over. No fall ends anything."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.driver.push_speed = _KNOCK

    def step(self) -> None:
        self.driver.step(self.robot.cfg.standing_height)
        if self.driver.rollout.diverged[0]:
            self.restart()
        self.frame += 1
        self.qpos = self.driver.qpos

    def tour(self) -> Iterator[None]:
        for _ in super().tour():
            yield
            if (self.frame + 1) % round(_KNOCK_EVERY / self.dt) == 0:
                self.driver.push()

    def caption(self) -> str:
        return f"{self.frame * self.dt:.2f} s   Push knocks it over"
