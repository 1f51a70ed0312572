"""Follow a velocity command."""

from dataclasses import replace

from rl_ext import terms
from rl_ext.tasks import common

_GAIT_REWARDS = ("height", "posture", "foot_height", "foot_slip")


def velocity() -> terms.TaskCfg:
    """Episodes start standing, meet a new command now and then, and fail when the robot falls."""
    return terms.TaskCfg(
        commands={"command": terms.VelocityCommand()},
        starts={"disturb": terms.Disturb(scale=1.0)},
        observations={
            **common.state_observations(),
            "command": terms.CommandValues(group="command"),
            "clock": terms.GaitClock(group="clock"),
            "mean_velocity_error": terms.MeanVelocityError(),
        },
        memory=("last_target_offset", "gait_phase"),
        rewards={
            "velocity": terms.FollowVelocity(weight=1.0, scale=0.5),
            "mean_velocity": terms.FollowVelocity(weight=1.5, scale=0.25, smoothed=True),
            "yaw_rate": terms.FollowYawRate(weight=0.5, scale=0.7),
            "mean_yaw_rate": terms.FollowYawRate(weight=1.0, scale=0.3, smoothed=True),
            "tilt": terms.Upright(weight=0.5, scale=0.2),
            "height": terms.StandingHeight(weight=0.3, scale=0.08),
            "posture": terms.Posture(weight=1.0, scale=0.2),
            "foot_height": terms.FootHeight(weight=1.5, scale=0.03),
            "foot_slip": terms.FootSlip(weight=0.5, scale=0.3),
            "action_rate": terms.ActionRate(weight=-0.02),
        },
        terminations={"height": terms.TooLow(share=0.65), "tilt": terms.Tilted(limit=0.8)},
        randomizations=common.randomizations(),
    )


def steering() -> terms.TaskCfg:
    """The same with no clock and no reward for the gait, which a frozen decoder brings."""
    task = velocity()
    return replace(
        task,
        observations={name: term for name, term in task.observations.items() if name != "clock"},
        rewards=task.rewards | {name: replace(task.rewards[name], weight=0.0) for name in _GAIT_REWARDS},
    )
