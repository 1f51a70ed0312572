"""A clip as a real robot performs it: from standing, and back to standing."""

from dataclasses import replace

import numpy as np

from rl_ext.motion.clip import Clip
from rl_ext.motion.edits import with_lead_out
from rl_ext.sim.robot import CONTROL_DT, Robot

_FIRST_HOLD = 0.5  # s
_LAST_HOLD = 1.5  # s. A runtime may hold the last frame for ever, so a policy must learn to rest in it.


def from_and_to_standing(clip: Clip, robot: Robot) -> Clip:
    """Return the clip at the control rate, with a stand and a lead-in before it, and a lead-out and a stand after."""
    ended = with_lead_out(clip.resampled(1 / CONTROL_DT), robot)
    qpos = with_lead_out(replace(ended, qpos=ended.qpos[::-1]), robot).qpos[::-1]
    holds = (round(_FIRST_HOLD / CONTROL_DT), round(_LAST_HOLD / CONTROL_DT))
    return replace(ended, qpos=np.pad(qpos, (holds, (0, 0)), mode="edge"))
