"""What a user can tell the retargeter."""

from dataclasses import dataclass
from typing import Literal

from rl_ext.errors import require
from rl_ext.motion.options import check_rate
from rl_ext.schema import Checked

Axis = Literal["x", "y", "z", "-x", "-y", "-z"]
ROLES = tuple(
    f"{side}_{part}"
    for side in ("left", "right")
    for part in ("hip", "knee", "ankle", "toe", "shoulder", "elbow", "wrist")
)


@dataclass(frozen=True, kw_only=True)
class HumanOptions(Checked):
    """What is otherwise told from the data."""

    fps: float | None = None
    """Frame rate of the files that do not hold one. By default, the usual rate of their layout."""
    unit: float | None = None
    """Metres in one of the file's units, such as 0.01. By default the human is taken for an adult."""
    up: Axis | None = None
    """The file's axis that points up."""
    floor: float | None = None
    """Height of the floor, in the file's units. By default it is followed through the clip."""
    joints: tuple[str, ...] = ()
    """ROLE=NAME, such as left_ankle=Bone12. The ankles and wrists are enough; hip, knee, toe, shoulder and elbow
    can be named too."""

    def __post_init__(self) -> None:
        if self.fps is not None:
            check_rate(self.fps, "--fps")
        require(self.unit is None or 1e-9 < self.unit < 1e9, "--unit must be above 0, such as 0.01 for centimetres.")
        require(self.floor is None or abs(self.floor) < 1e9, "--floor must be a finite height.")
        for role, name in self.named_joints.items():
            require(role in ROLES and name, f"--joints takes ROLE=NAME, not {role!r}. Roles are: {', '.join(ROLES)}.")

    @property
    def named_joints(self) -> dict[str, str]:
        return {role: name for role, _, name in (pair.partition("=") for pair in self.joints)}
