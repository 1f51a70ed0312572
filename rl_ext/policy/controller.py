"""A trained robot policy, from raw state to joint targets."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import torch
from rsl_rl.utils import resolve_class
from tensordict import TensorDict
from torch import Tensor, nn

from rl_ext.envs.actions import ACTION_LIMIT
from rl_ext.envs.interface import Interface
from rl_ext.envs.term import Missing
from rl_ext.errors import UsageError
from rl_ext.motion.clip import Clip
from rl_ext.recipes.recipe import RobotRecipe
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.runs.layout import check_meaning
from rl_ext.runs.motions import follows_clips, own_clips
from rl_ext.sim.world import World


class Controller(nn.Module):
    """What `export` writes, `eval` scores and `play` shows. It keeps no state of its own."""

    def __init__(self, recipe: RobotRecipe, interface: Interface, actor: Any) -> None:
        super().__init__()
        self.recipe = recipe
        self.interface = interface
        self.actor = actor
        self.world = interface.scene.world
        self.robot = self.world.robot
        self.is_latent = hasattr(actor, "control")
        self.noise_size: int = getattr(actor, "noise_size", 0)

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> Self:
        recipe = checkpoint.recipe
        assert isinstance(recipe, RobotRecipe)
        interface = stored_interface(checkpoint)
        check_meaning(checkpoint.data["layout"], interface)
        obs = interface.blank_observations()
        if recipe.play_task != recipe.task:  # A VAE's posterior is built on groups that only training has.
            world = World(checkpoint.robot, recipe.task.objects, recipe.task.terrain, checkpoint.data["objects"])
            obs = Interface(
                world, recipe.task, recipe.task.groups, statistics=interface.statistics
            ).blank_observations()
        actor = load_actor(checkpoint, TensorDict(obs, batch_size=[1]), len(checkpoint.robot.joint_names))
        return cls(recipe, interface, actor).eval().requires_grad_(False)

    @property
    def input_names(self) -> list[str]:
        return ["qpos", "qvel", "memory", *self.interface.command_shapes] + ["noise"] * bool(self.noise_size)

    @property
    def needs_odometry(self) -> bool:
        """Whether any observation changes with the root's position or linear velocity."""
        interface = self.interface
        with torch.random.fork_rng([]):
            qpos, qvel, _, commands = interface.episodes.draw(1, torch.ones(()))

        def observed(shift: float) -> Tensor:
            state = [qpos[:, : self.robot.nq].clone(), qvel[:, : self.robot.nv].clone()]
            for part in state:
                part[:, :3] += shift
            sensed, remembered = interface.sense(state[0], state[1], torch.zeros(1, interface.memory_size), commands)
            return torch.cat(list(interface.observe(sensed, remembered)[0].values()), 1)

        return not torch.equal(observed(0.0), observed(0.1))

    def forward(self, qpos: Tensor, qvel: Tensor, memory: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        """Take `input_names`. Return joint targets and the next memory, then the latent if the actor has one."""
        return self.step(qpos, qvel, memory, *rest)[1:]

    def step(self, qpos: Tensor, qvel: Tensor, memory: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        """As `forward`, with the actions first."""
        commands = dict(zip(self.interface.command_shapes, rest, strict=False))
        sensed, remembered = self.interface.sense(qpos, qvel, memory, commands)
        obs, past = self.interface.observe(sensed, remembered)
        actions, *latent = self.act(obs, rest[-1] if self.noise_size else None)
        actions = actions.clamp(-ACTION_LIMIT, ACTION_LIMIT)
        return actions, *self.interface.act(sensed, actions, past), *latent

    def act(self, obs: Mapping[str, Tensor] | TensorDict, noise: Tensor | None) -> tuple[Tensor, ...]:
        """Return actions, then the latent if the actor has one."""
        return self.actor.control(obs, noise) if self.is_latent else (self.actor(obs),)


def play_interface(
    recipe: RobotRecipe, world: World, motions: Sequence[Clip], statistics: Mapping[str, Tensor]
) -> Interface:
    """Return what the recipe's trained policy senses and does. `world` is that of its `play_task`."""
    clips = () if follows_clips(recipe.task) else motions  # A tracker's clip comes from outside.
    return Interface(world, recipe.play_task, recipe.actor_groups, recipe.env.sim.substeps, clips, statistics)


def stored_interface(checkpoint: Checkpoint) -> Interface:
    recipe = checkpoint.recipe
    assert isinstance(recipe, RobotRecipe)
    motions = [] if follows_clips(recipe.task) else own_clips(checkpoint)
    return play_interface(recipe, checkpoint.world, motions, checkpoint.data.get("statistics", {}))


def check_stored_meaning(checkpoint: Checkpoint, names: Collection[str] | None = None) -> None:
    """Refuse a run whose observations, or those of `names`, have changed. Absent code is no fault here."""
    recipe = checkpoint.recipe
    if isinstance(recipe, RobotRecipe) and checkpoint.data["layout"]:
        task = recipe.play_task
        needed = [*task.observations.values(), *task.commands.values(), *task.starts.values()]
        if not any(isinstance(term, Missing) for term in needed):
            check_meaning(checkpoint.data["layout"], stored_interface(checkpoint), names)


def load_actor(checkpoint: Checkpoint, obs: TensorDict, num_actions: int) -> Any:
    """Build a checkpoint's actor for these observations. Its class comes from our recipe, never from the file."""
    cfg = checkpoint.recipe.runner_cfg()
    actor_class, options = resolve_class(cfg["actor"])
    actor = actor_class(obs, cfg["obs_groups"], "actor", num_actions, **options)
    try:
        actor.load_state_dict(checkpoint.data["actor_state_dict"])
    except RuntimeError:
        raise UsageError(f"The weights in {checkpoint.path} do not fit its config or its environment.") from None
    return actor.eval()
