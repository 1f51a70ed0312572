"""What moves on screen: clips as they are, or a policy in physics. Nothing here draws."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from rl_ext.console import plain
from rl_ext.motion.clip import Clip
from rl_ext.motion.reference import Reference
from rl_ext.motion.retarget.sketch import load_sketch
from rl_ext.policy.controller import Controller
from rl_ext.policy.trials import pose_errors
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.sim.kinematics import heading_motion
from rl_ext.sim.robot import CONTROL_DT, Robot
from rl_ext.sim.world import World
from rl_ext.terms import VelocityCommand
from rl_ext.viewer.driver import Driver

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

    def __init__(self, robot: Robot) -> None:
        super().__init__()
        self.robot = robot
        self.world = self.driver.controller.world if self.driver else World(robot)

    def world_qpos(self, pose: np.ndarray) -> np.ndarray:
        """Return the world's qpos with the robot at `pose`, and the objects at rest."""
        return np.concatenate([self.robot.qpos_of(pose), self.world.resting.ravel()])

    def load(self, checkpoint: Checkpoint) -> None:
        assert self.driver
        self.driver.swap(Controller.load(checkpoint))


class ClipPlayback(RobotPlayback):
    """Clips at their own rate, so that frames have the numbers that `motion info` gives them."""

    def __init__(self, robot: Robot, clips: Sequence[Clip]) -> None:
        super().__init__(robot)
        self.clips = list(clips)
        self.choose_clip(0)

    @property
    def last_frame(self) -> int:
        return len(self._poses) - 1

    def choose_clip(self, index: int) -> None:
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
        return f"{one_line(self.clips[self.clip_index].name)}   {self.frame * self.dt:.2f} s"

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

    driver: Driver
    curve_names = ("relative (mm)", "world (mm)")

    def __init__(self, controller: Controller, clips: Sequence[Clip]) -> None:
        self.driver = Driver(controller)
        super().__init__(controller.robot, clips)

    def _prepare(self, clip: Clip) -> tuple[np.ndarray, float]:
        self._reference = Reference.of(clip)
        return self._reference.qpos, CONTROL_DT

    def _place(self) -> None:
        self.driver.start(self._poses[self.frame], self._reference.qvel[self.frame])
        self.qpos, self.ghost = self.driver.qpos, self._poses[self.frame]

    def _advance(self) -> None:
        pose = self._poses[self.frame]
        if not self.driver.step(pose[2], reference=self._reference.window(self.frame - 1)):
            self._place()
        self.qpos, self.ghost = self.driver.qpos, pose
        self.curves.append(tracking_errors(self.robot, self.robot.pose_of(self.qpos), pose))


class CommandPlayback(RobotPlayback):
    """A policy that follows `command`: vx, vy (m/s, heading frame) and yaw rate (rad/s)."""

    driver: Driver
    curve_names = ("speed (m/s)", "yaw rate (rad/s)")

    def __init__(self, controller: Controller, name: str = "command") -> None:
        self.driver = Driver(controller)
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
        self.driver.start(None if self.world.terrain else self.robot.standing)
        self.frame, self.qpos = 0, self.driver.qpos
        self.curves.clear()
        self._errors.clear()

    def step(self) -> None:
        if not self.driver.step(self.robot.cfg.standing_height, **{self._name: self.command}):
            self.restart()
            return
        self.frame, self.qpos = self.frame + 1, self.driver.qpos
        qvel = self.driver.rollout.sim.qvel.double().numpy()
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


class EpisodePlayback(RobotPlayback):
    """A policy whose task makes all its commands, in one episode after another."""

    driver: Driver

    def __init__(self, controller: Controller) -> None:
        self.driver = Driver(controller)
        super().__init__(controller.robot)
        self._episode_steps = max(1, round(controller.recipe.env.episode_seconds / self.dt))
        self.restart()

    def restart(self) -> None:
        self.driver.start()
        self.frame = 0
        self.qpos = self.driver.qpos

    def step(self) -> None:
        if self.frame >= self._episode_steps or not self.driver.step(self.robot.cfg.standing_height):
            self.restart()
            return
        self.frame += 1
        self.qpos = self.driver.qpos

    def tour(self) -> Iterator[None]:
        for _ in range(self._episode_steps):
            yield
            self.step()

    def caption(self) -> str:
        return f"{one_line(self.driver.controller.recipe.name)}   {self.frame * self.dt:.2f} s"


def tracking_errors(robot: Robot, qpos: np.ndarray, wanted: np.ndarray) -> tuple[float, float]:
    """Return one pose's relative and world error in mm, as `eval` defines them."""
    errors = pose_errors(robot, qpos[None], wanted[None])
    return 1000 * errors.relative.item(), 1000 * errors.world.item()


def one_line(name: str) -> str:
    """Return a name with its control characters and line breaks spelt out."""
    return plain(name).replace("\n", "\\n")
