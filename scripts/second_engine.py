"""Try an exported policy in PyBullet, an engine that it never trained in. Prints one JSON object.

Usage: second_engine.py RUN [--motion CLIP] [--trials 5]. It needs `pip install ".[sim,bullet]"`.

A tracker plays its clip from standing to standing. Any other policy follows four velocity commands of 5 s. The robot
is the run's, written as URDF, and only its soles collide. PyBullet has no rotor inertia, so that is added to each link.
Targets are 10 ms late. A policy that reads its position and velocity gets the true ones.
"""

import argparse
import json
import tempfile
from collections import deque
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np
import onnxruntime
import pybullet
from scipy.spatial.transform import Rotation

from rl_ext.deploy.export import export_onnx
from rl_ext.deploy.rehearsal import only_clip
from rl_ext.errors import UsageError, require
from rl_ext.motion.leads import from_and_to_standing
from rl_ext.motion.reference import Reference
from rl_ext.policy.rollout import on_the_floor
from rl_ext.policy.trials import off_clip, pose_errors
from rl_ext.runs.motions import clips_for
from rl_ext.runs.run_folder import open_run
from rl_ext.sim.kinematics import heading_motion
from rl_ext.sim.robot import CONTROL_DT, Robot

SUBSTEPS = 10
LATENCY_SUBSTEPS = 5  # 10 ms
COMMAND_LOW = (-0.3, -0.3, -0.8)
COMMAND_HIGH = (1.0, 0.3, 0.8)


def add(parent: Element, tag: str, **values: object) -> Element:
    return SubElement(parent, tag, {key: " ".join(map(str, np.ravel(value))) for key, value in values.items()})


def add_inertial(link: Element, mass: float, centre: np.ndarray, inertia: np.ndarray) -> None:
    inertial = add(link, "inertial")
    add(inertial, "origin", xyz=centre)
    add(inertial, "mass", value=mass)
    add(inertial, "inertia", **{f"i{'xyz'[i]}{'xyz'[j]}": inertia[i, j] for i in range(3) for j in range(i, 3)})


def write_urdf(robot: Robot, path: Path) -> None:
    model = robot.model
    is_simple = model.njnt == 1 + len(robot.joint_names) and model.body_jntnum.max() == 1 and not model.jnt_pos.any()
    require(is_simple, "This script writes robots with one driven hinge at the origin of each moving body.")
    urdf = Element("robot", name="robot")
    # PyBullet reports the base at its centre of mass, so a speck at the root's origin is the base.
    add_inertial(add(urdf, "link", name="speck"), 1e-3, np.zeros(3), 1e-6 * np.eye(3))
    for body in map(model.body, range(1, model.nbody)):
        is_root = body.id == 1
        is_hinged = body.jntnum[0] and not is_root
        hinge = model.joint(body.jntadr[0]) if is_hinged else None
        joint = add(urdf, "joint", name=hinge.name if hinge else body.name, type="revolute" if hinge else "fixed")
        add(joint, "parent", link="speck" if is_root else model.body(body.parentid[0]).name)
        add(joint, "child", link=body.name)
        if not is_root:
            add(joint, "origin", xyz=body.pos, rpy=Rotation.from_quat(body.quat, scalar_first=True).as_euler("xyz"))
        axes = Rotation.from_quat(body.iquat, scalar_first=True).as_matrix()
        inertia = axes @ np.diag(body.inertia) @ axes.T
        if hinge:
            add(joint, "axis", xyz=hinge.axis)
            add(joint, "limit", lower=hinge.range[0], upper=hinge.range[1], effort=1000, velocity=100)
            inertia += hinge.armature * (np.eye(3) + np.outer(hinge.axis, hinge.axis)) / 2  # A disc on the axis.
        link = add(urdf, "link", name=body.name)
        add_inertial(link, body.mass[0], body.ipos, inertia)
        for outline in (outline for sole in robot.sole_outlines for outline in sole if outline.body == body.id):
            for centre in outline.centres:
                collision = add(link, "collision")
                add(collision, "origin", xyz=centre)
                add(add(collision, "geometry"), "sphere", radius=max(outline.radius, 1e-3))
    indent(urdf)  # PyBullet breaks long lines anywhere.
    ElementTree(urdf).write(path)


class BulletRobot:
    """One robot under one ONNX controller."""

    def __init__(self, robot: Robot, folder: Path) -> None:
        self.robot = robot
        self.session = onnxruntime.InferenceSession(folder / "policy.onnx")
        self.shapes = {given.name: given.shape for given in self.session.get_inputs()}
        write_urdf(robot, folder / "robot.urdf")
        pybullet.connect(pybullet.DIRECT)
        pybullet.setGravity(0, 0, -9.81)
        pybullet.setTimeStep(CONTROL_DT / SUBSTEPS)
        self.floor = pybullet.createMultiBody(0, pybullet.createCollisionShape(pybullet.GEOM_PLANE))
        self.body = body = pybullet.loadURDF(str(folder / "robot.urdf"), flags=pybullet.URDF_USE_INERTIA_FROM_FILE)
        links = {pybullet.getJointInfo(body, link)[1].decode(): link for link in range(pybullet.getNumJoints(body))}
        self.joints = [links[name] for name in robot.joint_names]
        for link in (-1, *links.values()):
            pybullet.changeDynamics(body, link, linearDamping=0, angularDamping=0, lateralFriction=1)
        # Each joint begins with a motor that holds it still.
        pybullet.setJointMotorControlArray(body, self.joints, pybullet.VELOCITY_CONTROL, forces=[0] * len(self.joints))

    def start(self, pose: np.ndarray, rng: np.random.Generator) -> None:
        self.rng = rng
        pose = pose + np.r_[np.zeros(7), rng.uniform(-0.03, 0.03, len(self.joints))]
        (pose,) = on_the_floor(self.robot, pose[None])
        pybullet.changeDynamics(self.floor, -1, lateralFriction=rng.uniform(0.5, 1))
        pybullet.resetBasePositionAndOrientation(self.body, pose[:3], np.roll(pose[3:7], -1))
        for joint, angle in zip(self.joints, pose[7:], strict=True):
            pybullet.resetJointState(self.body, joint, angle)
        self.memory = np.zeros(self.shapes["memory"][1])
        self.in_transit = deque([pose[7:]] * LATENCY_SUBSTEPS)

    def joint_state(self) -> np.ndarray:
        return np.array([state[:2] for state in pybullet.getJointStates(self.body, self.joints)]).T

    def state(self) -> tuple[np.ndarray, np.ndarray]:
        """Return qpos and qvel, as in MuJoCo."""
        position, xyzw = pybullet.getBasePositionAndOrientation(self.body)
        velocity, spin_w = pybullet.getBaseVelocity(self.body)
        angles, speeds = self.joint_state()
        spin_b = Rotation.from_quat(xyzw).inv().apply(spin_w)
        return np.r_[position, np.roll(xyzw, 1), angles], np.r_[velocity, spin_b, speeds]

    def step(self, **commands: np.ndarray) -> None:
        robot = self.robot
        qpos, qvel = self.state()
        inputs = {"qpos": qpos, "qvel": qvel, "memory": self.memory, **commands}
        if "noise" in self.shapes:
            inputs["noise"] = self.rng.random(self.shapes["noise"][1:])
        feed = {name: inputs[name][None].astype(np.float32) for name in self.shapes}
        (targets,), (self.memory,) = self.session.run(["joint_targets", "next_memory"], feed)
        for _ in range(SUBSTEPS):
            self.in_transit.append(targets)
            angles, speeds = self.joint_state()
            torques = robot.kp * (self.in_transit.popleft() - angles) - robot.kd * speeds
            torques = torques.clip(-robot.torque_limit, robot.torque_limit)
            pybullet.setJointMotorControlArray(self.body, self.joints, pybullet.TORQUE_CONTROL, forces=torques)
            pybullet.stepSimulation()


def track(bullet: BulletRobot, reference: Reference, rng: np.random.Generator) -> dict[str, float] | None:
    """Return one trial's error, or None after a fall."""
    bullet.start(reference.qpos[0], rng)
    poses = []
    for frame, wanted in enumerate(reference.qpos[1:]):
        bullet.step(reference=reference.window(frame))
        poses.append(bullet.state()[0])
        if off_clip(bullet.robot, poses[-1][None], wanted).any():
            return None
    return {"relative_mm": 1000 * pose_errors(bullet.robot, np.array(poses), reference.qpos[1:]).relative.mean()}


def steer(bullet: BulletRobot, rng: np.random.Generator) -> dict[str, float] | None:
    """Return one trial's errors, over the last 3 s of each command, or None after a fall."""
    bullet.start(bullet.robot.standing, rng)
    errors = []
    for command in rng.uniform(COMMAND_LOW, COMMAND_HIGH, (4, 3)):
        states = []
        for _ in range(250):
            bullet.step(command=command)
            states.append(bullet.state())
            if states[-1][0][2] < 0.6 * bullet.robot.cfg.standing_height:
                return None
        errors.append(heading_motion(*map(np.array, zip(*states[100:], strict=True))).mean(0) - command)
    misses = np.abs(errors)
    return {"speed_error": np.linalg.norm(misses[:, :2], axis=1).mean(), "yaw_rate_error": misses[:, 2].mean()}


def score(run: str, motion: list[str], trials: int, seed: int) -> dict[str, float]:
    require(trials >= 1, "--trials must be at least 1.")
    checkpoint = open_run(run)
    clips = clips_for(checkpoint, motion)
    with tempfile.TemporaryDirectory() as folder:
        export_onnx(checkpoint, Path(folder) / "policy.onnx", overwrite=False)
        bullet = BulletRobot(checkpoint.robot, Path(folder))
    require({"reference", "command"} & bullet.shapes.keys(), "This script gives a clip or a velocity command.")
    reference = Reference.of(from_and_to_standing(only_clip(clips), checkpoint.robot)) if clips else None
    rng = np.random.default_rng(seed)
    results = [track(bullet, reference, rng) if reference else steer(bullet, rng) for _ in range(trials)]
    finished = [result for result in results if result]
    means = {key: float(np.mean([result[key] for result in finished])) for key in (finished[0] if finished else ())}
    return {"trials": trials, "success": len(finished) / trials, **means}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--motion", nargs=1, default=[])
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    try:
        print(json.dumps(score(**vars(parser.parse_args()))))
    except UsageError as error:
        raise SystemExit(str(error)) from None
