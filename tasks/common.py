"""The terms that the built-in tasks share."""

from rl_ext import terms


def state_observations() -> dict[str, terms.Observation]:
    return {
        "up": terms.Up(),
        "joint_pos": terms.JointPos(),
        "root_ang_vel": terms.RootAngVel(),
        "joint_vel": terms.JointVel(),
        "last_target_offset": terms.LastTargetOffset(),
        "root_height": terms.RootHeight(),
        "root_lin_vel": terms.RootLinVel(),
    }


def randomizations() -> dict[str, terms.Randomization]:
    return {
        "friction": terms.Friction(),
        "mass": terms.AddedMass(),
        "com": terms.ComShift(),
        "action_lag": terms.ActionLag(share=0.0),
        "pushes": terms.Pushes(),
        "sensor_noise": terms.SensorNoise(scale=0.0),
    }
