"""What can go wrong with a robot in the training physics."""

from typing import NamedTuple

import mujoco
import numpy as np

from rl_ext.sim.chains import Chains
from rl_ext.sim.contacts import collides, overlapping_bodies
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.sim.names import listed
from rl_ext.sim.protocol import SimCfg
from rl_ext.sim.robot import CONTROL_DT, Robot

_FINE_SUBSTEPS = 20
_SHAKE_SECONDS = 0.6
_SHAKE = 0.15  # rad of noise on the targets.
_CHATTER_RATIO = 2.0  # Of a joint's top speed to the top speed of any joint in fine steps.
_CHATTER_SPEED = 10.0  # rad/s, under which it does no harm.


class Held(NamedTuple):
    """What came of holding the standing pose."""

    diverged: bool
    top_speeds: np.ndarray  # [nv]
    height: float  # Of the root at the end, as a share of the standing height.
    tilt: float  # Of the root at the end, rad.

    @property
    def stands(self) -> bool:
        return not self.diverged and self.height > 0.8 and self.tilt < 0.3


def training_substeps(robot: Robot) -> int:
    return robot.cfg.substeps or SimCfg().substeps


def standing_qpos(robot: Robot) -> np.ndarray:
    """Return the standing pose with its lowest sole on the floor, [nq]."""
    qpos = robot.qpos_of(robot.standing)
    qpos[2] -= forward_kinematics(robot, qpos[None]).sole_height.min()
    return qpos


def hold(robot: Robot, seconds: float, noise: float | np.ndarray = 0.0, substeps: int | None = None) -> Held:
    """Hold the standing pose in the native back end's physics, with Gaussian `noise` on the targets."""
    substeps = substeps or training_substeps(robot)
    model = robot.physics_model(substeps)
    model.opt.solver = mujoco.mjtSolver.mjSOL_PGS
    model.opt.iterations = SimCfg().iterations
    data = mujoco.MjData(model)
    data.qpos = standing_qpos(robot)
    rng = np.random.default_rng(0)
    top_speeds = np.zeros(model.nv)
    warnings: list[str] = []
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(warnings.append)  # MuJoCo's own would write a log file into the user's folder.
    try:
        for _ in range(round(seconds / CONTROL_DT)):
            data.ctrl = robot.standing[7:] + noise * rng.standard_normal(model.nu)
            mujoco.mj_step(model, data, substeps)
            top_speeds = np.maximum(top_speeds, np.abs(data.qvel))
    finally:
        mujoco.set_mju_user_warning(handler)
    tilt = np.arccos(np.clip(1 - 2 * np.square(data.qpos[4:6]).sum(), -1, 1))
    return Held(bool(warnings), top_speeds, data.qpos[2] / robot.cfg.standing_height, tilt)


def chatter(robot: Robot) -> tuple[list[int], float, float]:
    """Return the joints that move far faster than in fine time steps, and the top speeds in both kinds of step."""
    model = robot.model
    slides = model.jnt_type[model.actuator_trnid[:, 0]] == mujoco.mjtJoint.mjJNT_SLIDE
    noise = _SHAKE * np.where(slides, robot.action_scale, 1)
    coarse = hold(robot, _SHAKE_SECONDS, noise)
    fine = hold(robot, _SHAKE_SECONDS, noise, max(_FINE_SUBSTEPS, 2 * training_substeps(robot))).top_speeds[6:].max()
    speeds = np.full(model.nv - 6, np.inf) if coarse.diverged else coarse.top_speeds[6:]
    joints = np.unique(model.dof_jntid[6:][speeds > max(_CHATTER_RATIO * fine, _CHATTER_SPEED)])
    return joints.tolist(), speeds.max(), fine


def find_problems(robot: Robot) -> list[str]:
    """Return what a user must hear about how `robot` and its config go together."""
    return [*_scenery(robot), *_joints(robot), *_stance(robot), *_stability(robot)]


def _scenery(robot: Robot) -> list[str]:
    spec = robot.parse()
    count = sum(collides(geom) and geom.type != mujoco.mjtGeom.mjGEOM_PLANE for geom in spec.worldbody.geoms)
    shapes = f"The model's world has {count} solid shape{'s' * (count > 1)} besides its floor"
    if robot.cfg.scenery:
        return [f"{shapes}, which training keeps. Tasks still measure heights from the floor."]
    return [f"{shapes}, which training leaves out. To keep them, set scenery = true in the config."] if count else []


def _joints(robot: Robot) -> list[str]:
    model = robot.model
    notices = []
    passive = [name for name in (model.joint(j).name for j in range(1, model.njnt)) if name not in robot.joint_names]
    if passive:
        notices.append(f"These joints are passive, with no servo and no column in clips: {listed(passive, 12)}.")
    coupled = (model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & model.eq_active0.astype(bool)
    pairs = np.c_[model.eq_obj1id, model.eq_obj2id][coupled]
    fighting = [model.joint(pair[0]).name for pair in pairs if np.isin(pair, model.actuator_trnid[:, 0]).all()]
    if fighting:
        notices.append(f"{listed(fighting)} follow other joints, so their servos fight. List them in `passive`.")
    joints = model.actuator_trnid[:, 0]
    clamped = model.jnt_actfrclimited[joints] & (model.jnt_actfrcrange[joints, 1] < 0.99 * robot.torque_limit)
    if clamped.any():
        names = listed(np.compress(clamped, robot.joint_names))
        notices.append(f"The model itself holds {names} to less than their torque_limit, and the lower limit counts.")
    return notices


def _stance(robot: Robot) -> list[str]:
    notices = []
    low, high = robot.joint_limits.T
    outside = (robot.standing[7:] < low - 1e-3) | (robot.standing[7:] > high + 1e-3)
    if outside.any():
        names = listed(np.compress(outside, robot.joint_names))
        notices.append(f"The standing pose is outside the limits of {names}. Set them in [standing].")
    qpos = standing_qpos(robot)
    if abs(qpos[2] / robot.cfg.standing_height - 1) > 0.1:
        given = robot.cfg.standing_height
        notices.append(f"standing_height is {given} m, but with its feet on the floor the root is at {qpos[2]:.3f} m.")
    model = robot.physics_model(1)
    bodies = robot.body_names
    pairs = [f"{bodies[first]} with {bodies[second]}" for first, second in overlapping_bodies(model, qpos) if first]
    if pairs:
        fix = "List them in `exclude`, or set self_collision = false"
        notices.append(f"When standing, these bodies overlap and push each other apart: {listed(pairs)}. {fix}.")
    if model.neq and np.abs(Chains(model).gaps(qpos)[0]).max(initial=0) > 0.01:
        notices.append("The standing pose breaks the model's equality constraints. Mend [standing], or `passive`.")
    return notices


def _stability(robot: Robot) -> list[str]:
    joints, speed, fine_speed = chatter(robot)
    if not joints:
        return []
    model = robot.model
    names = listed(model.joint(joint).name for joint in joints)
    substeps = training_substeps(robot)
    if np.isinf(speed):
        return [f"The physics diverges at {substeps} substeps. Set `armature` in [servos], or raise `substeps`."]
    cause = "too little" if model.dof_armature[model.jnt_dofadr[joints]].any() else "no"
    return [
        f"The joints {names} have {cause} armature, and chatter at this time step: {speed:.0f} rad/s at {substeps} "
        f"substeps, against {fine_speed:.0f} in fine ones. Set `armature` in [servos], or raise `substeps`."
    ]
