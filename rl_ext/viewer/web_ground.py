"""The floor or the terrain, in the web viewer."""

import numpy as np
import trimesh
import viser
from PIL import Image

from rl_ext.sim.terrain import FLOOR_WIDTH, Ground
from rl_ext.viewer import looks

_PIECE_CELLS = 64
_NEAR_PIECES = 4  # Each way from the robot. The largest terrain, sent whole, would stall a browser.


class WebGround:
    """Terrain is sent in square pieces, as the robot comes near them."""

    def __init__(self, scene: viser.SceneApi, ground: Ground | None, distance: float) -> None:
        self._scene = scene
        self._ground = ground
        self._added: set[tuple[int, int]] = set()
        if ground:
            self._relief = looks.relief(ground)
            colour = looks.as_bytes(looks.FLOOR)
            scene.add_mesh_simple("/world/ground/surround", *_surround(ground), color=colour, cast_shadow=False)
            return
        scene.add_grid(
            "/world/floor",
            infinite_grid=True,
            fade_distance=8 * distance,
            cell_color=looks.as_bytes(looks.FLOOR),
            section_color=looks.as_bytes(looks.LINES),
            plane_color=looks.as_bytes(looks.FLOOR),
            plane_opacity=1.0,
            shadow_opacity=0.35,
        )

    def add_around(self, place: np.ndarray) -> None:
        ground = self._ground
        if not ground:
            return
        counts = -(-(np.array(ground.heights.shape) - 1) // _PIECE_CELLS)
        middle = ((place[:2] - ground.origin) // (_PIECE_CELLS * ground.resolution)).astype(int)
        low = (middle - _NEAR_PIECES).clip(0, counts)
        high = (middle + _NEAR_PIECES + 1).clip(0, counts)
        near = {(row, column) for row in range(low[0], high[0]) for column in range(low[1], high[1])}
        for row, column in near - self._added:
            self._add_piece(ground, row, column)
        self._added |= near

    def _add_piece(self, ground: Ground, row: int, column: int) -> None:
        vertices, faces = piece(ground, row, column)
        colours = self._relief[row * _PIECE_CELLS :, column * _PIECE_CELLS :][:_PIECE_CELLS, :_PIECE_CELLS]
        picture = Image.fromarray(colours.swapaxes(0, 1)[::-1].repeat(4, 0).repeat(4, 1))  # Enlarged, to stay sharp.
        material = trimesh.visual.material.PBRMaterial(baseColorTexture=picture, metallicFactor=0, roughnessFactor=1)
        uv = (vertices[:, :2] - vertices[0, :2]) / (vertices[-1, :2] - vertices[0, :2])
        mesh = trimesh.Trimesh(vertices, faces, process=False, visual=trimesh.visual.TextureVisuals(uv, material))
        self._scene.add_mesh_trimesh(f"/world/ground/{row}_{column}", mesh, cast_shadow=False)


def piece(ground: Ground, row: int, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices [V, 3] and triangles [F, 3] of one piece, without the grid lines where nothing bends."""
    first = _PIECE_CELLS * np.array([row, column])
    heights = ground.heights[first[0] :, first[1] :][: _PIECE_CELLS + 1, : _PIECE_CELLS + 1]
    rows = _bends(heights)
    columns = _bends(heights.T)
    corner = ground.origin + (first + 0.5) * ground.resolution
    xs = corner[0] + rows * ground.resolution
    ys = corner[1] + columns * ground.resolution
    return _surface(xs, ys, heights[np.ix_(rows, columns)])


def _bends(heights: np.ndarray) -> np.ndarray:
    """Return the first row, the last, and those that do not lie straight between their neighbours."""
    bent = (np.abs(np.diff(heights, 2, axis=0)) > 1e-6).any(1)
    return np.flatnonzero(np.pad(bent, 1, constant_values=True))


def _surround(ground: Ground) -> tuple[np.ndarray, np.ndarray]:
    """Return the level floor about the terrain."""
    low = ground.origin + ground.resolution / 2
    high = low + (np.array(ground.heights.shape) - 1) * ground.resolution
    xs, ys = np.stack([low - FLOOR_WIDTH, low, high, high + FLOOR_WIDTH], 1)
    vertices, faces = _surface(xs, ys, np.full((4, 4), ground.heights[0, 0]))
    return vertices, np.delete(faces, [8, 9], 0)  # The middle square of the nine.


def _surface(xs: np.ndarray, ys: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    vertices = np.stack([*np.meshgrid(xs, ys, indexing="ij"), heights], -1).reshape(-1, 3)
    corners = np.arange(len(vertices)).reshape(heights.shape)[:-1, :-1].reshape(-1, 1)
    across = len(ys)
    faces = corners + np.array([0, across, across + 1, 0, across + 1, 1])
    return vertices.astype(np.float32), faces.reshape(-1, 3)
