"""Follow motion clips."""

from dataclasses import replace

from rl_ext import terms
from rl_ext.tasks import common


def tracking() -> terms.TaskCfg:
    """Episodes start somewhere in a clip, fail when the robot strays, and time out where the clip ends."""
    return terms.TaskCfg(
        commands={"reference": terms.MotionReference()},
        starts={"reference": terms.ReferenceStart(), "disturb": terms.Disturb(scale=0.5)},
        observations={
            **common.state_observations(),
            "drift": terms.ReferenceDrift(),
            "slip": terms.ReferenceSlip(),
            "root_moves": terms.ReferenceRootMoves(),
            "turns": terms.ReferenceTurns(),
            "joint_moves": terms.ReferenceJointMoves(),
            "reference_height": terms.ReferenceHeight(),
            "end_errors": terms.EndErrors(),
        },
        action=terms.JointTargets(base="reference"),
        rewards={
            "bodies": terms.TrackBodies(weight=5.0, scale=0.05),
            "root_position": terms.TrackRootPosition(weight=1.0, scale=0.3),
            "root_rotation": terms.TrackRootRotation(weight=0.7, scale=0.3),
            "joints": terms.TrackJoints(weight=0.5, scale=0.2),
            "root_velocity": terms.TrackRootVelocity(weight=1.0, scale=0.5),
            "root_spin": terms.TrackRootSpin(weight=0.3, scale=2.0),
            "action_rate": terms.ActionRate(weight=-0.02),
        },
        terminations={
            "height": terms.HeightError(limit=0.2),
            "rotation": terms.RotationError(limit=1.0),
            "drift": terms.Drift(limit=0.35),
        },
        randomizations=common.randomizations(),
    )


def imitation(*, commanded: bool) -> terms.TaskCfg:
    """Tracking for a student, whose decoder will later act with no clip, and so on top of the standing pose.

    A `commanded` student also sees the clip's own velocity, where a user will later give a command.
    """
    task = tracking()
    commands = dict(task.commands)
    observations = task.observations | {"replay": terms.ReplayActions()}
    if commanded:
        commands["command"] = terms.ClipVelocity()
        observations["command"] = terms.CommandValues(group="command")
    return replace(task, commands=commands, observations=observations, action=terms.JointTargets(base="standing"))
