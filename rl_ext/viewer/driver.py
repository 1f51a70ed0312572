"""A controller in one world of physics, for a person to watch and disturb."""

from abc import ABC, abstractmethod
from collections import deque

import numpy as np
import torch

from rl_ext.errors import require
from rl_ext.motion.reference import Reference
from rl_ext.policy.controller import Controller
from rl_ext.policy.rollout import Rollout, disturbed_start, on_the_floor
from rl_ext.sim.protocol import Sim

_SHOWN_LATENTS = 4
_FALLEN = 0.4  # A height error, as a share of the standing height.
_STEPS_DOWN = 50  # For which a fallen robot is left lying.


class Driver(ABC):
    """One robot with its policy."""

    push_speed = 0.6
    """m/s."""

    def __init__(self, controller: Controller) -> None:
        self.controller = controller
        self.falls = 0
        """Of these weights, on this clip."""
        self.all_falls = 0
        self.latents: deque[np.ndarray] = deque(maxlen=_SHOWN_LATENTS)
        """The latest tokens or samples, newest first."""
        self._rng = np.random.default_rng(0)

    @property
    @abstractmethod
    def sim(self) -> Sim:
        """The physics."""

    @property
    def qpos(self) -> np.ndarray:
        """Of the whole world: the robot, then the objects."""
        return self.sim.qpos[0].double().numpy()

    @property
    def sampling(self) -> dict[str, float]:
        """The actor's temperature and top_p, where they do something."""
        actor = self.controller.actor
        used = {"temperature": self.controller.noise_size > 0, "top_p": "top_p" in vars(actor)}
        return {name: getattr(actor, name) for name in used if used[name]}

    def push(self) -> None:
        """Shove the root in a random horizontal direction."""
        angle = self._rng.uniform(0, 2 * np.pi)
        direction = torch.tensor([[np.cos(angle), np.sin(angle), 0, 0, 0, 0]], dtype=torch.float32)
        self.sim.push(self.push_speed * direction)

    def swap(self, controller: Controller) -> None:
        """Hand the robot to another controller in mid-stride."""
        fits = self._built_on(controller) == self._built_on(self.controller)
        require(fits, "That checkpoint is of another robot or task. Start `play` again to see it.")
        for name, value in self.sampling.items():
            setattr(controller.actor, name, value)
        self.controller = controller
        self.falls = 0

    def _built_on(self, controller: Controller) -> list[object]:
        """Return what two controllers must share to take turns in one world."""
        task = controller.recipe.play_task
        shapes = [controller.interface.command_shapes, controller.interface.memory_shapes]
        return [controller.robot.pack(), task.objects, task.terrain, *shapes]

    def _count_fall(self) -> None:
        self.falls += 1
        self.all_falls += 1


class GuidedDriver(Driver):
    """Follows the commands that it is given, and goes on until the robot has been down for a while."""

    def __init__(self, controller: Controller, seed: int | None = None) -> None:
        super().__init__(controller)
        self.rollout = Rollout(controller, 1)
        self._seed = seed
        self._steps_down = 0

    @property
    def sim(self) -> Sim:
        return self.rollout.sim

    def start(self, pose: np.ndarray, velocity: np.ndarray, reference: Reference | None = None, frame: int = 0) -> None:
        """Begin at `pose` [7 + J] with `velocity` [6 + J], or on terrain where the task puts the robot.

        A tracker is at `frame` of `reference`. With a seed, a start at frame 0 is that of `eval --trials 1`.
        """
        if reference:
            self.rollout.follow(reference, frame)
        if frame == 0 and self._seed is not None:
            self.rollout = disturbed_start(self.controller, pose, velocity, 1, self._seed, reference=reference)
        elif self.controller.world.terrain:
            self.rollout.start()
        else:
            self.rollout.start(on_the_floor(self.rollout.world.robot, pose[None]), velocity)
        self.latents.clear()
        self._steps_down = 0

    def start_as_the_task_does(self) -> None:
        self.rollout.start()
        self.latents.clear()
        self._steps_down = 0

    def step(self, height: float, **commands: np.ndarray) -> bool:
        """Act once. Return False when the root has been far from `height` for so long that it should start again."""
        self.rollout.step(**commands)
        if self.rollout.latent is not None:
            self.latents.appendleft(self.rollout.latent[0].numpy())
        diverged = bool(self.rollout.diverged[0])
        over_ground = self.controller.interface.scene.over_ground(self.sim.qpos[0, :3]).item()
        limit = _FALLEN * self.controller.robot.cfg.standing_height
        if self._steps_down:  # It must get well up again, or a bounce would count as a second fall.
            limit /= 2
        down = diverged or abs(over_ground - height) > limit
        self._steps_down = self._steps_down + 1 if down else 0
        if self._steps_down == 1:
            self._count_fall()
        return not diverged and self._steps_down < _STEPS_DOWN

    def swap(self, controller: Controller) -> None:
        super().swap(controller)
        self.rollout.controller = controller
