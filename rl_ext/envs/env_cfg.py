"""Settings of the robot environment that hold for every task."""

from dataclasses import dataclass, field

from rl_ext.errors import require
from rl_ext.schema import Checked
from rl_ext.sim.protocol import SimCfg

_LONGEST_EPISODE = 1e6  # s


@dataclass(frozen=True, kw_only=True)
class EnvCfg(Checked):
    """Physics and episode length."""

    sim: SimCfg = field(default_factory=SimCfg)
    episode_seconds: float = 10.0
    """Longest episode."""

    def __post_init__(self) -> None:
        fits = 0 < self.episode_seconds <= _LONGEST_EPISODE
        require(fits, f"env.episode_seconds must be above 0 and at most {_LONGEST_EPISODE:g}.")
