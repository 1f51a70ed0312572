"""Which joints the maker drives, how hard, and the servos to give them."""

import mujoco
import numpy as np

from rl_ext.sim.chains import Chains
from rl_ext.sim.guessing.anatomy import Leg, pitch_joints
from rl_ext.sim.guessing.figure import Figure
from rl_ext.sim.robot import CONTROL_DT
from rl_ext.sim.robot_cfg import ServoCfg

# Torques are in units of the robot's weight times its leg's length, and times in units of sqrt(length / g).
_LEG_STIFFNESS = 0.55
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
    """Return `joints` without those that the model's constraints move along with the others."""
    model = figure.model
    if not model.neq:
        return sorted(joints)
    followers = model.eq_obj1id[model.eq_type == mujoco.mjtEq.mjEQ_JOINT]
    _, strengths, directions = np.linalg.svd(Chains(model).gaps(figure.data.qpos)[1])
    # A planar linkage that is closed by a ball has one row too many, which is zero but for the model's rounding.
    motions = directions[(strengths > 1e-3 * strengths.max(initial=0)).sum() :].T  # [nv, freedoms]
    chosen: list[int] = []
    for joint in sorted(joints, key=lambda joint: (joint in followers, joint)):
        if np.linalg.matrix_rank(motions[model.jnt_dofadr[[*chosen, joint]]], tol=1e-4) > len(chosen):
            chosen.append(joint)
    return sorted(chosen)


def guess_servos(figure: Figure, legs: list[Leg], torques: dict[int, float], firmness: float) -> dict[int, ServoCfg]:
    """Return a servo for each joint in `torques`. `firmness` multiplies the stiffness of those that bear weight."""
    model, data = figure.model, figure.data
    gravity = -model.opt.gravity[2]
    length = np.mean([leg.length(figure) for leg in legs])
    unit = model.body_subtreemass[1] * gravity * length
    beat = np.sqrt(length / gravity)
    hips = [body for leg in legs for body in figure.subtree(model.jnt_bodyid[leg.joints[0]])]
    bearing = figure.joints({*hips, *(body for leg in legs for body in figure.path(leg.foot))})
    striding = pitch_joints(figure, figure.joints(hips))
    servos = {}
    for joint, torque in torques.items():
        # A slide is treated as a hinge at the end of a lever.
        lever = 1.0 if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_HINGE else length / 3
        dof = model.jnt_dofadr[joint]
        below = figure.subtree(model.jnt_bodyid[joint])
        load = gravity * model.body_mass[below] @ np.linalg.norm(data.xipos[below] - data.xanchor[joint], axis=1)
        kp = _LEG_STIFFNESS * unit * firmness
        scale = 0.3 if joint in striding else 0.2
        if joint not in bearing:
            kp = np.clip(load / _SAG, 0.03 * unit, kp)
            scale = 0.2 if load > 0.005 * unit else 0.1
        rate = _LEAST_FREQUENCY / beat
        armature = model.dof_armature[dof]
        kp = max(kp / lever**2, armature * rate**2, model.dof_damping[dof] * rate, 2 * model.jnt_stiffness[joint])
        kd = max(kp * _DAMPING_TIME * beat, np.sqrt(kp * armature))
        kd = max(kd - model.dof_damping[dof], 0.2 * kd)
        limit = torque if np.isfinite(torque) else kp * lever / (firmness if joint in bearing else 1)
        scale = min(scale * lever, 0.25 * np.ptp(figure.limits[joint]), limit / kp)
        servos[joint] = ServoCfg(
            kp=rounded(kp),
            kd=rounded(kd),
            torque_limit=rounded(limit, 4),
            action_scale=rounded(scale),
            armature=None if armature else steady_armature(kd, 2),
        )
    return servos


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
