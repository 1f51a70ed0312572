"""States that are small enough to work by hand, with no simulator."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from rl_ext import terms
from rl_ext.motion.clip import Clip
from rl_ext.sim.robot import Robot
from rl_ext.sim.robot_cfg import RobotCfg, ServoCfg
from rl_ext.sim.world import World

# A trunk 1 m up, with two straight legs that swing about y. Each foot's centre is 0.1 m above the floor.
XML = """<mujoco><compiler angle="radian"/><worldbody><body name="trunk" pos="0 0 1"><freejoint/>
  <geom size="0.1" mass="10" contype="0" conaffinity="0"/><site name="nose" pos="0.1 0 0"/>
  <body name="left" pos="0 0.2 0"><joint name="left_hip" axis="0 1 0" range="-1 1" armature="0.1"/>
    <geom size="0.1" pos="0 0 -0.9" mass="1"/></body>
  <body name="right" pos="0 -0.2 0"><joint name="right_hip" axis="0 1 0" range="-1 1" armature="0.1"/>
    <geom size="0.1" pos="0 0 -0.9" mass="1"/></body>
</body></worldbody></mujoco>"""
CFG = RobotCfg(
    mjcf="stilts.xml",
    standing_height=1.0,
    anchor="trunk",
    feet=("left", "right"),
    foot_points=((0, 0, -0.9), (0, 0, -0.9)),
    servos={"*": ServoCfg(kp=100, kd=1, torque_limit=50, action_scale=0.5)},
    gait_period=1.0,
    arm_swing={"left_hip": 0.2},
)
BALL = {"ball": terms.FreeObject(shape="sphere", size=(0.1,), mass=0.5)}
UPRIGHT = [1.0, 0, 0, 0]


def quat(axis, degrees):
    return Rotation.from_euler(axis, degrees, degrees=True).as_quat(scalar_first=True).tolist()


def rows(*values):
    """Return one world's `values` as [1, ...]."""
    return torch.tensor([values if len(values) > 1 else values[0]], dtype=torch.float32)


def glide(rotation=UPRIGHT, height=1.0):
    """Return a clip at 50 Hz in which the root moves along x at 1 m/s, and the left hip turns at 0.5 rad/s."""
    seconds = np.arange(60) / 50
    poses = np.zeros((60, 9), np.float32)
    poses[:, 0] = seconds
    poses[:, 2] = height
    poses[:, 3:7] = rotation
    poses[:, 7] = 0.5 * seconds
    return Clip("glide", poses, 50.0, ("left_hip", "right_hip"))


def scene_of(clip=None, objects=(), terrain=None, substeps=1):
    scene = terms.Scene(World(Robot(CFG, XML, {}), dict(objects), terrain), [clip] if clip else [], substeps=substeps)
    if clip:
        terms.MotionReference().build(scene)
    return scene


def state_of(scene, pos=(0, 0, 1), rotation=UPRIGHT, joints=(0, 0), qvel=(0,) * 8, objects=(), count=1, **given):
    qpos = rows(*pos, *rotation, *joints, *objects).repeat(count, 1)
    speeds = torch.zeros(count, scene.model.nv)
    speeds[:, : len(qvel)] = rows(*qvel)
    return terms.State(scene, qpos, speeds, **given)


def value(term, scene, **state):
    """Return the term's value in one world."""
    function = term.build(scene)
    return function(state_of(scene, **state))[0].tolist()
