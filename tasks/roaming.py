"""No task, for a prior that is told none."""

from rl_ext import terms
from rl_ext.tasks import common


def roaming() -> terms.TaskCfg:
    """Episodes start standing, and fail when the robot is down. It may crouch and bend."""
    return terms.TaskCfg(
        starts={"disturb": terms.Disturb(scale=0.5)},
        observations=common.state_observations(),
        terminations={"height": terms.TooLow(share=0.4), "tilt": terms.Tilted(limit=1.45)},
    )
