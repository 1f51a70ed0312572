"""Named, sparse changes to any recipe, and the rules that choose them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from rl_ext import terms
from rl_ext.configs.hardware import for_hardware, in_plain_layout
from rl_ext.configs.world_model import world_model
from rl_ext.envs.term import PRIVILEGED
from rl_ext.errors import require, require_known
from rl_ext.recipes.distillation import StudentRecipe
from rl_ext.recipes.gaussian import GaussianRecipe
from rl_ext.recipes.gym import GymRecipe
from rl_ext.recipes.recipe import Recipe, RobotRecipe
from rl_ext.recipes.steering import LatentSteerRecipe

LIBRARY_SECONDS = 60
"""More motion than this gets the preset "library"."""


def finetune(recipe: Recipe) -> Recipe:
    """Smaller updates for a trained tracker, which large ones can ruin."""
    return _small_updates(recipe, num_envs=256) if is_tracker(recipe) else recipe


def overlap(recipe: Recipe) -> Recipe:
    """Collect beside learning, with smaller updates for a tracker, whose data then lag."""
    return finetune(recipe).replace(overlap=True)


def library(recipe: Recipe) -> Recipe:
    """Wider networks and larger batches, for a tracker of many clips."""
    if not is_tracker(recipe):
        return recipe
    wide = {"hidden_dims": (512, 256, 128), "activation": "elu"}
    return _small_updates(recipe, num_envs=512).replace(actor=wide, critic=wide)


def gpu(recipe: Recipe) -> Recipe:
    """More environments, and a budget of steps."""
    if isinstance(recipe, GaussianRecipe):
        recipe = recipe.replace(num_envs=4096, algorithm={"num_mini_batches": 16})
        if is_tracker(recipe) and "library" not in recipe.presets:
            return recipe.replace(algorithm={"num_mini_batches": 8}, default_steps=16_000_000)
        return recipe.replace(algorithm={"lam": 0.8}, default_steps=110_000_000 if is_tracker(recipe) else 40_000_000)
    if isinstance(recipe, StudentRecipe):  # Gradient steps, not samples, are what a student is short of.
        algorithm = {"num_learning_epochs": 2, "buffer_size": 1_000_000}
        return recipe.replace(num_envs=2048, steps_per_env=4, algorithm=algorithm, default_steps=5_000_000)
    if isinstance(recipe, LatentSteerRecipe):
        # The critic warms up on as many steps as on a CPU.
        warm_up_steps = recipe.algorithm.critic_warmup * recipe.num_envs * recipe.steps_per_env
        steps, budget = (recipe.steps_per_env, 40_000_000) if recipe.hold_steps else (8, 5_000_000)
        algorithm = {"num_mini_batches": 16, "critic_warmup": -(-warm_up_steps // (4096 * steps))}
        recipe = recipe.replace(num_envs=4096, steps_per_env=steps, algorithm=algorithm, default_steps=budget)
        if recipe.name.removeprefix("g1-") == "vae-steer" and not recipe.hold_steps:
            # With so few updates, the CPU's limit on the KL and its short horizon leave a robot that falls.
            return recipe.replace(max_kl=0.06, algorithm={"gamma": 0.985, "lam": 0.85}, default_steps=12_000_000)
    return recipe


def corpus(recipe: Recipe) -> Recipe:
    """For hours of clips: mirror images, other speeds and styles, and giving up on what cannot be tracked."""
    is_student = isinstance(recipe, StudentRecipe)
    require(is_student or is_tracker(recipe), f"{recipe.name} follows no clips. Drop the preset corpus.")
    assert isinstance(recipe, RobotRecipe)
    varied = {"mirror": True, "speeds": (1.35,), "restyle": 1.0, "set_aside": True, "failure_share": 0.6}
    has_leads = isinstance(recipe.task.commands["reference"], terms.ReferenceFromStanding)
    recipe = recipe.with_terms(commands={"reference": varied | ({"leads_every": 11} if has_leads else {})})
    return _general_student(recipe) if is_student else recipe


def on_policy(recipe: Recipe) -> Recipe:
    """No replay, for the estimators that cannot correct it."""
    return recipe.replace(algorithm={"replay_rollouts": 1})


def no_critic(recipe: Recipe) -> Recipe:
    """No critic, and so no scaling of its targets."""
    return recipe.replace(algorithm={"use_critic": False, "normalize_returns": False})


def no_odometry(recipe: Recipe) -> Recipe:
    """The actor does not know its position or linear velocity, and trains with sensor noise and action lag."""
    require(isinstance(recipe, RobotRecipe), f"{recipe.name} has no robot, and so no odometry.")
    return recipe if "hardware" in recipe.presets else _without_odometry(recipe)


def _without_odometry(recipe: Recipe) -> Recipe:
    assert isinstance(recipe, RobotRecipe)
    task = recipe.task
    unsensed = (terms.RootHeight, terms.RootLinVel)
    dropped = (terms.ReferenceDrift, terms.ReferenceSlip)
    observations = {name: t for name, t in task.observations.items() if not isinstance(t, unsensed + dropped)}
    observations |= {n: replace(t, group=PRIVILEGED) for n, t in task.observations.items() if isinstance(t, unsensed)}
    blind = {"horizontal": False}
    return replace(recipe, task=replace(task, observations=observations)).with_terms(
        rewards={name: blind for name, term in task.rewards.items() if isinstance(term, terms.TrackRootPosition)},
        terminations={name: blind for name, term in task.terminations.items() if isinstance(term, terms.Drift)},
        randomizations={"action_lag": terms.ActionLag(share=1.0), "sensor_noise": terms.SensorNoise(scale=1.0)},
    )


def hardware(recipe: Recipe) -> Recipe:
    """Only a real robot's sensors, with history. Its delays, biases, motors and payloads. Costs on wear."""
    require(isinstance(recipe, RobotRecipe), f"{recipe.name} has no robot. Drop --hardware.")
    return for_hardware(_without_odometry(recipe))


def plain_layout(recipe: Recipe) -> Recipe:
    """A tracker sees only what every runtime builds, with no memory, and acts on top of the standing pose."""
    require(is_tracker(recipe), f"--plain-layout is a layout of g1-track, and not of {recipe.name}. Drop it.")
    return in_plain_layout(no_odometry(recipe))


def rough(recipe: Recipe) -> Recipe:
    """Generated terrain with a curriculum. The actor is blind to it."""
    require(isinstance(recipe, RobotRecipe), f"{recipe.name} has no robot, and so no terrain.")
    assert isinstance(recipe, RobotRecipe)
    heights = [name for name, term in recipe.task.observations.items() if isinstance(term, terms.RootHeight)]
    return recipe.replace(task={"terrain": recipe.task.terrain or terms.Terrain()}).with_terms(
        starts={"terrain": terms.TerrainCurriculum()},
        observations={name: {"group": PRIVILEGED} for name in heights},
    )


def height_scan(recipe: Recipe) -> Recipe:
    """The actor sees the ground about it, through the command "height_scan"."""
    return recipe.with_terms(
        commands={"height_scan": terms.HeightScan()},
        observations={"height_scan": terms.CommandValues(command="height_scan", group="terrain", noise=0.01)},
    )


PRESETS: dict[str, Callable[[Recipe], Recipe]] = {
    "finetune": finetune,
    "overlap": overlap,
    "library": library,
    "gpu": gpu,
    "on-policy": on_policy,
    "no-critic": no_critic,
    "no-odometry": no_odometry,
    "hardware": hardware,
    "plain-layout": plain_layout,
    "rough": rough,
    "height-scan": height_scan,
    "corpus": corpus,
    "world-model": world_model,
}
"""In the order in which they apply."""

TASK_PRESETS = ("no-odometry", "hardware", "plain-layout", "rough", "height-scan", "corpus")
"""Those that change the task. No rule chooses them, and they also change a task that `init` brings."""


def with_presets(recipe: Recipe, names: Iterable[str]) -> Recipe:
    wanted = list(names)
    for name in wanted:
        require_known(name, PRESETS, "preset")
    for name in (name for name in PRESETS if name in wanted):
        recipe = replace(PRESETS[name](recipe), presets=tuple(dict.fromkeys([*recipe.presets, name])))
    return recipe


def chosen_presets(draft: Recipe, on_gpu: bool, is_library: Callable[[], bool]) -> list[str]:
    """Return the presets that suit `draft`, which is the recipe with the user's changes and no preset."""
    if isinstance(draft, GymRecipe):
        suits = {"on-policy": draft.algorithm.estimator != "vtrace", "no-critic": not draft.algorithm.use_critic}
    else:
        tracks = is_tracker(draft)
        suits = {
            "finetune": tracks and draft.init is not None,
            "overlap": tracks and draft.overlap,
            "library": tracks and is_library(),
            "gpu": on_gpu,
        }
    return [name for name in suits if suits[name]]


def is_tracker(recipe: Recipe) -> bool:
    return isinstance(recipe, GaussianRecipe) and "reference" in recipe.task.commands


def _general_student(recipe: RobotRecipe) -> RobotRecipe:
    """A larger latent, and no command: a velocity says little of most motions."""
    guided = {"decoder_dims": (384, 256), "guide": getattr(recipe, "teacher", None)}
    changes: dict[str, dict[str, Any]] = {
        "tokens": {"tokens": {"num_tokens": 10, "encoder_dims": (128,), **guided}},
        "vae": {
            "vae": {"latent_dim": 32, "posterior_dims": (128,), "intent_size": 12, **guided},
            "algorithm": {"kl_coef": (1e-4, 5e-4, 0.3)},
        },
        # With no clip to go by, a prior that drove much would stray, and learn mostly corrections and falls.
        "prior": {
            "prior": {"hidden_dims": (384, 192), "intent_size": 12},
            "algorithm": {"teacher_share": (1.0, 0.7, 0.2)},
            "task": {"commands": {"reference": {"failure_share": 0.0, "speeds": (), "restyle": 0.0}}},
            "env": {"episode_seconds": 20.0},
        },
    }
    recipe = recipe.replace(num_envs=512, steps_per_env=8, algorithm={"in_radians": True, "num_learning_epochs": 2})
    recipe = recipe.replace(**changes[recipe.agent])
    if recipe.agent != "tokens":
        label = terms.CommandValues(command="intent", group="intent")
        recipe = recipe.with_terms(commands={"intent": terms.ClipIntent()}, observations={"intent": label})
    if "command" not in recipe.task.commands:
        return recipe
    return recipe.with_terms(commands={"command": None}, observations={"command": None})


def _small_updates(recipe: Recipe, num_envs: int) -> Recipe:
    algorithm = {"learning_rate": 1.5e-3, "critic_boost": 1.0}
    return recipe.replace(num_envs=num_envs, steps_per_env=16, algorithm=algorithm, max_kl=0.04)
