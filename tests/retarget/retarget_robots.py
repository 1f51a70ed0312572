"""Small humanoids that differ from the G1 as real ones do, and MuJoCo's own view of a clip."""

from typing import NamedTuple

import mujoco
import numpy as np

from rl_ext.sim.robot import Robot
from rl_ext.sim.robot_cfg import RobotCfg, ServoCfg


def humanoid(size=1.0, ankle_roll=True, arms=True):
    """The root is the chest, and the waist lies between it and the legs. Arms are out at zero, and have no wrists."""

    def numbers(*values):
        return " ".join(f"{size * value:.5f}" for value in values)

    def body(name, pos, axis, limits, inside="", bone=None, radius=0.04):
        shape = f'<geom type="capsule" fromto="{numbers(0, 0, 0, *bone)}" size="{size * radius}"/>' if bone else ""
        mass = "" if bone else '<inertial pos="0 0 0" mass=".2" diaginertia=".001 .001 .001"/>'
        joint = f'<joint name="{name}" axis="{axis}" range="{limits}"/>'
        return f'<body name="{name}" pos="{numbers(*pos)}">{joint}{mass}{shape}{inside}</body>'

    def leg(side, y):
        sole = f'<geom type="box" pos="{numbers(0.03, 0, -0.035)}" size="{numbers(0.1, 0.04, 0.015)}"/>'
        foot = body(f"{side}_foot", (0, 0, -0.3), "0 1 0", "-0.9 0.6", sole)
        if ankle_roll:
            roll = body(f"{side}_foot", (0, 0, 0), "1 0 0", "-0.4 0.4", sole)
            foot = body(f"{side}_ankle", (0, 0, -0.3), "0 1 0", "-0.9 0.6", roll)
        shin = body(f"{side}_shin", (0, 0, -0.3), "0 1 0", "0 2.4", foot, (0, 0, -0.22))
        thigh = body(f"{side}_thigh", (0, 0, 0), "0 0 1", "-1 1", shin, (0, 0, -0.25))
        roll = body(f"{side}_hip_roll", (0, 0, 0), "1 0 0", "-0.8 0.8", thigh)
        return body(f"{side}_hip", (0, y * 0.1, -0.1), "0 1 0", "-2 1", roll)

    def arm(side, y):
        forearm = body(f"{side}_forearm", (0, y * 0.2, 0), f"0 0 {-y}", "0 2.4", "", (0, y * 0.26, 0), 0.03)
        upper = body(f"{side}_arm", (0, 0, 0), "0 1 0", "-2.3 2.3", forearm, (0, y * 0.16, 0), 0.03)
        roll = body(f"{side}_shoulder_roll", (0, 0, 0), f"{y} 0 0", "-1.7 1.5", upper)
        return body(f"{side}_shoulder", (0, y * 0.16, 0.2), "0 1 0", "-3.2 1.2", roll)

    waist = body("waist", (0, 0, -0.1), "0 0 1", "-1.5 1.5", leg("left", 1) + leg("right", -1))
    chest = f'<geom type="capsule" fromto="{numbers(0, 0, 0, 0, 0, 0.18)}" size="{size * 0.09}"/>'
    inside = chest + (arm("left", 1) + arm("right", -1)) * arms + waist
    root = f'<body name="chest"><freejoint/>{inside}</body>'
    xml = f'<mujoco><compiler angle="radian"/><worldbody>{root}</worldbody></mujoco>'
    standing = {"*_hip": -0.3, "*_shin": 0.6, "*_ankle" if ankle_roll else "*_foot": -0.3}
    cfg = RobotCfg(
        mjcf="humanoid.xml",
        standing_height=size * (0.25 + 0.6 * np.cos(0.3)),
        anchor="chest",
        feet=("right_foot", "left_foot"),
        hands=("left_forearm", "right_forearm") * arms,
        servos={"*": ServoCfg(kp=100 * size**4, kd=5 * size**4, torque_limit=150)},
        standing=standing | ({"*_shoulder_roll": -1.3, "*_forearm": 0.4} if arms else {}),
    )
    return Robot(cfg, xml, {})


class Replay(NamedTuple):
    places: dict  # [T, 3] by body name
    frames: dict  # [T, 3, 3]
    floor_gaps: dict  # [T], from the floor to the body's solid shapes
    overlap: float  # The deepest, m.

    def landmarks(self, names):
        sides = [np.stack([self.places[name.format(side)] for name in names], 1) for side in ("left", "right")]
        return np.stack(sides, 1)


def replay(robot, poses):
    model = robot.model
    data = mujoco.MjData(model)
    floor = model.geom("floor").id
    solid = [g for g in range(model.ngeom) if g != floor and (model.geom_contype[g] | model.geom_conaffinity[g]) & 1]
    places = np.empty((len(poses), model.nbody, 3))
    frames = np.empty((len(poses), model.nbody, 3, 3))
    gaps = np.full((len(poses), model.nbody), np.inf)
    overlap = 0.0
    for frame, qpos in enumerate(robot.qpos_of(poses)):
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        places[frame] = data.xpos
        frames[frame] = data.xmat.reshape(-1, 3, 3)
        distances = [mujoco.mj_geomDistance(model, data, floor, geom, 9, None) for geom in solid]
        np.minimum.at(gaps[frame], model.geom_bodyid[solid], distances)
        overlap = max(overlap, -data.contact.dist[(data.contact.geom != floor).all(1)].min(initial=0))
    by_name = (dict(zip(robot.body_names, values.swapaxes(0, 1), strict=True)) for values in (places, frames, gaps))
    return Replay(*by_name, overlap)
