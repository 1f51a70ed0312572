"""The preset that learns through a world model, and where it is the default. docs/world-model.md describes it."""

from collections.abc import Callable
from dataclasses import fields

from rl_ext import terms
from rl_ext.errors import require
from rl_ext.recipes.gaussian import GaussianRecipe
from rl_ext.recipes.recipe import Recipe, RobotRecipe
from rl_ext.recipes.world_model import WorldModelRecipe
from rl_ext.sim.robot import Robot
from rl_ext.world_model.limits import unmodelled

_STEADY = {"learning_rate": 2e-3, "most_gradient": 5.0, "critic_steps": 2, "model_steps": 1}


def world_model(recipe: Recipe) -> Recipe:
    """Learn by gradients through a learned model of the physics, and not by PPO. --learner chooses it."""
    require(isinstance(recipe, GaussianRecipe), f"{recipe.name} has no plain actor. Drop --learner.")
    own = ("algorithm", "max_kl", "init_std")
    settings = {field.name: getattr(recipe, field.name) for field in fields(recipe) if field.name not in own}
    recipe = WorldModelRecipe(**settings).replace(
        num_envs=96,
        steps_per_env=20,
        final_rate=0.03,
        actor={"hidden_dims": (256, 256), "activation": "swish"},
        critic={"hidden_dims": (128, 128), "activation": "swish"},
    )
    if "corpus" in recipe.presets:
        recipe = recipe.replace(
            num_envs=120,
            steps_per_env=26,
            actor={"hidden_dims": (512, 256, 256)},
            algorithm={
                **_STEADY,
                "caution": 0.06,
                "gamma": 0.97,
                "averaging": 0.99,
                "model_dims": (256, 256, 256),
                "model_batch": 1536,
            },
        )
    if "gpu" in recipe.presets:
        recipe = recipe.replace(
            num_envs=512,
            default_steps=110_000_000 if "corpus" in recipe.presets else 20_000_000,
            actor={"hidden_dims": (512, 256, 256)},
            algorithm={"model_dims": (512, 512, 512), "model_batch": 4096, "model_memory": 1_000_000},
        )
    if "finetune" in recipe.presets:
        recipe = recipe.replace(algorithm={"learning_rate": 1.5e-3, "model_learning_rate": 1e-3})
    if _walks(recipe):
        recipe = recipe.replace(
            num_envs=512 if "gpu" in recipe.presets else 80,
            steps_per_env=28,
            algorithm={**_STEADY, "gamma": 0.97, "caution": 0.03, "strong_start": True},
        )
        recipe = _with_stride(recipe)
    return with_smooth_terms(recipe)


def _walks(recipe: RobotRecipe) -> bool:
    task = recipe.task
    has_rhythm = any(isinstance(term, terms.FootHeight) and term.weight for term in task.rewards.values())
    return has_rhythm and isinstance(task.commands.get("command"), terms.VelocityCommand)


def _with_stride(recipe: Recipe) -> Recipe:
    """No gradient lifts a planted foot, so the action starts from steps. The rewards keep a slope far from the goal."""
    assert isinstance(recipe, RobotRecipe)
    rewards = {
        "velocity": {"weight": 5.0, "scale": 1.0},
        "mean_velocity": {"weight": 2.0, "scale": 0.4},
        "foot_height": {"weight": 2.0, "scale": 0.05},
        "foot_slip": {"weight": 0.0},
    }
    ends = {"tilt": {"limit": 0.6}, "height": {"share": 0.75}}  # The gradients of a lost robot only teach flailing.
    task = recipe.task
    return recipe.replace(task={"action": {"base": "stride"}}).with_terms(
        starts={"moving": terms.MovingStart()},
        rewards={name: rewards[name] for name in rewards if name in task.rewards}
        | {"foot_place": terms.FootPlace(weight=1.0, scale=0.15)},
        terminations={name: ends[name] for name in ends if name in task.terminations},
    )


def with_smooth_terms(recipe: Recipe) -> Recipe:
    """Gradients find jerky actions far sooner than PPO does, so those cost more.

    So does a joint's error: a light joint that no reward holds drifts along the critic's false slopes.
    """
    assert isinstance(recipe, WorldModelRecipe)
    task = recipe.task
    rates = [name for name, term in task.rewards.items() if isinstance(term, terms.ActionRate)]
    sees_clip = any(
        isinstance(term, terms.ReferenceJointMoves) and term.group == "goal" for term in task.observations.values()
    )
    strays = {"strays": terms.TrackJoints(weight=-0.3)} if "reference" in task.commands else {}
    return recipe.with_terms(
        rewards={name: {"weight": -0.5} for name in rates} | strays,
        observations={"soles": terms.ReferenceSoles()} if sees_clip else {},
    )


def suits_world_model(recipe: Recipe, robot: Robot, is_library: Callable[[], bool]) -> bool:
    """Whether it is the default for such a run, from scratch."""
    is_built_in = recipe.name.removeprefix("g1-") in ("track", "velocity") and "plain-layout" not in recipe.presets
    if not (is_built_in and isinstance(recipe, GaussianRecipe)) or unmodelled(recipe.task, robot):
        return False
    has_gradients = all(term.kind.startswith("rl_ext:") for term in recipe.task.rewards.values())
    return has_gradients and ("hardware" in recipe.presets or ("reference" in recipe.task.commands and is_library()))
