"""What every screen shows, and in which colours."""

from collections.abc import Sequence

import mujoco
import numpy as np

from rl_ext.sim.terrain import Ground
from rl_ext.viewer.playback import RobotPlayback

SKY = (0.12, 0.15, 0.2)
FLOOR = (0.24, 0.29, 0.37)
LINES = (0.38, 0.45, 0.55)
GHOST = (0.3, 0.9, 0.65, 0.22)
HUMAN = (1.0, 0.55, 0.15, 1.0)
POINT = (1.0, 0.35, 0.3, 1.0)
POINT_RADIUS = 0.04  # m
BONE_RADIUS = 0.018  # Of the robot's standing height.
_BAND_HEIGHT = 0.3  # m, after which the terrain's shades repeat.
# Of the camera, in degrees and in MuJoCo's convention.
AZIMUTH = 140.0
FIELD_OF_VIEW = 35.0


def as_bytes(colour: Sequence[float]) -> tuple[int, int, int]:
    red, green, blue = (round(255 * value) for value in colour[:3])
    return red, green, blue


def visible_geoms(model: mujoco.MjModel) -> np.ndarray:
    """Return the geoms in MuJoCo's shown groups, 0 to 2. A robot or an object with none there shows all that it has."""
    opaque = model.geom_rgba[:, 3] > 0
    shown = opaque & (model.geom_group <= 2)
    tree = model.body_rootid[model.geom_bodyid]
    return np.flatnonzero(shown | (opaque & ~np.isin(tree, tree[shown])))


def is_ground(geom_name: str) -> bool:
    """Whether it is the floor, the terrain or a slab around the terrain, and not the model's own scenery."""
    return geom_name == "floor" or geom_name.startswith("rl_ext/floor")


def relief(ground: Ground) -> np.ndarray:
    """Return a colour for each square between four cells' centres, [X - 1, Y - 1, 3] bytes.

    Light alone hardly shows a step of a few cm. So the shade goes round with the height, and steep ground is dark.
    """
    squares = np.lib.stride_tricks.sliding_window_view(ground.heights, (2, 2))
    band = np.sin(2 * np.pi * squares.mean((2, 3)) / _BAND_HEIGHT)
    steepness = np.ptp(squares, axis=(2, 3)) / ground.resolution
    metres = (np.indices(band.shape) * ground.resolution).astype(int)
    checker = metres.sum(0) % 2  # Shows motion on level ground.
    shade = (1.3 + 0.2 * band - 0.06 * checker) * (1 - 0.35 * np.tanh(2 * steepness))
    return (shade[..., None] * as_bytes(FLOOR)).astype(np.uint8)


def human_beside(playback: RobotPlayback) -> np.ndarray:
    """Return the human's bones [B, 2, 3], moved to the left of the robot as the camera first sees it."""
    if playback.human is None:
        return np.empty((0, 2, 3))
    left = np.radians(AZIMUTH + 90)
    return playback.human + 0.9 * playback.robot.cfg.standing_height * np.array([np.cos(left), np.sin(left), 0])
