"""What a tracker sees of the command "reference": first its error, then the motion to come. Vectors are in the root's
frame."""

from collections.abc import Callable

import torch
from torch import Tensor

from rl_ext.envs.actions import replay_function
from rl_ext.envs.frames import heading_of, turned
from rl_ext.envs.linkage import Linkage, sole_corners
from rl_ext.envs.scene import Scene
from rl_ext.envs.state import Sensed, State
from rl_ext.envs.term import PRIVILEGED, Observation
from rl_ext.motion.reference import REFERENCE_OFFSETS
from rl_ext.terms.reference import reference_of

_MAX_SEEN_DRIFT = 0.5  # m
_SOLE_REACH = 0.15  # Of the standing height.


class _Goal(Observation):
    group: str = "goal"


class ReferenceDrift(_Goal):
    """[3], m: from the root to the clip's, up to 0.5 along each of the world's axes. It needs odometry."""

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        def drift(sensed: Sensed) -> Tensor:
            drift_w = sensed.commands["reference"][:, :1, :3] - sensed.root_pos_w[:, None]
            return sensed.to_root(drift_w.clamp(-_MAX_SEEN_DRIFT, _MAX_SEEN_DRIFT)).flatten(1)

        return drift


class ReferenceSlip(_Goal):
    """[3], m/s: the clip's velocity less the root's. It needs odometry."""

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        seconds = REFERENCE_OFFSETS[1] * scene.dt

        def slip(sensed: Sensed) -> Tensor:
            return sensed.cached(_root_moves_b)[:, 0] / seconds - sensed.root_lin_vel_b

        return slip


class ReferenceRootMoves(_Goal):
    """[4 x 3], m: how the clip's root moves from each frame of the window to the next."""

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        return lambda sensed: sensed.cached(_root_moves_b).flatten(1)


class ReferenceTurns(_Goal):
    """[5 x 2 x 3]: how the root's x and z axes change, from the robot to the clip and on through the window."""

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        def turns(sensed: Sensed) -> Tensor:
            quats = torch.cat([sensed.root_quat_w[:, None], sensed.commands["reference"][:, :, 3:7]], 1)
            axes_w = scene.axes(quats)[:, :, ::2]
            return sensed.to_root((axes_w[:, 1:] - axes_w[:, :-1]).flatten(1, 2)).flatten(1)

        return turns


class ReferenceJointMoves(_Goal):
    """[4 x J], rad: how the joints change, from the robot to the clip and on through the window's first frames."""

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        def moves(sensed: Sensed) -> Tensor:
            joints = torch.cat([sensed.joint_pos[:, None], sensed.commands["reference"][:, :4, 7:]], 1)
            return (joints[:, 1:] - joints[:, :-1]).flatten(1)

        return moves


class ReferenceHeight(_Goal):
    """[1], m: of the clip's root."""

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        return lambda sensed: sensed.commands["reference"][:, 0, 2:3]


class ReferenceSoles(_Goal):
    """[5 x feet x 2]: how high the clip's heels and toes are through the window, from 0 on the floor towards 1."""

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        bodies, centres, radii = sole_corners(scene)
        linkage = Linkage(scene, bodies)
        ends = linkage.points(bodies[::2], (centres[::2] + centres[1::2]) / 2)
        radius = scene.constant(radii[::2, None])
        reach = _SOLE_REACH * scene.robot.cfg.standing_height

        def heights(sensed: Sensed) -> Tensor:
            window = sensed.commands["reference"]
            poses = window.flatten(0, 1)
            over_root = ends(linkage(poses[:, 7:], poses[:, 3:7]))[:, 2] - radius
            return ((over_root.T + poses[:, 2:3]) / reach).tanh().reshape(window.shape[0], -1)

        return heights


class ReplayActions(Observation):
    """[J]: the actions on top of the standing pose that give a tracker's base targets. It labels a student."""

    group: str = "replay"

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        replay = replay_function(scene)
        scale = scene.constant(scene.robot.action_scale)
        return lambda sensed: (replay(sensed) - scene.standing) / scale


class EndErrors(Observation):
    """[ends x 3], m: of the anchor, the feet and the hands, in the anchor's heading frame, for the critic."""

    group: str = PRIVILEGED

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        reference = reference_of(scene)
        robot = scene.robot

        def errors(state: State) -> Tensor:
            errors_w = state.cached(reference.body_errors_w)[:, : len(robot.end_bodies)]
            anchor_quat = state.body_quat_w[:, robot.anchor]
            cos, sin = heading_of(anchor_quat[:, 0], anchor_quat[:, 3])
            return turned(errors_w, cos, -sin).flatten(1) * (state.steps > 0)[:, None]

        return errors


def _root_moves_b(sensed: Sensed) -> Tensor:
    places = sensed.commands["reference"][:, :, :3]
    return sensed.to_root(places[:, 1:] - places[:, :-1])
