"""Errors from the clip of the task's `MotionReference`."""

from collections.abc import Callable

from torch import Tensor

from rl_ext.envs.scene import Scene
from rl_ext.envs.state import State
from rl_ext.envs.term import Reward
from rl_ext.terms.reference import reference_of
from rl_ext.terms.rewards import root_mean_square


class TrackBodies(Reward):
    """Root mean square over the tracked bodies, with the clip moved to the anchor's place and heading, m."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        reference = reference_of(scene)
        return lambda state: root_mean_square(state.cached(reference.body_errors_w))


class TrackRootPosition(Reward):
    """In the world, m."""

    horizontal: bool = True
    """False counts the height alone, for a robot that cannot know where it is."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        reference = reference_of(scene)
        distance = reference.distance if self.horizontal else reference.height_distance
        scene.metric("drift_mm", lambda state: 1000 * state.cached(distance))
        return lambda state: state.cached(distance)


class TrackRootRotation(Reward):
    """rad."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        reference = reference_of(scene)
        return lambda state: state.cached(reference.rotation_error)


class TrackJoints(Reward):
    """Root mean square, rad."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        reference = reference_of(scene)
        return lambda state: root_mean_square(state.joint_pos - state.cached(reference.pose)[:, 7:])


class TrackRootVelocity(Reward):
    """m/s."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        reference = reference_of(scene)
        return lambda state: state.cached(reference.root_velocity_error)[:, :3].norm(dim=1)


class TrackRootSpin(Reward):
    """rad/s."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        reference = reference_of(scene)
        return lambda state: state.cached(reference.root_velocity_error)[:, 3:].norm(dim=1)
