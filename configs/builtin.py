"""The built-in recipes, for a CPU. The first line of each docstring is what `rl-ext list` shows."""

from dataclasses import replace
from typing import Any

from rl_ext.envs.task_cfg import TaskCfg
from rl_ext.recipes.distillation import DistillationCfg, PriorRecipe, TokensRecipe, VAERecipe
from rl_ext.recipes.gaussian import GaussianRecipe
from rl_ext.recipes.gym import GymRecipe
from rl_ext.recipes.learning import NetworkCfg, PPOCfg
from rl_ext.recipes.recipe import LIMITS, Recipe
from rl_ext.recipes.steering import LatentPPOCfg, LatentSteerRecipe, SteerRecipe, VAESteerRecipe, is_told_no_task
from rl_ext.tasks import rise as rising
from rl_ext.tasks import touch as touching
from rl_ext.tasks import tracking
from rl_ext.tasks import velocity as walking

# In bfloat16 an update's scores would differ a little from the rollout's.
_LATENT_PPO = LatentPPOCfg(learning_rate=1e-3, entropy_coef=0.0, gamma=0.98, lam=0.8, use_mixed_precision=False)
# A prior that was never told this task has far to move.
_FOR_ANY_TASK: dict[str, Any] = {
    "num_envs": 512,
    "steps_per_env": 16,
    "max_kl": 0.06,
    "algorithm": {"learning_rate": 2e-3, "lam": 0.85, "num_mini_batches": 8, "critic_warmup": 10, "prior_kl_coef": 0.0},
}
# A rollout holds few transitions and they cost much, so each is learned from often.
_BY_INTENTS: dict[str, Any] = {
    "planner_dims": (128, 128),
    "hold_steps": 8,
    "num_envs": 256,
    "steps_per_env": 32,
    "max_kl": 0.04,
    "critic": {"hidden_dims": (128, 128), "activation": "swish"},
    "algorithm": {
        "learning_rate": 3e-3,
        "lam": 0.6,
        "num_learning_epochs": 4,
        "num_mini_batches": 4,
        "replay_rollouts": 4,
        "critic_boost": 2.0,
        "critic_warmup": 2,
        "prior_kl_coef": 0.025,
    },
}
_NOT_THE_AGENTS = (
    "name",
    "presets",
    "seed",
    "robot",
    "motion",
    "held_out",
    "held_out_minutes",
    "reading",
    "env",
    "task",
    *LIMITS,
)


def track() -> GaussianRecipe:
    """Track one clip or a library."""
    return GaussianRecipe(
        name="track",
        task=tracking.tracking(),
        motion=("builtin:walk",),
        default_minutes=5.0,
        # A step's torch calls cost much the same at any batch size. Larger updates make up for their smaller number.
        num_envs=1024,
        steps_per_env=8,
        max_kl=0.08,
        algorithm=PPOCfg(learning_rate=3e-3, critic_boost=5.0),
        # On a CPU swish is several times faster than ELU.
        actor=NetworkCfg(hidden_dims=(128, 128), activation="swish"),
        critic=NetworkCfg(hidden_dims=(128, 64), activation="swish"),
    )


def velocity() -> GaussianRecipe:
    """Follow a velocity command, from rewards alone."""
    return GaussianRecipe(name="velocity", task=walking.velocity(), default_minutes=15.0, max_kl=0.04)


def tokens() -> TokensRecipe:
    """A tracker whose only view of the clip is a few discrete tokens."""
    return TokensRecipe(name="tokens", task=tracking.imitation(commanded=False), motion=("builtin:gaits",))


def prior() -> PriorRecipe:
    """An autoregressive prior over those tokens, given a velocity command."""
    return PriorRecipe(
        name="prior",
        task=tracking.imitation(commanded=True),
        motion=("builtin:gaits",),
        algorithm=DistillationCfg(teacher_share=(1.0, 0.3, 0.3), action_noise=0.0),
    )


def steer() -> SteerRecipe:
    """Follow a velocity command, with tokens as the action."""
    return SteerRecipe(
        name="steer",
        task=walking.steering(),
        num_envs=1024,
        steps_per_env=8,
        max_kl=0.02,
        # With no KL to the prior, short runs end slower than their commands.
        algorithm=replace(_LATENT_PPO, prior_kl_coef=0.1, num_mini_batches=16, critic_warmup=30),
    )


def vae() -> VAERecipe:
    """A conditional VAE student of a tracker. Played alone, its prior follows a velocity command."""
    return VAERecipe(name="vae", task=tracking.imitation(commanded=True), motion=("builtin:gaits",))


def vae_steer() -> VAESteerRecipe:
    """Follow a velocity command, acting in the VAE's latent space."""
    return VAESteerRecipe(name="vae-steer", task=walking.steering(), max_kl=0.02, algorithm=_LATENT_PPO)


def touch() -> GaussianRecipe:
    """Put the right palm on a point. With --init pretrained:g1-general-prior, tokens are the action."""
    return _skill("touch", touching.touch()).replace(
        env={"episode_seconds": 20.0},
        algorithm={"gamma": 0.99, "lam": 0.9},  # At a shorter horizon, a dive pays.
    )


def rise() -> GaussianRecipe:
    """Get up from the floor, and stand."""
    return _skill("rise", rising.rise()).replace(init_std=1.5, algorithm={"entropy_coef": 0.0})


def _skill(name: str, task: TaskCfg) -> GaussianRecipe:
    network = NetworkCfg(hidden_dims=(192, 128), activation="swish")
    return GaussianRecipe(
        name=name,
        task=task,
        default_minutes=20.0,
        num_envs=512,
        max_kl=0.06,
        algorithm=PPOCfg(learning_rate=3e-3, gamma=0.98, lam=0.85),
        actor=network,
        critic=network,
    )


def gym() -> GymRecipe:
    """Any Gymnasium task, by --env-id."""
    return GymRecipe(
        name="gym",
        default_minutes=3.0,
        num_envs=32,
        steps_per_env=32,
        max_kl=0.02,
        algorithm=PPOCfg(
            learning_rate=1e-3,
            num_learning_epochs=4,
            num_mini_batches=4,
            lam=0.96,
            clip_param=0.2,
            gamma=0.995,
            entropy_coef=0.0,
            replay_rollouts=2,
            normalize_returns=True,
            use_mixed_precision=False,
        ),
        actor=NetworkCfg(hidden_dims=(64, 64)),
        critic=NetworkCfg(hidden_dims=(64, 64)),
    )


def with_agent_for(recipe: Recipe, source: Recipe) -> Recipe:
    """Return `recipe` with the latent agent that acts through the decoder of `source`, if that has one."""
    if isinstance(recipe, LatentSteerRecipe) and is_told_no_task(source):
        return _for_any_task(recipe, source)
    for make in (steer, vae_steer):
        agent: LatentSteerRecipe = make()
        if isinstance(recipe, GaussianRecipe) and source.agent in agent.starts_from:
            agent = _for_any_task(agent, source).replace(algorithm={"gamma": recipe.algorithm.gamma})
            return replace(agent, **{name: getattr(recipe, name) for name in _NOT_THE_AGENTS})
    return recipe


def _for_any_task(agent: LatentSteerRecipe, source: Recipe) -> LatentSteerRecipe:
    agent = agent.replace(**_FOR_ANY_TASK)
    has_intent = getattr(source, "prior" if isinstance(agent, SteerRecipe) else "vae").intent_size
    return agent.replace(**_BY_INTENTS) if has_intent else agent
