"""Settings are applied once, in this order: the recipe's function, its presets, `init`, the config file, changes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from rl_ext.configs import canonical, recipe_named, recipe_names
from rl_ext.configs.builtin import with_agent_for
from rl_ext.configs.presets import LIBRARY_SECONDS, TASK_PRESETS, chosen_presets, with_presets
from rl_ext.configs.world_model import suits_world_model, with_smooth_terms
from rl_ext.console import notify
from rl_ext.errors import require
from rl_ext.policy.gym_policy import require_trusted
from rl_ext.recipes import stored_recipe
from rl_ext.recipes.gaussian import GaussianRecipe
from rl_ext.recipes.gym import GymRecipe
from rl_ext.recipes.learning import PPOCfg
from rl_ext.recipes.old_settings import translated
from rl_ext.recipes.plain import NONE
from rl_ext.recipes.recipe import LIMITS, Recipe, RobotRecipe
from rl_ext.recipes.toml import read_config
from rl_ext.recipes.world_model import WorldModelRecipe
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.runs.migrations import FORMAT
from rl_ext.runs.motions import follows_clips, load_motions
from rl_ext.runs.run_folder import folder_of, open_run
from rl_ext.sim.hardware import HardwareCfg
from rl_ext.sim.robot import Robot
from rl_ext.tasks.robots import load_robot
from rl_ext.training.inheritance import require_fit
from rl_ext.world_model.settings import WorldModelCfg

Changes = dict[str, Any]

RUN_OPTIONS = ("out", "resume", "device", "backend", "threads", "logger")
"""Keys of a config file that say where and how a recipe runs, and are no part of it."""

SWITCHES = {"odometry": ("no-odometry", False), "hardware": ("hardware", True), "plain_layout": ("plain-layout", True)}
"""Each switch's preset, and the value that asks for it."""

LEARNERS = ("ppo", "world-model")


def compose(
    name: str | None,
    config: Path | None,
    presets: Sequence[str] | None,
    on_gpu: Callable[[], bool],
    changes: Mapping[str, Any],
    resumed: Checkpoint | None = None,
) -> Recipe:
    """Return a recipe. That of a `resumed` run takes the place of the function, the presets and `init`."""
    file = read_config(config) if config else {}
    require("import" not in file, f"A config runs no code. Drop import from {config}, and type --import.")
    file = {key: value for key, value in file.items() if key not in RUN_OPTIONS}
    named = file.get("recipe")
    same = None in (name, named) or canonical(str(named)) == canonical(str(name))
    require(same, f"{config} is a config of {named}, not of {name}. Drop the recipe's name.")
    name = name or named or (resumed.recipe.name if resumed else None)
    require(name, f"Name a recipe first: {', '.join(recipe_names())}.")
    if presets is None and file.get("presets") == []:
        presets = ()
    layers = [translated(changes)]
    asked = _asked_presets(layers)
    base: Recipe | None
    if "format" in file:
        layers.insert(0, {key: file.pop(key) for key in ("presets", "learner", *SWITCHES) if key in file})
        asked = _asked_presets(layers[:1]) | asked
        base = _whole(file, config)
    else:
        layers.insert(0, translated({key: value for key, value in file.items() if key != "recipe"}))
        asked = _asked_presets(layers[:1]) | asked
        base = _to_resume(resumed.recipe, str(name)) if resumed else None
    for layer in layers:
        require("name" not in layer, "A recipe's name is not a setting. Drop it.")
    wanted = [*(presets or ()), *(preset for preset in asked if asked[preset])]

    if base:
        keeps_learner = "world-model" not in wanted or isinstance(base, WorldModelRecipe)
        require(keeps_learner, "These settings come from a run of PPO. To change its learner, start anew with --init.")
        recipe = _changed(with_presets(base, set(wanted) - set(base.presets)), layers, repeated=True)
    else:
        recipe = _new(str(name), layers, wanted, on_gpu if presets is None else None, asked.get("world-model", True))
    for preset in (preset for preset in asked if not asked[preset]):
        require(preset not in recipe.presets, f"These settings come from a run with {preset}. Start afresh to undo it.")
    if isinstance(recipe, GymRecipe) and ":" in recipe.env_id:
        require_trusted(recipe, _latest(layers[-1:], "env_id"))
    return recipe


def _asked_presets(layers: Sequence[Changes]) -> dict[str, bool]:
    """Take the switches that stand for presets out of `layers`. Return whether each is wanted or not wanted."""
    asked: dict[str, bool] = {}
    for layer in layers:
        names = layer.pop("presets", ())
        asked |= dict.fromkeys([names] if isinstance(names, str) else names, True)
        if "learner" in layer:
            learner = layer.pop("learner")
            require(learner in LEARNERS, f"--learner is {' or '.join(LEARNERS)}, not {learner!r}.")
            asked["world-model"] = learner == "world-model"
        for switch, (preset, when) in SWITCHES.items():
            if switch in layer:
                value = layer.pop(switch)
                require(isinstance(value, bool), f"{switch} is a switch: true or false, not {value!r}.")
                asked[preset] = value == when
    return asked


def _whole(file: Mapping[str, Any], path: Path | None) -> Recipe:
    """Return a run's config.toml, which takes nothing from the recipe."""
    require(file["format"] == FORMAT, f"{path} has format {file['format']!r}, and this rl_ext reads {FORMAT}.")
    return stored_recipe({key: value for key, value in file.items() if key != "format"})


def _to_resume(stored: Recipe, name: str) -> Recipe:
    """With no limits, robot or motion, a recipe keeps those of the run that it resumes."""
    require(canonical(stored.name) == canonical(name), f"--out is a {stored.name} run, not a {name} run.")
    recipe = stored.replace(**dict.fromkeys(LIMITS))
    return recipe.replace(robot=None, motion=()) if isinstance(recipe, RobotRecipe) else recipe


def _new(
    name: str, layers: Sequence[Changes], wanted: Sequence[str], on_gpu: Callable[[], bool] | None, may_model: bool
) -> Recipe:
    """`on_gpu` is None where no rule may choose presets. `may_model` is False where the user has asked for PPO."""
    pristine = recipe_named(name)
    init = _latest(layers, "init", pristine.init)
    source = None if init is None else open_run(init)
    if source:
        pristine = with_agent_for(pristine, source.recipe)
        require_fit(pristine, source.recipe, str(init))
    if source and pristine.starts_from:
        taught = "hardware" in source.recipe.presets
        require(
            taught or "hardware" not in wanted,
            f"{name} sees what its teacher saw, and {init} was trained without --hardware. Train it with that first.",
        )
        wanted = [*wanted, "hardware"] if taught and pristine.trains_like(source.recipe) else wanted
    robot = _latest(layers, "robot", getattr(pristine, "robot", None)) if isinstance(pristine, RobotRecipe) else None
    own_robot = load_robot(robot) if robot else None
    # Whoever tunes PPO means PPO, also where a world model would be chosen.
    tunes_ppo = any(_tunes_ppo(layer, strictly=source is not None) for layer in layers)
    may_model = may_model and not tunes_ppo and on_gpu is not None
    if may_model and source and isinstance(source.recipe, WorldModelRecipe) and isinstance(pristine, GaussianRecipe):
        wanted = [*wanted, "world-model"]

    def made(presets: Sequence[str]) -> Recipe:
        recipe = with_presets(pristine, presets)
        if source and init != pristine.init:  # Its function has done this for its own `init`.
            recipe = _started_from(recipe, source, has_own_clips=any("motion" in layer for layer in layers))
            recipe = with_presets(recipe, set(presets) & set(TASK_PRESETS) - set(source.recipe.presets))
            if isinstance(recipe, WorldModelRecipe) and not isinstance(source.recipe, WorldModelRecipe):
                recipe = with_smooth_terms(recipe)
        if source and "hardware" in presets and not robot and _lacks_g1_motors(source.robot):
            recipe = recipe.replace(robot="g1")
        if own_robot and own_robot.cfg.substeps:
            recipe = recipe.replace(env={"sim": {"substeps": own_robot.cfg.substeps}})
        return _changed(recipe, layers, repeated=source is not None)

    draft = made(wanted)
    if on_gpu is None:
        return draft

    @cache
    def is_library() -> bool:
        assert isinstance(draft, RobotRecipe)
        learner = own_robot or (source.robot if source else load_robot())
        clips = load_motions(draft.motion, learner, draft.reading, lambda notice: None) if draft.motion else []
        return sum(clip.duration for clip in clips) > LIBRARY_SECONDS

    uses_gpu = isinstance(draft, RobotRecipe) and on_gpu()
    chosen = [*wanted, *chosen_presets(draft, uses_gpu, is_library)]
    if may_model and not source and suits_world_model(draft, own_robot or load_robot(), is_library):
        chosen.append("world-model")
    return made(chosen)


def _tunes_ppo(changes: Changes, strictly: bool) -> bool:
    """Whether `changes` hold settings of PPO. `strictly` leaves out those that a world model has too."""
    given = {name.replace("-", "_"): value for name, value in changes.items()}
    algorithm = given.get("algorithm", {})
    names = {name.replace("-", "_") for name in algorithm} if isinstance(algorithm, Mapping) else set()
    shared = {field.name for field in fields(WorldModelCfg)} if strictly else set()
    return (
        isinstance(algorithm, PPOCfg) or bool(names - shared) or any(map(given.get, ("max_kl", "overlap", "init_std")))
    )


def _lacks_g1_motors(robot: Robot) -> bool:
    """Whether this is the G1 as a run stored it before its config had the table `hardware`."""
    return robot.cfg.hardware == HardwareCfg() and robot.same_as(load_robot())


def _started_from(recipe: Recipe, source: Checkpoint, has_own_clips: bool) -> Recipe:
    """Bring the physics and the networks' sizes, and from a run of the same recipe also its task and clips."""
    recipe = recipe.continuing(source.recipe)
    if not (isinstance(recipe, RobotRecipe) and isinstance(source.recipe, RobotRecipe)):
        return recipe
    same_recipe = canonical(recipe.name) == canonical(source.recipe.name)
    same_recipe &= recipe.actor_kind == source.recipe.actor_kind
    if same_recipe:
        recipe = replace(recipe, task=source.recipe.task, env=source.recipe.env)
        if (folder := folder_of(source)) and folder.has_clips:
            held_out = () if has_own_clips else source.recipe.held_out
            recipe = replace(recipe, motion=(str(source.path.parent.parent),), held_out=held_out)
    if same_recipe or recipe.trains_like(source.recipe):
        kept = set(TASK_PRESETS) - (set() if follows_clips(recipe.task) else {"corpus"})
        inherited = [preset for preset in source.recipe.presets if preset in kept]
        recipe = replace(recipe, presets=tuple(dict.fromkeys([*recipe.presets, *inherited])))
    return recipe


def _changed(recipe: Recipe, layers: Sequence[Changes], repeated: bool) -> Recipe:
    """`repeated` changes may be those that made a run, though the terms that they drop are gone by now."""
    for layer in layers:
        recipe = recipe.replace(**(_without_repeated_drops(layer, recipe) if repeated else layer))
    return recipe


def _without_repeated_drops(changes: Changes, recipe: Recipe) -> Changes:
    if not (isinstance(recipe, RobotRecipe) and isinstance(changes.get("task"), Mapping)):
        return changes
    task = dict(changes["task"])
    for part, entries in task.items():
        present = getattr(recipe.task, part, None)
        if isinstance(entries, Mapping) and isinstance(present, Mapping):
            dropped = [name for name, change in entries.items() if change in (None, NONE)]
            gone = [name for name in dropped if name not in present and name.replace("-", "_") not in present]
            task[part] = {name: change for name, change in entries.items() if name not in gone}
            for name in gone:
                notify(f"The run has no task.{part}.{name} to drop.")
    return changes | {"task": task}


def _latest(layers: Sequence[Changes], key: str, default: Any = None) -> Any:
    value = next((layer[key] for layer in reversed(layers) if key in layer), default)
    require(not isinstance(value, list | tuple | dict | bool), f"{key} takes one value, not {value!r}.")
    return None if value == NONE else value
