"""What moves on screen: clips as they are, or a policy in physics. Nothing here draws."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import mujoco
import numpy as np

from rl_ext.console import plain
from rl_ext.motion.clip import Clip
from rl_ext.motion.reference import Reference
from rl_ext.motion.retarget.sketch import load_sketch
from rl_ext.policy.controller import Controller
from rl_ext.policy.trials import TrackingTally, pose_errors
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.sim.chains import Chains
from rl_ext.sim.kinematics import heading_motion
from rl_ext.sim.robot import CONTROL_DT, Robot
from rl_ext.sim.world import World
from rl_ext.terms import VelocityCommand
from rl_ext.viewer.driver import Driver, GuidedDriver

PLOTTED_STEPS = 250
_STRIDE_STEPS = 40  # Velocity is averaged over these, or the plot would show only the sway of a stride.
# Seconds, then vx, vy and yaw rate as shares of the trained range.
_SCRIPT = ((1, 0, 0, 0), (3, 0.7, 0, 0), (3, 0.4, 0, 0.7), (2, 0, 0.7, 0), (2, -0.7, 0, 0), (1, 0, 0, 0))


class Playback(ABC):
    """Something that can be stepped for ever."""

    dt = CONTROL_DT
    """Seconds a step."""
    curve_names: tuple[str, ...] = ()

    def __init__(self) -> None:
        self.frame = 0
        self.curves: deque[tuple[float, ...]] = deque(maxlen=PLOTTED_STEPS)
        """For each of the latest steps, a value for each of `curve_names`."""

    @abstractmethod
    def step(self) -> None:
        """Advance by `dt`, and start again after the end."""

    @abstractmethod
    def restart(self) -> None:
        """Go back to the start."""

    @abstractmethod
    def tour(self) -> Iterator[None]:
        """Go once through all that there is to see, and yield at each step."""

    @abstractmethod
    def caption(self) -> str:
        """Return one line that says what is on screen."""

    def load(self, checkpoint: Checkpoint) -> None:
        """Carry on with the weights of another checkpoint of the same run."""
        raise TypeError(f"A {type(self).__name__} has no policy.")


class RobotPlayback(Playback):
    """A robot's pose, with the ghost of the pose that it should have and the policy that drives it, if any."""

    qpos: np.ndarray
    """Of the whole world: the robot, then the objects."""
    ghost: np.ndarray | None = None
    """A pose, [7 + J]."""
    driver: Driver | None = None
    human: np.ndarray | None = None
    """The ends of the bones [B, 2, 3] of the human that the clip was retargeted from."""
    point: np.ndarray | None = None
    """[3], in the world: what the robot should touch."""
    fall_name = "falls"
    """What the driver's count is called on screen."""
    reshape: Callable[[mujoco.MjSpec], None] | None = None
    """Gives the robot other shapes, for display alone."""

    def __init__(self, robot: Robot) -> None:
        super().__init__()
        self.robot = robot
        self.world = self.driver.controller.world if self.driver else World(robot)

    def display_spec(self) -> mujoco.MjSpec:
        """Return a fresh spec of all that is drawn."""
        spec = self.world.spec()
        if self.reshape:
            self.reshape(spec)
        return spec

    def world_qpos(self, pose: np.ndarray) -> np.ndarray:
        """Return the world's qpos with the robot at `pose`, its chains closed, and the objects at rest."""
        qpos = self.robot.qpos_of(pose.astype(float))
        if self.robot.model.neq and self._passive_dofs.size:
            qpos = self._chains.closed(qpos, self._passive_dofs)
        return np.concatenate([qpos, self.world.resting.ravel()])

    def load(self, checkpoint: Checkpoint) -> None:
        assert self.driver
        self.driver.swap(Controller.load(checkpoint))

    @cached_property
    def _passive_dofs(self) -> np.ndarray:
        return np.setdiff1d(np.arange(6, self.robot.nv), self.robot.joint_dofs)

    @cached_property
    def _chains(self) -> Chains:
        return Chains(self.robot.model)


class ClipPlayback(RobotPlayback):
    """Clips at their own rate, so that frames have the numbers that `motion info` gives them."""

    def __init__(self, robot: Robot, clips: Sequence[Clip]) -> None:
        super().__init__(robot)
        self.failures: dict[int, str] = {}
        """What went wrong on this clip, by frame."""
        self.replace_clips(clips)

    @property
    def last_frame(self) -> int:
        return len(self._poses) - 1

    def replace_clips(self, clips: Sequence[Clip]) -> None:
        self.clips = list(clips)
        self.choose_clip(0)

    def choose_clip(self, index: int) -> None:
        self.failures = {}
        self._poses, self.dt = self._prepare(self.clips[index])
        self.clip_index = index
        self.restart()

    def restart(self) -> None:
        self.seek(0)

    def seek(self, frame: int) -> None:
        self.frame = min(max(frame, 0), self.last_frame)
        self.curves.clear()
        self._place()

    def step(self) -> None:
        if self.frame == self.last_frame:
            self.restart()
        else:
            self.frame += 1
            self._advance()

    def tour(self) -> Iterator[None]:
        for index in range(len(self.clips)):
            self.choose_clip(index)
            yield
            while self.frame < self.last_frame:
                self.step()
                yield

    def caption(self) -> str:
        name = one_line(self.clips[self.clip_index].name)
        time = f"{self.frame * self.dt:.2f} of {self.last_frame * self.dt:.2f} s"
        parts = [name, time, f"frame {self.frame} at {1 / self.dt:.4g} Hz"]
        if past := [frame for frame in self.failures if frame <= self.frame]:
            parts.append(f"{self.failures[max(past)]} at {max(past) * self.dt:.2f} s")
        return "   ".join(parts)

    def _prepare(self, clip: Clip) -> tuple[np.ndarray, float]:
        self._sketch = load_sketch(clip)
        return clip.qpos, 1 / clip.fps

    def _place(self) -> None:
        self.qpos = self.world_qpos(self._poses[self.frame])
        self.human = None if self._sketch is None else self._sketch[self.frame]

    def _advance(self) -> None:
        self._place()


class TrackerPlayback(ClipPlayback):
    """A policy that follows clips at the control rate. After a seek or a fall, the robot is put on the clip."""

    driver: GuidedDriver
    curve_names = ("relative error (mm)", "world error (mm)")

    def __init__(
        self, controller: Controller, clips: Sequence[Clip], name: str = "reference", seed: int | None = None
    ) -> None:
        self.driver = GuidedDriver(controller, seed)
        self._name = name
        super().__init__(controller.robot, clips)

    def choose_clip(self, index: int) -> None:
        self.driver.falls = 0
        super().choose_clip(index)

    def load(self, checkpoint: Checkpoint) -> None:
        super().load(checkpoint)
        self.failures = {}

    def _prepare(self, clip: Clip) -> tuple[np.ndarray, float]:
        self._reference = Reference.of(clip)
        return self._reference.qpos, CONTROL_DT

    def _place(self) -> None:
        self.driver.start(self._poses[self.frame], self._reference.qvel[self.frame], self._reference, self.frame)
        self._tally = TrackingTally(self.robot, self._reference, 1)
        self._tally.steps = self.frame
        self.qpos = self.driver.qpos
        self.ghost = self._poses[self.frame]

    def _advance(self) -> None:
        pose = self._poses[self.frame]
        falls = self.driver.falls
        goes_on = self.driver.step(pose[2], **{self._name: self._reference.window(self.frame - 1)})
        if self.driver.falls > falls:
            self.failures[self.frame] = "fell"
        self._mark_first_failure()
        if not goes_on:
            self._place()
        self.qpos = self.driver.qpos
        self.ghost = pose
        self.curves.append(tracking_errors(self.robot, self.robot.pose_of(self.qpos), pose))

    def _mark_first_failure(self) -> None:
        """Mark where `eval` would end the trial that began when the robot was last put on the clip."""
        outcomes = self._tally.outcomes
        if not outcomes.failures:
            rollout = self.driver.rollout
            self._tally.add(rollout.poses[None], rollout.diverged[None])
            for failure in outcomes.failures:
                self.failures[self.frame] = (
                    f"failed ({one_line(', '.join(filter(None, (failure.rule, failure.body))))})"
                )


class CommandPlayback(RobotPlayback):
    """A policy that follows `command`: vx, vy (m/s, heading frame) and yaw rate (rad/s)."""

    driver: GuidedDriver
    curve_names = ("speed error (m/s)", "yaw rate error (rad/s)")

    def __init__(self, controller: Controller, name: str = "command", seed: int | None = None) -> None:
        self.driver = GuidedDriver(controller, seed)
        super().__init__(controller.robot)
        trained = controller.recipe.play_task.commands[name]
        assert isinstance(trained, VelocityCommand)
        self._name = name
        self.low = np.array(trained.low)
        self.high = np.array(trained.high)
        self.command = self._within_range(0.5, 0, 0)
        self._errors: deque[np.ndarray] = deque(maxlen=_STRIDE_STEPS)
        self.restart()

    def restart(self) -> None:
        self.driver.start(self.robot.standing, np.zeros(6 + len(self.robot.joint_names)))
        self.frame = 0
        self.qpos = self.driver.qpos
        self.curves.clear()
        self._errors.clear()

    def step(self) -> None:
        if not self.driver.step(self.robot.cfg.standing_height, **{self._name: self.command}):
            self.restart()
            return
        self.frame += 1
        self.qpos = self.driver.qpos
        qvel = self.driver.sim.qvel.double().numpy()
        self._errors.append(heading_motion(self.qpos[None], qvel)[0] - self.command)
        error = np.mean(self._errors, axis=0)
        self.curves.append((np.hypot(*error[:2]), abs(error[2])))

    def tour(self) -> Iterator[None]:
        for seconds, *shares in _SCRIPT:
            self.command = self._within_range(*shares)
            for _ in range(round(seconds / self.dt)):
                yield
                self.step()

    def caption(self) -> str:
        return "vx {:.2f} m/s   vy {:.2f} m/s   yaw rate {:.2f} rad/s".format(*self.command)

    def _within_range(self, *shares: float) -> np.ndarray:
        return (np.abs(shares) * np.where(np.less(shares, 0), self.low, self.high)).clip(self.low, self.high)


def tracking_errors(robot: Robot, qpos: np.ndarray, wanted: np.ndarray) -> tuple[float, float]:
    """Return one pose's relative and world error in mm, as `eval` defines them."""
    errors = pose_errors(robot, qpos[None], wanted[None])
    return 1000 * errors.relative.item(), 1000 * errors.world.item()


def one_line(name: str) -> str:
    """Return a name with its control characters and line breaks spelt out."""
    return plain(name).replace("\n", "\\n")
