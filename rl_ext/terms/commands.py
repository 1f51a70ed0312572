"""What the controller gets from outside."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d
from scipy.spatial.transform import Rotation
from torch import Tensor

from rl_ext.envs.scene import Scene
from rl_ext.envs.state import State, uniform
from rl_ext.envs.term import Command
from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.motion.edits import at_speed, mirrored
from rl_ext.motion.library import Library
from rl_ext.motion.reference import REFERENCE_OFFSETS
from rl_ext.sim.kinematics import forward_kinematics, heading, heading_motion
from rl_ext.terms.reference import ReferenceTables, reference_of
from rl_ext.terms.start_sampler import StartSampler
from rl_ext.terms.styles import restyled

_STRIDE_FRAMES = 40  # A mean over less would show the sway of each step, which a user's command does not.
_LOOK_AHEAD = 10  # Frames by which a command comes before the motion that obeys it.
_MOST_SCAN_POINTS = 4096


class VelocityCommand(Command):
    """[N, 3]: vx, vy (m/s, heading frame) and yaw rate (rad/s), drawn anew now and then."""

    low: tuple[float, float, float] = (-0.4, -0.4, -1.0)
    high: tuple[float, float, float] = (1.1, 0.4, 1.0)
    seconds: float = 3.0
    """Mean time for which a command holds."""
    standing_share: float = 0.0
    """Share of the commands that are exactly zero."""

    def __post_init__(self) -> None:
        require(np.all(np.less_equal(self.low, self.high)), f"low {self.low} exceeds high {self.high}.")
        require(self.seconds > 0, "seconds must be above 0.")
        require(0 <= self.standing_share <= 1, "standing_share must be from 0 to 1.")

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        centre = scene.constant(np.add(self.high, self.low) / 2)
        spread = scene.constant(np.subtract(self.high, self.low) / 2)
        name = f"velocity_command_{len(scene.variables)}"  # A task may hold several.

        def draw(state: State) -> Tensor:
            commands = centre + uniform(spread, len(state.qpos))
            return commands * (torch.rand_like(commands[:, :1]) >= self.standing_share)

        def redraw(state: State, command: Tensor) -> Tensor:
            changes = torch.rand_like(command[:, :1]) < scene.dt / self.seconds
            return torch.where(changes, draw(state), command)

        scene.variable(name, draw, redraw)
        return lambda state: state.variables[name]


class MotionReference(Command):
    """[N, 5, 7 + J]: the clip's pose now and up to half a second on. An episode times out where its clip ends.

    It keeps the variable "frame", which counts through all the clips.
    """

    failure_share: float = 0.5
    """Share of starts drawn where episodes fail. The rest are uniform in time."""
    mirror: bool = False
    """Also learn each clip's left-right mirror image."""
    speeds: tuple[float, ...] = ()
    """Also learn each clip at these multiples of its speed."""
    restyle: float = 0.0
    """From 0 to 1: how far each of those copies differs in its arms, waist, knees and height, as other tools' do."""
    set_aside: bool = False
    """Stop starting at the half-seconds that the policy all but always fails, from a quarter of the run on."""

    def __post_init__(self) -> None:
        require(0 <= self.failure_share <= 1, "failure_share must be from 0 to 1.")
        require(all(0.25 <= speed <= 4 for speed in self.speeds), "speeds must be from 0.25 to 4.")
        require(0 <= self.restyle <= 1, "restyle must be from 0 to 1.")

    def clips(self, scene: Scene) -> list[Clip]:
        """Return the scene's clips, and after them the copies that training adds."""
        originals = list(scene.motions)
        if not scene.training:
            return originals
        copies = [mirrored(clip, scene.robot) for clip in originals] if self.mirror else []
        copies += [at_speed(clip, speed) for speed in self.speeds for clip in originals + copies]
        return originals + (restyled(copies, scene.robot, self.restyle) if self.restyle else copies)

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        require(scene.motions, "It needs clips. Give --motion.")
        require(scene.world.terrain is None, "Clips are performed on a flat floor. Drop the terrain.")
        tables = scene.shared["reference"] = ReferenceTables(scene, self.clips(scene))
        sampler = scene.shared["start_sampler"] = StartSampler(scene, tables.library, self.failure_share)
        last = int(tables.library.last[-1])
        offsets = scene.constant(REFERENCE_OFFSETS)

        scene.statistic(
            "failure_counts",
            sampler.no_counts,
            lambda state, counts, ended, failed: sampler.counted(counts, state.variables["frame"], failed),
        )
        if self.set_aside:
            scene.statistic(
                "attempts",
                sampler.no_counts,
                lambda state, counts, ended, failed: sampler.attempted(counts, state, failed),
            )

        def start(state: State) -> Tensor:
            attempts = state.statistics["attempts"] if self.set_aside else None
            return sampler.draw(state.statistics["failure_counts"], len(state.qpos), attempts)

        scene.variable("frame", start, step=lambda state, frames: (frames + 1).clamp_(max=last))
        scene.time_outs.append(lambda state: tables.is_last.index_select(0, state.variables["frame"]))
        scene.metric("relative_error_mm", lambda state: 1000 * state.cached(tables.body_errors_w).norm(dim=2).mean(1))
        return lambda state: torch.embedding(tables.poses, state.variables["frame"][:, None] + offsets)


class ClipVelocity(Command):
    """[N, 3]: the velocity command that the clip is about to obey."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        library = reference_of(scene).library
        return _at_frame(scene, _stride_means(library, heading_motion(library.qpos, library.qvel), _LOOK_AHEAD))


class ClipIntent(Command):
    """[N, 12]: where the clip is going, as means over a stride, so that none of them tells the phase of a step.

    Its velocity command [3], the root's height [1], the anchor's lean [2], and two hands about the root [2 x 3], which
    are zero if the robot lacks them. Vectors are in the root's heading frame.
    """

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        robot, library = scene.robot, reference_of(scene).library
        hands = robot.body_ids(robot.cfg.hands)[:2]
        bodies = forward_kinematics(robot, library.qpos, [robot.anchor, *hands])
        to_heading = heading(Rotation.from_quat(library.qpos[:, 3:7], scalar_first=True)).inv()
        lean = to_heading.apply(Rotation.from_quat(bodies.quat[:, 0], scalar_first=True).apply([0, 0, 1]))
        reaches = [to_heading.apply(hand - library.qpos[:, :3]) for hand in bodies.pos.swapaxes(0, 1)[1:]]
        posture = np.hstack([library.qpos[:, 2:3], lean[:, :2], *reaches, np.zeros((len(lean), 3 * (2 - len(hands))))])
        velocity = _stride_means(library, heading_motion(library.qpos, library.qvel), _LOOK_AHEAD)
        return _at_frame(scene, np.hstack([velocity, _stride_means(library, posture, _STRIDE_FRAMES // 2 - 1)]))


class ObjectPosition(Command):
    """[N, 3], m: a free object's place from the root, in the root's heading frame."""

    object: str

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        index = scene.object(self.object)
        return lambda state: state.to_heading(state.object_pos_w[:, index] - state.root_pos_w)


class HeightScan(Command):
    """[N, rows x columns], m: how far the ground is below the root, on a grid about it in its heading frame."""

    size: tuple[float, float] = (1.2, 0.8)
    """Of the grid, forwards and sideways, m."""
    points: tuple[int, int] = (7, 5)
    """Rows from back to front, and columns from right to left."""

    def __post_init__(self) -> None:
        require(min(self.size) >= 0, "size must not be negative.")
        fits = min(self.points) >= 2 and self.points[0] * self.points[1] <= _MOST_SCAN_POINTS
        require(fits, f"points must be at least 2 each way, and at most {_MOST_SCAN_POINTS} in all.")

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        xs, ys = (np.linspace(-size / 2, size / 2, count) for size, count in zip(self.size, self.points, strict=True))
        grid = scene.constant([[x, y, 0.0] for x in xs for y in ys])

        def scan(state: State) -> Tensor:
            offsets_w = state.from_heading(grid.expand(len(state.qpos), -1, -1))
            return scene.over_ground(state.root_pos_w[:, None] + offsets_w)

        return scan


def _stride_means(library: Library, values: np.ndarray, look_ahead: int) -> np.ndarray:
    """Return the means of `values` [F, K] within each clip, over a stride that is centred `look_ahead` frames on."""
    means = np.zeros(values.shape)
    for frames in map(slice, library.first, library.last + 1):
        means[frames] = uniform_filter1d(values[frames], _STRIDE_FRAMES, axis=0, mode="reflect", origin=-look_ahead)
    return means


def _at_frame(scene: Scene, values: np.ndarray) -> Callable[[State], Tensor]:
    table = scene.constant(values)
    return lambda state: torch.embedding(table, state.variables["frame"])
