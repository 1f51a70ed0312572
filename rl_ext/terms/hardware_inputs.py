"""What a policy on a real robot is given, and the observations that robots' runtimes build."""

from collections.abc import Callable
from dataclasses import replace

import mujoco
import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from rl_ext.envs.scene import Scene
from rl_ext.envs.state import Sensed
from rl_ext.envs.stride import DEAD_ZONE
from rl_ext.envs.term import Observation
from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.motion.leads import from_and_to_standing
from rl_ext.motion.reference import REFERENCE_OFFSETS
from rl_ext.terms.commands import MotionReference
from rl_ext.terms.observations import GaitClock


class ReferenceFromStanding(MotionReference):
    """As `MotionReference`. Each clip is also learned with a lead-in from standing and a lead-out to it."""

    leads_every: int = 1
    """Only every so many clips get the leads. A large library needs few."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.leads_every >= 1, "leads_every must be at least 1.")

    def clips(self, scene: Scene) -> list[Clip]:
        clips = super().clips(scene)
        led = [from_and_to_standing(clip, scene.robot) for clip in clips[:: self.leads_every] if scene.training]
        return clips + [replace(clip, name=f"{clip.name}_with_leads") for clip in led]


class Walking(Observation):
    """[1]: 0 while the command "command" is to stand, and else 1."""

    group: str = "clock"
    dead_zone: float = DEAD_ZONE
    """A command of no greater norm is to stand. A stick at rest rarely reads exactly 0."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.dead_zone >= 0, "dead_zone must not be negative.")

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        return lambda sensed: (sensed.commands["command"].norm(dim=1, keepdim=True) > self.dead_zone).float()


class WalkingClock(Walking):
    """[2]: `GaitClock`, but 0 while the command is to stand, so that no rhythm stirs the robot."""

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        walking = super().build(scene)
        clock = GaitClock().build(scene)
        return lambda sensed: clock(sensed) * walking(sensed)


class JointOffsets(Observation):
    """[J], rad: the joints less the standing pose."""

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        return lambda sensed: sensed.joint_pos - scene.standing


class ReferenceJoints(Observation):
    """[2 x J]: the clip's joint angles, then their mean speeds up to the window's next frame."""

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        seconds = REFERENCE_OFFSETS[1] * scene.dt

        def joints(sensed: Sensed) -> Tensor:
            angles = sensed.commands["reference"][:, :2, 7:]
            return torch.cat([angles[:, 0], (angles[:, 1] - angles[:, 0]) / seconds], 1)

        return joints


class ReferenceAnchorTurn(Observation):
    """[3 x 2]: the first two columns of the rotation from the robot's anchor to the clip's, row by row."""

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        on_root = anchor_on_root(scene)

        def turn(sensed: Sensed) -> Tensor:
            pose = sensed.commands["reference"][:, 0]
            own = sensed.root_axes_w.transpose(1, 2) @ on_root(sensed.joint_pos)
            wanted = scene.axes(pose[:, 3:7]).transpose(1, 2) @ on_root(pose[:, 7:])
            return (own.transpose(1, 2) @ wanted)[:, :, :2].flatten(1)

        return turn


def anchor_on_root(scene: Scene) -> Callable[[Tensor], Tensor]:
    """Return (joint positions [N, J]) -> the anchor's rotation in the root's frame, [N, 3, 3]."""
    robot = scene.robot
    model = scene.model
    bodies = [robot.anchor]
    while bodies[0] > 1:
        bodies.insert(0, model.body_parentid[bodies[0]])
    hinges = []  # Each one's index, and the parts of its rotation that are fixed, go with the sine and with the cosine.
    before = np.eye(3)
    for body in bodies[1:]:
        before = before @ Rotation.from_quat(model.body_quat[body], scalar_first=True).as_matrix()
        for joint in map(model.joint, np.flatnonzero(model.jnt_bodyid == body)):
            is_read = joint.name in robot.joint_names and joint.type[0] == mujoco.mjtJoint.mjJNT_HINGE
            require(is_read, f"{joint.name} lies between the root and the anchor, and is no hinge with a servo.")
            along = np.outer(joint.axis, joint.axis)
            parts = np.array([along, np.cross(np.eye(3), joint.axis), np.eye(3) - along])
            hinges.append((robot.joint_names.index(joint.name), scene.constant(before @ parts)))
            before = np.eye(3)
    last = scene.constant(before)

    def rotation(joint_pos: Tensor) -> Tensor:
        product = last.expand(joint_pos.shape[0], 3, 3)
        for index, (fixed, with_sine, with_cosine) in reversed(hinges):
            angle = joint_pos[:, index, None, None]
            product = (fixed + angle.sin() * with_sine + angle.cos() * with_cosine) @ product
        return product

    return rotation
