"""Generated ground: a grid of square patches, with a row for each level of difficulty."""

from dataclasses import dataclass
from typing import Literal

import mujoco
import numpy as np

from rl_ext.errors import require
from rl_ext.schema import Checked

Kind = Literal["flat", "tiles", "slope", "stairs"]

MAX_LEVELS = 100
MAX_KINDS = 32
MAX_CELLS = 4_000_000
MAX_SIDE = 1000.0  # m. Further out, float32 positions are coarser than 0.1 mm.
FLOOR_WIDTH = 200.0  # m of level floor on each side of the patches.
_THICKNESS = 1.0  # m of solid under the lowest point.
_DIRECTIONS = {"flat": (1,), "tiles": (1,), "slope": (1, -1), "stairs": (1, -1)}
_CONTACT_SETTINGS = ("condim", "friction", "solref", "solimp", "margin", "gap")
_GEOM_SETTINGS = (*_CONTACT_SETTINGS, "contype", "conaffinity", "priority", "group", "rgba")
_PAIR_SETTINGS = (*_CONTACT_SETTINGS, "solreffriction", "adhesion")


@dataclass(frozen=True, eq=False)
class Ground:
    """The shape of a terrain. The surface passes through each cell's centre, and is straight between two centres."""

    heights: np.ndarray
    """[X, Y], m. The outermost cells are level with the floor beyond them."""
    origin: np.ndarray
    """[2], m: the lower corner of cell [0, 0]."""
    resolution: float
    """The side of a cell, m."""
    spawns: np.ndarray
    """[levels, columns, 3], m: the centre of each patch, on a flat platform. The first is the world's origin."""

    def height_at(self, points: np.ndarray) -> np.ndarray:
        """Return the heights [...] of the cells that hold `points` [..., 2]."""
        cells = np.floor((points - self.origin) / self.resolution).astype(int)
        cells = cells.clip(0, np.array(self.heights.shape) - 1)
        return self.heights[cells[..., 0], cells[..., 1]]

    def replace_floor(self, spec: mujoco.MjSpec) -> None:
        """Turn the plane "floor" of `spec` into this ground, with level slabs around it.

        A height field costs the same at any size and is one geom, where boxes would each need their contact pairs.
        A plane cannot stay, as it would fill the pits.
        """
        rows, columns = self.heights.shape
        half = (np.array([rows, columns]) - 1) * self.resolution / 2
        centre = self.origin + self.resolution / 2 + half
        rise = max(np.ptp(self.heights), 1e-3)  # MuJoCo needs a positive size for level ground too.
        field = spec.add_hfield(name="rl_ext/terrain", size=[*half, rise, _THICKNESS], nrow=columns, ncol=rows)
        field.userdata = self.heights.T.ravel()
        floor = spec.geom("floor")
        floor.type = mujoco.mjtGeom.mjGEOM_HFIELD
        floor.hfieldname = field.name
        floor.pos = [*centre, self.heights.min()]

        pairs = [pair for pair in spec.pairs if "floor" in (pair.geomname1, pair.geomname2)]
        for index, (axis, sign) in enumerate([(0, 1), (0, -1), (1, 1), (1, -1)]):
            slab = spec.worldbody.add_geom(name=f"rl_ext/floor_{index}", type=mujoco.mjtGeom.mjGEOM_BOX)
            slab.meshname = ""  # Whatever the robot's defaults say.
            slab.fromto[0] = np.nan
            slab.pos = [*centre, self.heights[0, 0] - _THICKNESS / 2]
            slab.pos[axis] += sign * (half[axis] + FLOOR_WIDTH / 2)
            slab.size = [half[0], half[1] + FLOOR_WIDTH, _THICKNESS / 2]
            slab.size[axis] = FLOOR_WIDTH / 2
            _copy(floor, slab, _GEOM_SETTINGS)
            for pair in pairs:
                other = pair.geomname2 if pair.geomname1 == "floor" else pair.geomname1
                _copy(pair, spec.add_pair(geomname1=slab.name, geomname2=other), _PAIR_SETTINGS)


@dataclass(frozen=True, kw_only=True)
class Terrain(Checked):
    """Uneven ground. Levels run along x and get evenly harder. Kinds run along y."""

    kinds: tuple[Kind, ...] = ("flat", "tiles", "slope", "stairs")
    """A column of patches for each. "slope" and "stairs" make two: a hill to walk down, and a pit to climb out of."""
    levels: int = 6
    """Rows of patches. Level i of n has (i + 1) / n of the hardest level's heights."""
    patch_size: float = 8.0
    """The side of a patch, m."""
    platform_size: float = 2.0
    """The side of the flat square in the middle of each patch, m."""
    tile_size: float = 0.5
    """The side of a tile, m."""
    tile_height: float = 0.08
    """On the hardest level, tiles are between 0 and this high, m."""
    slope: float = 0.3
    """Rise over run on the hardest level."""
    step_height: float = 0.12
    """The rise of a stair on the hardest level, m."""
    step_width: float = 0.4
    """The run of a stair, m."""
    resolution: float = 0.1
    """The side of a cell, m. Widths round to whole cells, and an edge is a ramp one cell wide. Finer is slower."""
    seed: int = 0
    """Draws the tiles' heights."""

    def __post_init__(self) -> None:
        require(1 <= len(self.kinds) <= MAX_KINDS, f"terrain.kinds must list 1 to {MAX_KINDS} kinds.")
        for kind in self.kinds:
            require(kind in _DIRECTIONS, f"terrain.kinds has no {kind!r}. It takes: {', '.join(_DIRECTIONS)}.")
        require(1 <= self.levels <= MAX_LEVELS, f"terrain.levels must be from 1 to {MAX_LEVELS}.")
        require(self.seed >= 0, "terrain.seed must be at least 0.")
        require(0.01 <= self.resolution <= 1, "terrain.resolution must be from 0.01 to 1 m.")
        for name in ("tile_height", "slope", "step_height"):
            require(0 <= getattr(self, name) <= 1, f"terrain.{name} must be from 0 to 1.")
        for name in ("platform_size", "tile_size", "step_width"):
            require(
                2 * self.resolution <= getattr(self, name) <= self.patch_size / 2,
                f"terrain.{name} must be from twice terrain.resolution to half of terrain.patch_size.",
            )
        length = self.levels * self.patch_size
        width = len(self.columns) * self.patch_size
        require(
            max(length, width) <= MAX_SIDE and length * width <= MAX_CELLS * self.resolution**2,
            f"The terrain is {length:g} by {width:g} m. The limits are {MAX_SIDE:g} m a side and {MAX_CELLS:,} cells. "
            "Use fewer levels or kinds, smaller patches or a coarser resolution.",
        )

    @property
    def columns(self) -> list[tuple[Kind, int]]:
        """Each column's kind, with 1 for a hill and -1 for a pit."""
        return [(kind, direction) for kind in self.kinds for direction in _DIRECTIONS[kind]]

    def generate(self) -> Ground:
        """Return the ground, which is the same for the same settings."""
        rng = np.random.default_rng(self.seed)
        side = self._cells(self.patch_size)
        shares = np.arange(1, self.levels + 1) / self.levels
        heights = np.block(
            [[share * direction * self._patch(kind, rng) for kind, direction in self.columns] for share in shares]
        )
        levels, columns = np.indices((self.levels, len(self.columns))) * side * self.resolution
        platforms = heights[side // 2 :: side, side // 2 :: side]
        return Ground(
            heights=np.pad(heights, 1) - platforms[0, 0],
            origin=np.full(2, -(side / 2 + 1) * self.resolution),
            resolution=self.resolution,
            spawns=np.stack([levels, columns, platforms - platforms[0, 0]], -1),
        )

    def _patch(self, kind: Kind, rng: np.random.Generator) -> np.ndarray:
        """Return the heights of one patch on the hardest level."""
        side = self._cells(self.patch_size)
        cells = np.arange(side)
        inset = np.minimum(cells, cells[::-1])
        rim = max((side - self._cells(self.platform_size) - 1) // 2, 0)  # Cells between the edge and the platform.
        depth = np.minimum.outer(inset, inset).clip(max=rim)
        if kind == "slope":
            return depth * self.resolution * self.slope
        if kind == "stairs":
            return depth // self._cells(self.step_width) * self.step_height
        if kind == "tiles":
            tiles = cells // self._cells(self.tile_size)
            heights = rng.uniform(0, self.tile_height, (tiles[-1] + 1,) * 2)[np.ix_(tiles, tiles)]
            return np.where(depth == rim, 0.0, heights)
        return np.zeros((side, side))

    def _cells(self, length: float) -> int:
        return round(length / self.resolution)


def _copy(source: object, target: object, names: tuple[str, ...]) -> None:
    for name in names:
        setattr(target, name, getattr(source, name))
