"""What ends an episode."""

import math
from collections.abc import Callable

from torch import Tensor

from rl_ext.envs.scene import Scene
from rl_ext.envs.state import State
from rl_ext.envs.term import Termination
from rl_ext.errors import require
from rl_ext.terms.reference import reference_of


class _Limited(Termination):
    limit: float

    def __post_init__(self) -> None:
        require(self.limit > 0, f"limit must be above 0, got {self.limit}.")

    def measure(self, scene: Scene) -> Callable[[State], Tensor]:
        raise NotImplementedError

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        measure = self.measure(scene)
        return lambda state: measure(state) > self.limit

    def nearness(self, scene: Scene) -> Callable[[State], Tensor]:
        measure = self.measure(scene)
        return lambda state: measure(state) / self.limit


class HeightError(_Limited):
    """The anchor, a foot or a hand is more than `limit` m above or below the clip's."""

    def measure(self, scene: Scene) -> Callable[[State], Tensor]:
        reference = reference_of(scene)
        ends = len(scene.robot.end_bodies)
        return lambda state: state.cached(reference.body_errors_w)[:, :ends, 2].abs().amax(1)


class RotationError(_Limited):
    """The root is turned more than `limit` rad from the clip's."""

    def measure(self, scene: Scene) -> Callable[[State], Tensor]:
        reference = reference_of(scene)
        return lambda state: state.cached(reference.rotation_error)


class Drift(_Limited):
    """The root is more than `limit` m from the clip's."""

    horizontal: bool = True
    """False counts the height alone, for a robot that cannot know where it is."""

    def measure(self, scene: Scene) -> Callable[[State], Tensor]:
        reference = reference_of(scene)
        distance = reference.distance if self.horizontal else reference.height_distance
        return lambda state: state.cached(distance)


class Tilted(_Limited):
    """The root leans more than `limit` rad."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        least_uprightness = math.cos(min(self.limit, math.pi))
        return lambda state: state.up_b[:, 2] < least_uprightness

    def nearness(self, scene: Scene) -> Callable[[State], Tensor]:
        limit = 1 - math.cos(min(self.limit, math.pi))
        return lambda state: (1 - state.up_b[:, 2]) / limit


class TooLow(Termination):
    """The root is under `share` of its standing height."""

    share: float

    def __post_init__(self) -> None:
        require(0 <= self.share < 1, f"share must be at least 0 and under 1, got {self.share}.")

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        least = self.share * scene.robot.cfg.standing_height
        return lambda state: state.root_height < least

    def nearness(self, scene: Scene) -> Callable[[State], Tensor]:
        return lambda state: (1 - state.root_height / scene.robot.cfg.standing_height) / (1 - self.share)


class Touches(Termination):
    """One of `bodies` presses on `other` with more than `force` newtons."""

    bodies: tuple[str, ...]
    other: str | None = "ground"
    """A body, "ground", or None for anything."""
    force: float = 1.0

    def __post_init__(self) -> None:
        require(self.bodies and self.force >= 0, "It needs one or more bodies, and a force that is not negative.")

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        contacts = scene.constant([scene.contact(body, self.other) for body in self.bodies])
        return lambda state: state.contact_force_w.index_select(1, contacts).norm(dim=2).amax(1) > self.force
