"""A trained robot policy, from raw state to joint targets."""

from typing import Any, Self

import numpy as np
import torch
from rsl_rl.utils import resolve_class
from tensordict import TensorDict
from torch import Tensor, nn

from rl_ext.configs.recipe import Recipe, RobotRecipe
from rl_ext.envs.task import ACTION_LIMIT, Interface
from rl_ext.errors import UsageError
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.sim.native import NativeSim
from rl_ext.sim.placement import Placement
from rl_ext.sim.protocol import SimCfg
from rl_ext.sim.robot import Robot

_FINE_PHYSICS = SimCfg(substeps=4, solver="newton")  # Not the training physics, so that overfitting to it shows.


class Controller(nn.Module):
    """What `export` writes, `eval` scores and `play` shows. It keeps no state of its own."""

    def __init__(self, robot: Robot, interface: Interface, actor: Any) -> None:
        super().__init__()
        self.robot, self.interface, self.actor = robot, interface, actor
        self.is_latent = hasattr(actor, "control")
        self.noise_size: int = getattr(actor, "noise_size", 0)

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> Self:
        recipe, robot = checkpoint.recipe, checkpoint.robot
        assert isinstance(recipe, RobotRecipe)
        actor = load_actor(checkpoint, TensorDict(recipe.example_obs(robot), batch_size=[1]), len(robot.joint_names))
        return cls(robot, recipe.interface(robot), actor).eval().requires_grad_(False)

    def forward(
        self, qpos: Tensor, qvel: Tensor, memory: Tensor, goal: Tensor, noise: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Return joint targets and the next memory, then the latent if the actor has one."""
        obs = self.interface.observe(qpos, qvel, memory, goal)
        actions, *latent = self.actor.control(obs, noise) if self.is_latent else (self.actor(obs),)
        return *self.interface.act(actions.clamp(-ACTION_LIMIT, ACTION_LIMIT), qpos, memory, goal), *latent


class Rollout:
    """Worlds that a controller drives on the CPU, in finer physics than it trained in."""

    def __init__(self, controller: Controller, num_worlds: int, seed: int = 0) -> None:
        self.controller = controller
        threads = min(num_worlds, Placement.choose("cpu").threads)
        self.sim = NativeSim(controller.robot, _FINE_PHYSICS, num_worlds, threads)
        self.memory = torch.zeros(num_worlds, controller.interface.memory_size)
        self.latent: Tensor | None = None
        """The last step's tokens or sample."""
        self._rng = torch.Generator().manual_seed(seed)

    def start(self, qpos: np.ndarray, qvel: np.ndarray) -> None:
        """Put every world at a state, given for one world or for each."""
        count = len(self.memory)
        state = (torch.tensor(part, dtype=torch.float32).expand(count, -1) for part in (qpos, qvel))
        self.sim.reset(torch.ones(count, dtype=torch.bool), *state)
        self.memory = torch.zeros_like(self.memory)

    def inputs(self, goal: np.ndarray) -> list[Tensor]:
        """Return the controller's arguments. `goal` is a reference window [F, nq] or a command [3], or one a world."""
        count = len(self.memory)
        goals = torch.tensor(goal, dtype=torch.float32).expand(count, *self.controller.interface.goal_shape)
        inputs = [self.sim.qpos.clone(), self.sim.qvel.clone(), self.memory, goals]
        size = self.controller.noise_size
        return [*inputs, torch.rand(count, size, generator=self._rng)] if size else inputs

    def step(self, goal: np.ndarray) -> None:
        targets, self.memory, *latent = self.controller(*self.inputs(goal))
        self.latent = latent[0] if latent else None
        self.sim.ctrl.copy_(targets)
        self.sim.step()


def load_actor(checkpoint: Checkpoint, obs: TensorDict, num_actions: int) -> Any:
    """Build a checkpoint's actor for these observations. Its class comes from our recipe, never from the file."""
    recipe: Recipe = checkpoint.recipe
    cfg = recipe.runner_cfg()
    actor_class, options = resolve_class(cfg["actor"])
    actor = actor_class(obs, cfg["obs_groups"], "actor", num_actions, **options)
    try:
        actor.load_state_dict(checkpoint.data["actor_state_dict"])
    except RuntimeError:
        raise UsageError(f"The weights in {checkpoint.path} do not fit its config or its environment.") from None
    return actor.eval()
