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
    "sonic_folder",
]
QuatOrder = Literal["wxyz", "xyzw"]


def check_rate(fps: float, what: str) -> None:
    """Refuse a frame rate that no motion has."""
    require(1 <= fps <= 1000, f"{what} must be from 1 to 1000 frames a second, not {fps:g}.")


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Checked):
    """What motion files do not say about themselves."""

    fps: float | None = None
    """Frame rate of the files that do not hold one. By default, the usual rate of their layout."""
    layout: Layout | None = None
    """Layout of the files that could be in it; others are read as usual. By default, told from the data."""
    quat_order: QuatOrder | None = None
    """Order of the root quaternion in every file. By default, told from the layout and the data."""

    def __post_init__(self) -> None:
        if self.fps is not None:
            check_rate(self.fps, "--fps")
