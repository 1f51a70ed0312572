"""The camera that follows the robot."""

import mujoco
import numpy as np

from rl_ext.viewer.looks import FIELD_OF_VIEW, visible_geoms
from rl_ext.viewer.playback import RobotPlayback

_ELEVATION = -12.0  # Degrees.
_TERRAIN_ELEVATION = -22.0  # Steeper, to see the ground's shape, and over the rim of a pit.

_MARGIN = 1.15  # Of the view, around all that the robot can reach.
_SURROUNDINGS = 1.25  # How much wider the view is where there are objects or terrain.
_FOLLOW_SECONDS = 0.25  # The camera lags by this much, so that it does not shake with each step.


def reach(model: mujoco.MjModel) -> float:
    """Return how far from its root the robot's shapes can get, in m, with its limbs stretched out."""
    # A joint that is not at its body's origin swings that origin about itself.
    swing = np.bincount(model.jnt_bodyid, 2 * np.linalg.norm(model.jnt_pos, axis=1), model.nbody)
    lengths = np.zeros(model.nbody)
    for body in range(2, model.nbody):
        lengths[body] = lengths[model.body_parentid[body]] + np.linalg.norm(model.body_pos[body]) + swing[body]
    ends = lengths[model.geom_bodyid] + np.linalg.norm(model.geom_pos, axis=1) + model.geom_rbound
    return ends[np.intersect1d(visible_geoms(model), np.flatnonzero(model.geom_bodyid))].max()


class Follower:
    """Where a camera that follows the robot looks, and from how far."""

    def __init__(self, playback: RobotPlayback) -> None:
        self._playback = playback
        world = playback.world
        radius = _MARGIN * max(reach(world.robot.model), world.robot.cfg.standing_height)
        if world.objects or world.terrain:
            radius *= _SURROUNDINGS
        self.distance = radius / np.tan(np.radians(FIELD_OF_VIEW / 2))
        self.elevation = _TERRAIN_ELEVATION if world.terrain else _ELEVATION
        self.target = self._goal()
        self._frame = playback.frame
        self._root = playback.qpos[:3].copy()

    def update(self) -> np.ndarray:
        """Move the target after the robot, or straight to it after a jump in time. Return it."""
        playback = self._playback
        seconds = (playback.frame - self._frame) * playback.dt
        gap = self._goal() - self.target
        replaced = seconds == 0 and (playback.qpos[:3] != self._root).any()
        jumped = seconds < 0 or replaced or np.linalg.norm(gap) > self.distance / 2
        self.target += gap * (1 if jumped else -np.expm1(-seconds / _FOLLOW_SECONDS))
        self._frame = playback.frame
        self._root = playback.qpos[:3].copy()
        return self.target

    def _goal(self) -> np.ndarray:
        """Return where the root would be if it stood. The camera rises with a jump, and does not dip with a fall."""
        world = self._playback.world
        x, y, z = self._playback.qpos[:3]
        ground = float(world.ground.height_at(np.array([x, y]))) if world.ground else 0.0
        return np.array([x, y, max(z, min(z, ground) + world.robot.cfg.standing_height)])
