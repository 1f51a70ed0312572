"""A controller in one world of physics, for a person to watch and disturb."""

from collections import deque

import numpy as np
import torch

from rl_ext.errors import require
from rl_ext.policy.controller import Controller
from rl_ext.policy.rollout import Rollout, on_the_floor

_SHOWN_LATENTS = 4
_PUSH = 0.6  # m/s
_FALLEN, _STEPS_DOWN = 0.4, 50  # A height error as a share of the standing height, and how long it may last.


class Driver:
    """Steps one robot, and counts its falls."""

    def __init__(self, controller: Controller) -> None:
        self.rollout = Rollout(controller, 1)
        self.falls = 0
        self.latents: deque[np.ndarray] = deque(maxlen=_SHOWN_LATENTS)
        """The latest tokens or samples, newest first."""
        self._steps_down, self._rng = 0, np.random.default_rng(0)

    @property
    def controller(self) -> Controller:
        return self.rollout.controller

    @property
    def qpos(self) -> np.ndarray:
        """Of the whole world: the robot, then the objects."""
        return self.rollout.sim.qpos[0].double().numpy()

    @property
    def sampling(self) -> dict[str, float]:
        """The actor's temperature and top_p, where they do something."""
        actor = self.controller.actor
        used = {"temperature": self.controller.noise_size > 0, "top_p": "top_p" in vars(actor)}
        return {name: getattr(actor, name) for name in used if used[name]}

    def start(self, pose: np.ndarray | None = None, velocity: np.ndarray | None = None) -> None:
        """Begin as the task does, or at a pose [7 + J]."""
        self.rollout.start(None if pose is None else on_the_floor(self.controller.robot, pose[None]), velocity)
        self._steps_down = 0

    def step(self, height: float, **commands: np.ndarray) -> bool:
        """Act once. Return False when the root has been far from `height` for so long that it should start again."""
        self.rollout.step(**commands)
        if self.rollout.latent is not None:
            self.latents.appendleft(self.rollout.latent[0].numpy())
        over_ground = self.controller.interface.scene.over_ground(self.rollout.sim.qpos[0, :3]).item()
        down = abs(over_ground - height) > _FALLEN * self.controller.robot.cfg.standing_height
        self._steps_down = self._steps_down + 1 if down else 0
        lost = self._steps_down >= _STEPS_DOWN or bool(self.rollout.diverged[0])
        self.falls += lost
        return not lost

    def push(self) -> None:
        """Shove the root in a random horizontal direction."""
        angle = self._rng.uniform(0, 2 * np.pi)
        self.rollout.sim.push(_PUSH * torch.tensor([[np.cos(angle), np.sin(angle), 0, 0, 0, 0]], dtype=torch.float32))

    def swap(self, controller: Controller) -> None:
        """Hand the robot to another controller in mid-stride."""
        old, new = (
            (c.robot.pack(), c.interface.command_shapes, c.interface.memory_shapes)
            for c in (self.controller, controller)
        )
        require(old == new, "That checkpoint is of another robot or task. Start `play` again to see it.")
        for name, value in self.sampling.items():
            setattr(controller.actor, name, value)
        self.rollout.controller = controller
