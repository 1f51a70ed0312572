"""Guess a config, and try it in the training physics."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import mujoco
import numpy as np

from rl_ext.errors import require
from rl_ext.sim.assembly import let_all_meet_ground, with_new_root
from rl_ext.sim.chains import Chains
from rl_ext.sim.guessing import anatomy, collisions, drives, stance
from rl_ext.sim.guessing.anatomy import Arm, Leg
from rl_ext.sim.guessing.figure import Figure
from rl_ext.sim.reading import ModelFile
from rl_ext.sim.robot import CONTROL_DT, Robot
from rl_ext.sim.robot_cfg import RobotCfg, ServoCfg
from rl_ext.sim.robot_checks import Held, chatter, hold, training_substeps

STANDING_SECONDS = 3.0
_STRIDE = 2.6  # In units of sqrt(hip height / g). It gives the G1 its 0.7 s.
_FIRMNESS = (1.0, 1.5, 2.25)  # Tried in turn, until a robot of many legs stands.
_RIGID = 5.0
_SUBSTEPS = (None, 4, 8, 16, 32)
_ARM_SWING = 0.35


class Guess(NamedTuple):
    robot: Robot
    reasons: dict[str, str]
    """Why each key of the config is as it is."""
    held: Held
    """How the robot held its standing pose."""
    balanced: bool
    """Whether a biped that falls would stand on stiff servos, which shows that its pose and feet are right."""


def guess_config(name: str, source: ModelFile) -> Guess:
    """Return the first guess that stands, or else the first. The config is to call the model `name`."""
    guesses = _guesses(name, source)
    first = next(guesses)
    return next((guess for guess in chain([first], guesses) if guess.held.stands or guess.balanced), first)


def _guesses(name: str, source: ModelFile) -> Iterator[Guess]:
    reasons: dict[str, str] = {}
    figure, legs, fields = _stand_up(name, source, reasons)
    torques = drives.makers_torques(figure)
    driven = drives.independent_joints(figure, list(torques))
    require(driven, f"{name} has no hinge or slide joint that a servo could drive.")
    torques = {joint: torques[joint] for joint in driven}
    stated = np.isfinite(list(torques.values())).sum()
    reasons["servos"] = (
        f"Gains are from the robot's size and masses. The model states {stated} of the {len(driven)} torque limits. "
        "A joint with no armature here keeps the model's."
    )

    def servos(firmness: float) -> dict[str, ServoCfg]:
        guessed = drives.guess_servos(figure, legs, torques, firmness)
        return {figure.model.joint(joint).name: servo for joint, servo in guessed.items()}

    for pose in _poses(figure, legs, driven, stance.standing_keyframe(source.keyframes)):
        _settle(figure, driven)
        fields |= _describe(figure, legs, driven, reasons)
        for firmness in _FIRMNESS if len(legs) > 2 else (1,):
            said = reasons | {"standing": pose}
            cfg = RobotCfg(mjcf=name, servos=servos(firmness), **fields)
            robot = Robot(cfg, source.xml, source.assets, source.notices)
            robot = _steadied(_changed(robot, **collisions.self_collision_settings(robot, said)), said)
            held = hold(robot, STANDING_SECONDS)
            balanced = len(legs) <= 2 and not held.stands and _stands_rigidly(robot, servos(_RIGID))
            yield Guess(robot, said, held, balanced)


def _stands_rigidly(robot: Robot, servos: dict[str, ServoCfg]) -> bool:
    return hold(_changed(robot, servos=servos), STANDING_SECONDS, substeps=max(10, training_substeps(robot))).stands


def _stand_up(name: str, source: ModelFile, reasons: dict[str, str]) -> tuple[Figure, list[Leg], dict[str, Any]]:
    """Return the robot upright in its resting pose, its legs, and the config's fields that this took."""
    keyframe = source.keyframes.get(stance.standing_keyframe(source.keyframes) or "", {})
    fields: dict[str, Any] = {"root_offset": (0.0, 0.0, 0.0), "root_quat": (1.0, 0.0, 0.0, 0.0)}

    def build(ground_contact: str) -> Figure:
        xml = with_new_root(source.xml, fields["root_offset"], fields["root_quat"])
        spec = mujoco.MjSpec.from_string(xml, assets=source.assets)
        if ground_contact == "all":
            let_all_meet_ground(spec)
        figure = Figure(spec.compile())
        figure.place(stance.resting_qpos(figure, keyframe))
        return figure

    figure = build("all")
    turn = anatomy.upright(figure, stance.root_turn(keyframe, figure))
    if turn.magnitude() > 1e-3:
        fields["root_quat"] = tuple((turn.as_quat(True, scalar_first=True).round(7) + 0.0).tolist())
        reasons["root_quat"] = "The model's root is turned, so that z is up and its left limbs are at +y."
        figure = build("all")
    legs = anatomy.find_legs(figure)
    require(legs, f"{name} has no limb to stand on: no body that a joint moves has a shape.")
    hips = figure.data.xanchor[[leg.joints[0] for leg in legs]].mean(0)
    floor = figure.lowest(leg.foot for leg in legs)
    if hips[2] > 0.5 * (hips[2] - floor) > 0 or np.hypot(*hips[:2]) > 2 * legs[0].length(figure):
        fields["root_offset"] = tuple((0.0 - hips.round(4)).tolist())
        reasons["root_offset"] = "The model's origin is far from its trunk, so the root is put between the hips."
        figure = build("all")
        legs = anatomy.find_legs(figure)
    own = build("model")
    own_legs = anatomy.find_legs(own)
    if len(own_legs) == len(legs) and all(own.lowest(own.subtree(_hip(own, leg))) < np.inf for leg in legs):
        depth = min(figure.lowest([leg.foot, *leg.toes]) for leg in legs)
        if own.lowest(own.bodies) < depth + 0.25 * legs[0].length(figure):
            return own, own_legs, fields
    reasons["ground_contact"] = "The model's feet do not meet a floor, so every body is given a shape that does."
    return figure, legs, fields | {"ground_contact": "all"}


def _hip(figure: Figure, leg: Leg) -> int:
    return int(figure.model.jnt_bodyid[leg.joints[0]])


def _poses(figure: Figure, legs: list[Leg], driven: list[int], keyframe: str | None) -> Iterator[str]:
    """Put `figure` in each pose that is worth a try, and yield where it is from."""
    can_bend = all(joint in driven for leg in legs for joint in leg.joints)
    as_keyed = keyframe is not None and not (can_bend and stance.has_straight_knees(figure, legs))
    if as_keyed or not can_bend:
        yield f"From the model's keyframe {keyframe!r}." if keyframe else "The model's own pose, within the limits."
    if can_bend:
        stance.bend_legs(figure, legs, keep_knees=as_keyed)
        change = "level feet" if as_keyed else "bent legs, and level feet"
        yield f"{f'Keyframe {keyframe!r}' if keyframe else 'The zero pose'}, with {change} about the centre of mass."


def _settle(figure: Figure, driven: list[int]) -> None:
    """Round the pose as the config will, and close its chains."""
    model = figure.model
    qpos = figure.data.qpos.copy()
    addresses = model.jnt_qposadr[figure.scalar_joints]
    qpos[addresses] = np.clip(qpos[addresses].round(3), *figure.limits[figure.scalar_joints].T) + 0.0
    passive_dofs = np.setdiff1d(np.arange(6, model.nv), model.jnt_dofadr[driven])
    figure.place(Chains(model).closed(qpos, passive_dofs) if model.neq and passive_dofs.size else qpos)


def _describe(figure: Figure, legs: list[Leg], driven: list[int], reasons: dict[str, str]) -> dict[str, Any]:
    """Return the config's fields that follow from the robot's shape, now that it stands."""
    model, data = figure.model, figure.data
    arms = anatomy.find_arms(figure, legs) if len(legs) <= 2 else []
    floor = min(figure.lowest([leg.foot, *leg.toes]) for leg in legs)
    hip_height = max(data.xanchor[[leg.joints[0] for leg in legs], 2].mean() - floor, 0.5 * legs[0].length(figure))
    period = max(_STRIDE * np.sqrt(hip_height / -model.opt.gravity[2]), 10 * CONTROL_DT)
    limbs = [(leg.joints, leg.foot, leg.tip(figure)) for leg in legs]
    limbs += [(arm.joints, arm.hand, data.xipos[arm.hand]) for arm in arms]
    middles = [
        model.jnt_bodyid[[joints[len(joints) > 2], anatomy.middle_joint(figure, joints, tip)]]
        for joints, _, tip in limbs
    ]
    ends = [end for _, end, _ in limbs]
    angles = {joint: round(float(data.qpos[model.jnt_qposadr[joint]]), 6) for joint in figure.scalar_joints}
    reasons |= {
        "feet": "The ends of the limbs that reach lowest.",
        "anchor": f"The heaviest part of the {'body that carries the arms' if arms else 'trunk'}.",
        "hands": "The ends of the other limbs, left and right.",
        "limbs": "The upper and middle bodies of each limb, which tracking follows too.",
        "off_ground": "The soles' other geoms span nearly the same area, and fewer contacts train faster.",
        "toes": "These belong to the sole of the foot above them.",
        "standing_height": "Of the root, with the soles on the floor, m.",
        "gait_period": f"Seconds for a stride, as suits hips at {hip_height:.2f} m.",
        "foot_phases": "When in the stride each foot lifts. Neighbours are out of step.",
        "passive": "The model has no actuator for these, or they follow other joints.",
        "arm_swing": "Each arm swings against its leg, rad per m/s.",
    }
    return {
        "standing_height": drives.rounded(max(-floor, 0.1 * hip_height), 3),
        "anchor": figure.name(anatomy.find_anchor(figure, arms)),
        "feet": tuple(figure.name(leg.foot) for leg in legs),
        "toes": tuple(figure.name(toe) for leg in legs for toe in leg.toes),
        "off_ground": tuple(geom for leg in legs for geom in collisions.spare_sole_geoms(figure, leg)),
        "hands": tuple(figure.name(arm.hand) for arm in arms),
        "limbs": tuple(dict.fromkeys(figure.name(body) for body in np.concatenate(middles) if body not in ends)),
        "gait_period": round(CONTROL_DT * round(period / CONTROL_DT), 2),
        "foot_phases": tuple(anatomy.foot_phases(figure, legs)),
        "passive": tuple(model.joint(joint).name for joint in figure.scalar_joints if joint not in driven),
        "standing": {model.joint(j).name: a for j, a in angles.items() if a or model.qpos0[model.jnt_qposadr[j]]},
        "arm_swing": _arm_swing(figure, arms, driven) if len(legs) == 2 else {},
    }


def _arm_swing(figure: Figure, arms: list[Arm], driven: list[int]) -> dict[str, float]:
    """The left foot lifts first, when the left hand is ahead."""
    data = figure.data
    swing = {}
    for arm, forward in zip(arms, (1, -1), strict=False):
        reach = data.xipos[arm.hand] - data.xanchor[arm.joints[0]]
        shoulders = anatomy.pitch_joints(figure, [joint for joint in arm.joints[:3] if joint in driven])
        if shoulders and reach[2] < -0.5 * np.linalg.norm(reach):
            sense = float(np.sign(data.xaxis[shoulders[0], 1]))
            swing[figure.model.joint(shoulders[0]).name] = -_ARM_SWING * forward * sense
    return swing if len(swing) == 2 else {}


def _steadied(robot: Robot, reasons: dict[str, str]) -> Robot:
    """Return `robot` with the armature, or failing that the time steps, at which no joint chatters."""
    for substeps in _SUBSTEPS:
        robot = _changed(robot, substeps=substeps)
        if not chatter(robot)[0]:
            return robot
        servos = dict(robot.cfg.servos)
        for name, dof in zip(robot.joint_names, robot.joint_dofs, strict=True):
            needed = drives.steady_armature(servos[name].kd, training_substeps(robot))
            if robot.model.dof_armature[dof] < needed:
                servos[name] = replace(servos[name], armature=needed)
        if servos != robot.cfg.servos and not chatter(heavier := _changed(robot, servos=servos))[0]:
            reasons["servos"] += " With its own armatures, joints chatter."
            return heavier
        reasons["substeps"] = "Time steps per action. In fewer, joints chatter or the physics diverges."
    return robot


def _changed(robot: Robot, **changes: Any) -> Robot:
    cfg = replace(robot.cfg, **changes)
    packed = robot.pack()
    return robot if cfg == robot.cfg else Robot(cfg, packed["xml"], packed["assets"], packed["notices"])
