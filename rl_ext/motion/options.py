"""What a user can tell the readers."""

from dataclasses import dataclass
from typing import Literal

from rl_ext.errors import require
from rl_ext.schema import Checked

Layout = Literal[
    "rl_ext_npz",
    "unitree_csv",
    "kimodo_csv",
    "bones_seed_csv",
    "beyondmimic_npz",
    "mjlab_npz",
    "holosoma_npz",
    "retargeter_npz",
    "omniretarget_npz",
    "kimodo_npz",
    "isaaclab_amp_npz",
    "gmr_pkl",
    "mimickit_pkl",
    "asap_pkl",
    "protomotions_motion",
    "protomotions_library",
    "sonic_folder",
    "viewer_json",
    "goalkeeper_pt",
    "instinct_npz",
]
QuatOrder = Literal["wxyz", "xyzw"]
JointSet = Literal["g1_29", "g1_27", "g1_25", "g1_23_unitree", "g1_23_no_wrists", "g1_21"]


def check_rate(fps: float, what: str) -> None:
    """Refuse a frame rate that no motion has."""
    require(1 <= fps <= 1000, f"{what} must be from 1 to 1000 frames a second, not {fps:g}.")


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Checked):
    """What motion files do not say about themselves."""

    fps: float | None = None
    """Frame rate of the files that do not hold one. By default, what their name says, or their layout's usual."""
    layout: Layout | None = None
    """Layout of the files that could be in it; others are read as usual. By default, told from the data."""
    quat_order: QuatOrder | None = None
    """Order of the root quaternion in every file. By default, told from the layout and the data."""
    joints: JointSet | None = None
    """Which G1 the files with that many unnamed joints are for. By default, told from the data."""
    up: Literal["y", "z"] | None = None
    """The world's vertical axis in every robot's file. By default z, and a file that seems to have y up is refused."""
    base: Literal["pelvis", "torso"] | None = None
    """The body whose pose an InstinctLab file holds. By default, told from the feet."""
    columns: tuple[int, int] | None = None
    """First and last column of the motion in every table, counted from 1. By default, all."""

    def __post_init__(self) -> None:
        if self.columns is not None:
            require(1 <= self.columns[0] < self.columns[1], "--columns takes a first and a later column, from 1.")
        if self.fps is not None:
            check_rate(self.fps, "--fps")
