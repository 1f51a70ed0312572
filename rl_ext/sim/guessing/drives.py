"""Which joints the maker drives, how hard, and the servos to give them."""

import mujoco
import numpy as np

from rl_ext.sim.chains import Chains
from rl_ext.sim.guessing.anatomy import Leg, pitch_joints
from rl_ext.sim.guessing.figure import Figure
from rl_ext.sim.robot import CONTROL_DT
from rl_ext.sim.robot_cfg import ServoCfg

# Torques are in units of the robot's weight times its leg's length, and times in units of sqrt(length / g).
_MANY_LEGS_STIFFNESS = 0.7
_BIPED_STIFFNESS = 0.45
_ANKLE_STIFFNESS = 0.15  # Too soft to stand on, as the G1's are. A biped that can stand still is slow to try a step.
_LEG_TORQUE = 0.55
_DAMPING_TIME = 0.15
_LEAST_FREQUENCY = 4.0  # Of a joint's own rotor and damper under its servo.
_SAG = 0.2  # rad, of a limb that is held out level.
_ON_JOINTS = [int(getattr(mujoco.mjtTrn, f"mjTRN_{kind}")) for kind in ("JOINT", "JOINTINPARENT", "TENDON")]


def makers_torques(figure: Figure) -> dict[int, float]:
    """Return the most torque on each joint that the model's actuators move, or inf where it states none."""
    model, data = figure.model, figure.data
    mujoco.mj_fwdPosition(model, data)
    moments = np.zeros((len(data.moment_rownnz), model.nv))
    mujoco.mju_sparse2dense(moments, data.actuator_moment, data.moment_rownnz, data.moment_rowadr, data.moment_colind)
    torques: dict[int, float] = {}
    for actuator in range(len(model.actuator_trntype)):
        if model.actuator_trntype[actuator] in _ON_JOINTS:
            arms = np.abs(moments[actuator])
            for joint in figure.scalar_joints:
                if (arm := arms[model.jnt_dofadr[joint]]) > 1e-6:
                    torques[joint] = torques.get(joint, 0) + arm * _most_force(model, actuator)
    torques = torques or dict.fromkeys(figure.scalar_joints, np.inf)
    clamps = np.where(model.jnt_actfrclimited, np.abs(model.jnt_actfrcrange).max(1), np.inf)
    return {joint: float(min(torque, clamps[joint])) for joint, torque in torques.items()}


def independent_joints(figure: Figure, joints: list[int]) -> list[int]:
    """Return `joints` without those that constraints move along with the others, and that have no own actuator."""
    model = figure.model
    if not model.neq:
        return sorted(joints)
    followers = model.eq_obj1id[model.eq_type == mujoco.mjtEq.mjEQ_JOINT]
    jacobian = Chains(model).gaps(figure.data.qpos)[1]
    jacobian[:, :6] = 0  # Moving the root closes no chain.
    _, strengths, directions = np.linalg.svd(jacobian)
    # A planar linkage that is closed by a ball has one row too many, which is zero but for the model's rounding.
    motions = directions[(strengths > 1e-3 * strengths.max(initial=0)).sum() :].T  # [nv, freedoms]
    direct = model.actuator_trnid[model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT, 0]
    chosen = [joint for joint in joints if joint in direct]
    for joint in sorted(set(joints) - set(chosen), key=lambda joint: (joint in followers, joint)):
        if np.linalg.matrix_rank(motions[model.jnt_dofadr[[*chosen, joint]]], tol=1e-4) > len(chosen):
            chosen.append(joint)
    return sorted(chosen)


def guess_servos(figure: Figure, legs: list[Leg], torques: dict[int, float], firmness: float) -> dict[int, ServoCfg]:
    """Return a servo for each joint in `torques`. `firmness` multiplies the stiffness of those that bear weight."""
    model = figure.model
    gravity = -model.opt.gravity[2]
    length = float(np.mean([leg.length(figure) for leg in legs]))
    beat = np.sqrt(length / gravity)
    rate = _LEAST_FREQUENCY / beat
    servos = {}
    for joint, torque in torques.items():
        stiffness, strength, scale = _duty(figure, legs, joint, length, firmness)
        # A slide is treated as a hinge at the end of a lever.
        lever = 1.0 if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_HINGE else length / 3
        armature = model.dof_armature[model.jnt_dofadr[joint]]
        damping = model.dof_damping[model.jnt_dofadr[joint]]
        least = max(armature * rate**2, damping * rate, 2 * model.jnt_stiffness[joint])
        kp = max(stiffness / lever**2, least)
        kd = max(kp * _DAMPING_TIME * beat, np.sqrt(kp * armature))
        kd = max(kd - damping, 0.2 * kd)
        limit = torque if np.isfinite(torque) else max(strength / lever, least * lever)
        servos[joint] = ServoCfg(
            kp=rounded(kp),
            kd=rounded(kd),
            torque_limit=rounded(limit, 4),
            action_scale=rounded(min(scale * lever, 0.35 * np.ptp(figure.limits[joint]), limit / kp)),
            armature=None if armature else steady_armature(kd, 2),
        )
    return servos


def _duty(figure: Figure, legs: list[Leg], joint: int, length: float, firmness: float) -> tuple[float, float, float]:
    """Return the stiffness, the torque and the action scale that suit a hinge in the place of `joint`."""
    model, data = figure.model, figure.data
    gravity = -model.opt.gravity[2]
    unit = model.body_subtreemass[1] * gravity * length
    body = model.jnt_bodyid[joint]
    leg = next((leg for leg in legs if model.jnt_bodyid[leg.joints[0]] in figure.path(body)), None)
    if leg is None and not any(body in figure.path(leg.foot) for leg in legs):
        below = figure.subtree(body)
        load = gravity * model.body_mass[below] @ np.linalg.norm(data.xipos[below] - data.xanchor[joint], axis=1)
        stiffness = np.clip(load / _SAG, 0.03 * unit, _LEG_TORQUE * unit * firmness)
        return stiffness, min(stiffness, _LEG_TORQUE * unit), 0.2 if load > 0.005 * unit else 0.1
    strides = leg is not None and bool(pitch_joints(figure, [joint]))
    if len(legs) > 2:
        return _MANY_LEGS_STIFFNESS * unit * firmness, _LEG_TORQUE * unit, 0.3 if strides else 0.2
    is_ankle = leg is not None and np.linalg.norm(data.xanchor[joint] - leg.tip(figure)) < 0.25 * length
    stiffness = _ANKLE_STIFFNESS if is_ankle and firmness == 1 else _BIPED_STIFFNESS * firmness
    return stiffness * unit, _LEG_TORQUE * unit, 0.4 if strides else 0.25


def steady_armature(kd: float, substeps: int) -> float:
    """Return the least inertia for which a servo at its torque limit does not overshoot more at each time step."""
    return rounded(kd * CONTROL_DT / substeps / 2)


def rounded(value: float, digits: int = 2) -> float:
    return float(f"{value:.{digits}g}")


def _most_force(model: mujoco.MjModel, actuator: int) -> float:
    force = np.abs(model.actuator_forcerange[actuator]).max() if model.actuator_forcelimited[actuator] else np.inf
    is_motor = (
        model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_NONE or not model.actuator_biasprm[actuator].any()
    )
    if (
        is_motor
        and model.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_FIXED
        and model.actuator_ctrllimited[actuator]
    ):
        force = min(force, np.abs(model.actuator_gainprm[actuator, 0] * model.actuator_ctrlrange[actuator]).max())
    return float(force) or np.inf
