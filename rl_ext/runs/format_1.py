"""What format 1 meant. These tables are frozen: they never follow a change of today's defaults."""

import json
from typing import Any

from rl_ext.recipes.old_settings import translated
from rl_ext.sim.robot_cfg import migrate_format_1

Data = dict[str, Any]

_AGENTS = {
    "g1-track": "ppo",
    "g1-velocity": "ppo",
    "g1-tokens": "tokens",
    "g1-prior": "prior",
    "g1-steer": "token-ppo",
    "g1-vae": "vae",
    "g1-vae-steer": "vae-ppo",
    "gym": "gym",
}
_STUDENTS = ("g1-tokens", "g1-prior", "g1-vae")
_DEFAULT_MINUTES = {"g1-track": 5.0, "g1-velocity": 15.0, "gym": 3.0}  # And 10 for the rest.
_NEW_SETTINGS = {"init": None, "steps": None, "default_steps": None}
_NO_READING_OPTIONS = dict.fromkeys(["fps", "layout", "quat_order", "joints", "up", "base", "columns"])
_NEW_ROBOT_SETTINGS: Data = {
    "robot": None,
    "motion": [],
    "held_out": [],
    "held_out_minutes": 5.0,
    "reading": _NO_READING_OPTIONS,
}
# What a run did before the format gained these settings.
_LATE_SETTINGS = {"max_kl": None}
_LATE_PPO_SETTINGS = {"critic_boost": 1.0}
_LATE_DISTILLATION_SETTINGS = {"use_mixed_precision": False, "in_radians": False}
_LATE_STEERING_SETTINGS = {"planner_dims": [], "hold_steps": 0}
_LATE_LATENT_SETTINGS = {
    "tokens": {"guide": None},
    "prior": {"intent_size": 0},
    "vae": {"guide": None, "intent_size": 0},
}


def to_format_2(checkpoint: Data) -> Data:
    old = dict(checkpoint)
    progress = dict(old.pop("spent"))
    progress["kl_factor"] = progress.pop("brake", 1.0)
    counts = old.pop("task", {}).get("sampler.counts")
    robot = old["robot"]
    return old | {
        "format": 2,
        "config": json.dumps(_config(old["recipe"], json.loads(old["config"]))),
        "robot": robot and robot | {"cfg": migrate_format_1(robot["cfg"])},
        "objects": {},
        "layout": None,  # Format 1 has only built-in terms, whose meaning never changes.
        "progress": progress,
        "statistics": {} if counts is None else {"failure_counts": counts},
        "metrics": {},
    }


def _config(name: str, old: Data) -> Data:
    config = {"recipe": name, "agent": _AGENTS[name], "applied_presets": [], **_NEW_SETTINGS, **_LATE_SETTINGS, **old}
    config["default_minutes"] = _DEFAULT_MINUTES.get(name, 10.0)
    config["algorithm"] = (_LATE_DISTILLATION_SETTINGS if name in _STUDENTS else _LATE_PPO_SETTINGS) | old["algorithm"]
    if name == "gym":
        return config
    config |= {part: late | old[part] for part, late in _LATE_LATENT_SETTINGS.items() if part in old}
    config |= _LATE_STEERING_SETTINGS if name.endswith("steer") else {}
    odometry = config.pop("odometry")
    tracks = name == "g1-track" or name in _STUDENTS
    task = _tracking(name, odometry) if tracks else _velocity(name, odometry)
    config |= _NEW_ROBOT_SETTINGS | {"applied_presets": [] if odometry else ["no-odometry"]}
    config = translated(config)
    return config | {"task": _merged(task, config["task"])}


def _merged(terms: Data, values: Data) -> Data:
    """Return `terms` with the numbers that the run stored."""
    return terms | {k: _merged(terms[k], v) if isinstance(v, dict) else v for k, v in values.items()}


def _term(kind: str, **fields: Any) -> Data:
    return {"kind": f"rl_ext:{kind}", **fields}


def _end(kind: str, **fields: Any) -> Data:
    return _term(kind, time_out=False, **fields)


def _seen(kind: str, group: str, **fields: Any) -> Data:
    return _term(kind, group=group, history=1, noise=0.0, delay=[0, 0], **fields)


def _task(odometry: bool, observations: Data, rewards: Data, **parts: Any) -> Data:
    """The critic's group holds the task's own term, then what odometry would give, then six draws."""
    state = {
        "up": _seen("Up", "state"),
        "joint_pos": _seen("JointPos", "state"),
        "root_ang_vel": _seen("RootAngVel", "state"),
        "joint_vel": _seen("JointVel", "state"),
        "last_target_offset": _seen("LastTargetOffset", "state"),
    }
    group = "state" if odometry else "privileged"
    motion = {"root_height": _seen("RootHeight", group), "root_lin_vel": _seen("RootLinVel", group)}
    return {
        "observations": state | motion | observations if odometry else state | observations | motion,
        "rewards": rewards | {"action_rate": _term("ActionRate", scale=None)},
        "randomizations": {
            "friction": _term("Friction"),
            "mass": _term("AddedMass", body=None),
            "com": _term("ComShift", body=None),
            "action_lag": _term("ActionLag"),
            "pushes": _term("Pushes"),
            "sensor_noise": _term("SensorNoise", root_quat=0.01, joint_pos=0.01, root_ang_vel=0.2, joint_vel=0.5),
        },
        "objects": {},
        "terrain": None,
        **parts,
    }


def _tracking(name: str, odometry: bool) -> Data:
    commands = {"reference": _term("MotionReference", speeds=[], restyle=0.0, set_aside=False)}
    observations = (
        {"drift": _seen("ReferenceDrift", "goal"), "slip": _seen("ReferenceSlip", "goal")} if odometry else {}
    )
    observations |= {
        "root_moves": _seen("ReferenceRootMoves", "goal"),
        "turns": _seen("ReferenceTurns", "goal"),
        "joint_moves": _seen("ReferenceJointMoves", "goal"),
        "reference_height": _seen("ReferenceHeight", "goal"),
        "end_errors": _seen("EndErrors", "privileged"),
    }
    if name in _STUDENTS:
        observations["replay"] = _seen("ReplayActions", "replay")
    if name in ("g1-prior", "g1-vae"):
        commands["command"] = _term("ClipVelocity")
        observations["command"] = _seen("CommandValues", "command", command="command")
    rewards = {
        "bodies": _term("TrackBodies"),
        "root_position": _term("TrackRootPosition", horizontal=odometry),
        "root_rotation": _term("TrackRootRotation"),
        "joints": _term("TrackJoints"),
        "root_velocity": _term("TrackRootVelocity"),
        "root_spin": _term("TrackRootSpin"),
    }
    return _task(
        odometry,
        observations,
        rewards,
        commands=commands,
        starts={"reference": _term("ReferenceStart"), "disturb": _term("Disturb")},
        terminations={
            "height": _end("HeightError"),
            "rotation": _end("RotationError"),
            "drift": _end("Drift", horizontal=odometry),
        },
        action={"base": "standing" if name in _STUDENTS else "reference", "clamp": False},
        memory=["last_target_offset"],
    )


def _velocity(name: str, odometry: bool) -> Data:
    observations = {"command": _seen("CommandValues", "command", command="command")}
    if name == "g1-velocity":
        observations["clock"] = _seen("GaitClock", "clock")
    observations["mean_velocity_error"] = _seen("MeanVelocityError", "privileged")
    rewards = {
        "velocity": _term("FollowVelocity", smoothed=False),
        "mean_velocity": _term("FollowVelocity", smoothed=True),
        "yaw_rate": _term("FollowYawRate", smoothed=False),
        "mean_yaw_rate": _term("FollowYawRate", smoothed=True),
        "tilt": _term("Upright"),
        "height": _term("StandingHeight"),
        "posture": _term("Posture"),
        "foot_height": _term("FootHeight"),
        "foot_slip": _term("FootSlip"),
    }
    return _task(
        odometry,
        observations,
        rewards,
        commands={"command": _term("VelocityCommand", standing_share=0.0)},
        starts={"disturb": _term("Disturb", scale=1.0)},
        terminations={"height": _end("TooLow"), "tilt": _end("Tilted")},
        action={"base": "standing", "clamp": False},
        memory=["last_target_offset", "gait_phase"],
    )
