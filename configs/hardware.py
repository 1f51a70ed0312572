"""The presets for a real robot. docs/hardware.md describes them."""

from dataclasses import asdict, replace

from rl_ext import terms
from rl_ext.envs.term import PRIVILEGED
from rl_ext.recipes.recipe import Recipe, RobotRecipe

# Frames. The last targets and what came of them reveal the latency, the payload and the ground.
_HISTORIES = {terms.Up: 4, terms.RootAngVel: 4, terms.JointVel: 2, terms.LastTargetOffset: 3}

PLAIN_LAYOUT: dict[str, terms.Observation] = {
    "reference_joints": terms.ReferenceJoints(),
    "anchor_turn": terms.ReferenceAnchorTurn(),
    "root_ang_vel": terms.RootAngVel(),
    "joint_offsets": terms.JointOffsets(),
    "joint_vel": terms.JointVel(),
    "last_action": terms.LastAction(),
}
"""What BeyondMimic's trackers without odometry see, in order: 154 values on a G1."""


def faults() -> dict[str, terms.Randomization]:
    """Return how real robots differ from the model."""
    return {
        "friction": terms.Friction(range=(0.35, 1.2)),
        "com": terms.ComShift(spread=0.05),
        "pushes": terms.Pushes(speed=0.35),
        "sensor_noise": terms.SensorNoise(root_quat=0.005, joint_pos=0.003, root_ang_vel=0.12, joint_vel=0.4),
        "delay": terms.CommandDelay(),
        "torque_curve": terms.TorqueCurve(),
        "joint_friction": terms.JointFriction(),
        "servos": terms.ServoErrors(),
        "payloads": terms.Payloads(),
        "encoder_bias": terms.EncoderBias(),
        "imu_bias": terms.ImuBias(),
    }


def for_hardware(recipe: Recipe) -> Recipe:
    """Add histories, faults and costs to a recipe whose actor has no odometry."""
    assert isinstance(recipe, RobotRecipe)
    task = recipe.task
    histories = {
        name: {"history": max(term.history, _HISTORIES[type(term)])}
        for name, term in task.observations.items()
        if type(term) in _HISTORIES and term.group != PRIVILEGED and "plain-layout" not in recipe.presets
    }
    recipe = recipe.with_terms(
        observations=histories,
        randomizations={"action_lag": None, **faults(), "joint_friction": terms.JointFriction(dry_share=0.1)},
        rewards={
            "torque_change": terms.TorqueChange(weight=-2.0),
            "heat": terms.Heat(weight=-0.03),
            "impact": terms.FootImpact(weight=-0.03),
            "joint_limits": terms.JointLimits(weight=-0.2),
        },
        terminations={"too_fast": terms.TooFast()},
    )
    for name, command in task.commands.items():
        if type(command) is terms.MotionReference:
            recipe = _tracker(recipe, name, command)
        elif type(command) is terms.VelocityCommand:
            recipe = _walker(recipe, name, command)
    return recipe


def _tracker(recipe: RobotRecipe, name: str, command: terms.MotionReference) -> RobotRecipe:
    return recipe.with_terms(
        commands={name: terms.ReferenceFromStanding(**asdict(command))},
        observations={"slip": terms.ReferenceSlip(group=PRIVILEGED)},
        randomizations={"pushes": {"speed": 0.45}},
    )


def _walker(recipe: RobotRecipe, name: str, command: terms.VelocityCommand) -> RobotRecipe:
    recipe = recipe.with_terms(commands={name: {"standing_share": max(command.standing_share, 0.15)}})
    clocks = {key: term for key, term in recipe.task.observations.items() if type(term) is terms.GaitClock}
    if name != "command" or not clocks:  # A frozen decoder brings the gait.
        return recipe
    return recipe.with_terms(
        observations={key: terms.WalkingClock(group=term.group) for key, term in clocks.items()}
        | {"walking": terms.Walking()},
        rewards={
            "upper_body": terms.CalmUpperBody(weight=0.7, scale=0.15),
            "joint_acceleration": terms.JointAcceleration(weight=-0.15),
            "heat": {"weight": -0.07},
            "narrow_stance": terms.NarrowStance(weight=-2.0),
        },
        randomizations={"pushes": {"speed": 0.55, "seconds": 2.0}},
    )


def in_plain_layout(recipe: Recipe) -> Recipe:
    assert isinstance(recipe, RobotRecipe)
    task = recipe.task
    # The critic keeps all that it saw of the clip and the robot.
    rest = {n: replace(t, group=PRIVILEGED, history=1) for n, t in task.observations.items() if n not in PLAIN_LAYOUT}
    action = replace(task.action, base="standing")
    return replace(recipe, task=replace(task, observations=PLAIN_LAYOUT | rest, action=action))
