"""Where episodes begin."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rl_ext.envs.episodes import move_scene
from rl_ext.envs.scene import Scene
from rl_ext.envs.state import State, uniform
from rl_ext.envs.term import Start
from rl_ext.errors import require
from rl_ext.terms.falls import fallen_poses
from rl_ext.terms.reference import reference_of

_CURRICULUM_DECAY = 0.998  # Per step, of each level's counts.


class ReferenceStart(Start):
    """The clip's pose and velocity at the episode's first frame, lifted where a sole would be under the floor."""

    def build(self, scene: Scene) -> Callable[[State], None]:
        reference = reference_of(scene)

        def start(state: State) -> None:
            frames = state.variables["frame"]
            pose = reference.poses[frames]
            velocity = reference.velocities[frames]
            state.qpos[:, :7] = pose[:, :7]
            state.qpos[:, 2] += reference.lift[frames]
            state.qpos[:, scene.joint_qpos] = pose[:, 7:]
            state.qvel[:, :6] = velocity[:, :6]
            state.qvel[:, scene.joint_dofs] = velocity[:, 6:]

        return start


class Disturb(Start):
    """Uniform noise on the robot's pose and its root's velocity. The joints stay within their limits."""

    scale: float = 1.0
    """1 is up to 5 cm, 0.05 rad in each joint, 0.2 m/s and 0.3 rad/s."""

    def __post_init__(self) -> None:
        require(self.scale >= 0, "scale must not be negative.")

    def build(self, scene: Scene) -> Callable[[State], None]:
        place_spread = self.scale * scene.constant([0.05, 0.05, 0.0])
        quat_spread = self.scale * scene.constant([0.0, 0.02, 0.02, 0.04])
        joint_spread = self.scale * torch.full_like(scene.standing, 0.05)
        velocity_spread = self.scale * scene.constant([0.2, 0.2, 0.1, 0.3, 0.3, 0.3])
        lowest, highest = scene.constant(scene.robot.joint_limits.T)

        def start(state: State) -> None:
            count = len(state.qpos)
            state.root_pos_w.add_(uniform(place_spread, count))
            state.root_quat_w.copy_(torch.nn.functional.normalize(state.root_quat_w + uniform(quat_spread, count)))
            state.qpos[:, scene.joint_qpos] = (state.joint_pos + uniform(joint_spread, count)).clamp(lowest, highest)
            state.qvel[:, :6] += uniform(velocity_spread, count)

        return start


class Fallen(Start):
    """On the floor, on the back, the front or a side, with the limbs anyhow."""

    halfway_share: float = 0.4
    """Of training's episodes, which start at any lesser tilt and more folded, as a robot that is getting up."""

    def __post_init__(self) -> None:
        require(0 <= self.halfway_share <= 1, "halfway_share must be from 0 to 1.")

    def build(self, scene: Scene) -> Callable[[State], None]:
        robot = scene.robot
        poses = scene.constant(robot.qpos_of(fallen_poses(robot, self.halfway_share * scene.training)))

        def start(state: State) -> None:
            pose = poses[torch.randint(len(poses), (len(state.qpos),), device=poses.device)]
            state.qpos[:, 2] += pose[:, 2] - state.root_height
            state.qpos[:, 3:] = pose[:, 3:]

        return start


class MovingStart(Start):
    """The root already moves at a random share of the command "command", so that a walker meets speed early."""

    def build(self, scene: Scene) -> Callable[[State], None]:
        def start(state: State) -> None:
            command = state.commands["command"]
            wanted = torch.nn.functional.pad(command[:, :2], (0, 1))
            state.root_lin_vel_w.add_(state.from_heading(wanted) * torch.rand_like(command[:, :1]))

        return start


class PlaceObject(Start):
    """A free object, uniform in a box: x and y from the root in its heading frame, and z above the ground, m."""

    object: str
    low: tuple[float, float, float]
    high: tuple[float, float, float]

    def __post_init__(self) -> None:
        require(np.all(np.less_equal(self.low, self.high)), f"low {self.low} exceeds high {self.high}.")

    def build(self, scene: Scene) -> Callable[[State], None]:
        index = scene.object(self.object)
        centre = scene.constant(np.add(self.high, self.low) / 2)
        spread = scene.constant(np.subtract(self.high, self.low) / 2)

        def start(state: State) -> None:
            offset = centre + uniform(spread, len(state.qpos))
            place_w = state.root_pos_w + state.from_heading(offset)
            place_w[:, 2] += offset[:, 2] - scene.over_ground(place_w)
            state.object_pos_w[:, index] = place_w

        return start


class TerrainCurriculum(Start):
    """Starts on the terrain's easiest level, and opens each next one while robots rarely fail on the one before.

    Without this term, and outside training, episodes start on every level alike.
    """

    seconds: float = 20.0
    """The mean time between failures on a level that opens the next."""

    def __post_init__(self) -> None:
        require(self.seconds > 0, "seconds must be above 0.")

    def build(self, scene: Scene) -> Callable[[State], None]:
        ground = scene.world.ground
        require(ground, "The task has no terrain. Give it one, or drop this term.")
        assert ground
        if not scene.training:
            return lambda state: None
        spawns = scene.constant(ground.spawns)
        levels, columns, _ = ground.spawns.shape

        def draw_level(state: State) -> Tensor:
            seconds, failures = state.statistics["terrain_counts"].unbind(1)
            mastered = seconds > self.seconds * (failures + 1)
            open_levels = 1 + mastered[:-1].long().cumprod(0).sum()
            return (torch.rand_like(state.qpos[:, 0]) * open_levels).long().clamp(max=levels - 1)

        def count(state: State, counts: Tensor, ended: Tensor, failed: Tensor) -> Tensor:
            seconds_and_failure = torch.nn.functional.pad(failed.float()[:, None], (1, 0), value=scene.dt)
            return (_CURRICULUM_DECAY * counts).index_add_(0, state.variables["terrain_level"], seconds_and_failure)

        def start(state: State) -> None:
            column = torch.randint(columns, (len(state.qpos),), device=spawns.device)
            move_scene(state, spawns[state.variables["terrain_level"], column])

        scene.statistic("terrain_counts", np.zeros((levels, 2)), count)
        scene.variable("terrain_level", draw_level)
        scene.metric("terrain_level", lambda state: state.variables["terrain_level"].float())
        return start
