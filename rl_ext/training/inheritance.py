"""Weights that pass from a stored run to a new one, or to the same run under other settings."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from rl_ext.envs.robot_env import RobotEnv
from rl_ext.errors import UsageError, require
from rl_ext.motion.reference import standing_clip
from rl_ext.policy.controller import check_stored_meaning
from rl_ext.recipes.gaussian import GaussianRecipe
from rl_ext.recipes.plain import to_data
from rl_ext.recipes.recipe import Recipe, RobotRecipe
from rl_ext.recipes.steering import LatentSteerRecipe
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.runs.motions import follows_clips
from rl_ext.sim.placement import Placement
from rl_ext.sim.world import World
from rl_ext.training.runner import Runner

Columns = Mapping[str, Mapping[str, int]]

_USUAL_RECIPES = {
    "ppo": "g1-track",
    "tokens": "g1-tokens",
    "prior": "g1-prior",
    "token-ppo": "g1-steer",
    "vae": "g1-vae",
    "vae-ppo": "g1-vae-steer",
}
# The normaliser and the first layer that read the observations, in a plain network, a token prior and a VAE's prior.
_READERS = (
    ("obs_normalizer", "mlp.0"),
    ("prior.inputs.normalizer", "prior.trunk.0"),
    ("prior.inputs.normalizer", "prior.mlp.0"),
)
_PLANNERS = (("prior.inputs.planner.inputs.normalizer", "prior.inputs.planner.mlp.0"),)
_SAME_COLUMNS = {"rl_ext:WalkingClock": "rl_ext:GaitClock"}  # A walker keeps its gait under --hardware.
_LEAST_DEVIATION = 0.1  # Of a new column. The first observations hold less variety than later ones.


def require_fit(recipe: Recipe, source: Recipe | None, init: str | None) -> None:
    """Refuse a missing `init`, or one whose weights are of no use to `recipe`."""
    usual = " or ".join(_USUAL_RECIPES[agent] for agent in recipe.starts_from) or recipe.name
    if source is None:
        require(not recipe.starts_from, f"{recipe.name} starts from a {usual} run. Give it with --init.")
        return
    fits = source.actor_kind in (recipe.starts_from or [recipe.actor_kind])
    if fits and isinstance(recipe, RobotRecipe) and isinstance(source, GaussianRecipe):
        fits = follows_clips(source.task) == follows_clips(recipe.task)
    require(fits, f"{recipe.name} starts from a {usual} run, but {init} is a {source.name} run.")


def require_same_networks(recipe: Recipe, source: Recipe, flag: str, free: Sequence[str] = ()) -> None:
    needed = (source if source.agent == recipe.agent else recipe.continuing(source)).weight_shapes()
    for path, value in recipe.weight_shapes().items():
        same = value == needed[path] or path.partition(".")[0] in free
        require(same, f"The weights of {flag} need {path} = {needed[path]}, not {value}. Drop that setting.")
    if isinstance(recipe, RobotRecipe) and isinstance(source, RobotRecipe) and not isinstance(source, GaussianRecipe):
        same = recipe.task.action.base == source.task.action.base
        require(same, f"The decoder of {flag} acts on task.action.base = {source.task.action.base}. Drop that setting.")


def stored_columns(checkpoint: Checkpoint) -> Columns:
    """Return the width of each term in each group of a robot's run."""
    if layout := checkpoint.data["layout"]:
        return layout["groups"]
    recipe = checkpoint.recipe
    assert isinstance(recipe, RobotRecipe)
    with torch.random.fork_rng([]):
        clips = [standing_clip(checkpoint.robot)]
        placement = Placement.choose("cpu", threads=1)
        return RobotEnv(recipe.env, recipe.task, World(checkpoint.robot), clips, placement, 1, training=False).columns


def check_kept_terms(source: Checkpoint, recipe: RobotRecipe) -> None:
    """Refuse an observation that `recipe` takes over by name, if its code no longer gives what it gave."""
    assert isinstance(source.recipe, RobotRecipe)
    before = to_data(source.recipe.task.observations)
    kept = [name for name, term in recipe.task.observations.items() if before.get(name, {}).get("kind") == term.kind]
    check_stored_meaning(source, kept)


def initialise(runner: Runner, source: Checkpoint) -> list[str]:
    """Give a new run the weights of `source`. Return what a user should hear of how they were fitted."""
    recipe = runner.recipe
    data = dict(source.data)
    notices: list[str] = []
    if isinstance(recipe, GaussianRecipe | LatentSteerRecipe) and isinstance(runner.env, RobotEnv):
        notices = _match_columns(data, source, recipe, runner.env)
    try:
        recipe.initialise(runner.alg, data)
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()[:200]
        raise UsageError(f"--init has other observations or actions than this run: {cause}") from None
    if (init_std := getattr(recipe, "init_std", None)) is not None:
        log_std = getattr(runner.alg.actor.distribution, "log_std_param", None)
        if log_std is not None:
            log_std.data.fill_(math.log(init_std))
            notices.append(f"Its exploration starts again at {init_std}.")
    return notices


def _match_columns(data: dict[str, Any], source: Checkpoint, recipe: RobotRecipe, env: RobotEnv) -> list[str]:
    """Fit the first layers in `data` to the new columns. A new one has zero weights; a lost one stays at its mean."""
    old = source.recipe
    assert isinstance(old, RobotRecipe)
    old_columns = stored_columns(source)
    obs = env.get_observations().cpu()
    groups = {"actor": (old.chooser_groups, recipe.chooser_groups)}
    if isinstance(recipe, GaussianRecipe):
        if "critic_state_dict" in data and recipe.agent == old.agent:
            groups["critic"] = (old.task.critic_groups, recipe.task.critic_groups)
    else:
        decoded = [
            list(_labels(columns, ["state"], each)) for columns, each in ((old_columns, old), (env.columns, recipe))
        ]
        require(decoded[0] == decoded[1], 'The decoder of --init reads the group "state" as it was. Use another group.')
    notices = []
    for model, (old_groups, new_groups) in groups.items():
        before = list(_labels(old_columns, old_groups, old))
        after = list(_labels(env.columns, new_groups, recipe))
        if before == after:
            continue
        seen = torch.cat([obs[group] for group in new_groups], 1)
        readers = _PLANNERS if getattr(recipe, "planner_dims", ()) else _READERS
        data[f"{model}_state_dict"] = _rearranged(data[f"{model}_state_dict"], readers, before, after, seen)
        for what, these, those in (("New to", after, before), ("Lost from", before, after)):
            absent = set(these) - set(those)
            if names := dict.fromkeys(label[0] for label in these if label in absent):
                notices.append(f"{what} the {model}: {', '.join(names)}.")
    return notices


def _labels(columns: Columns, groups: Sequence[str], recipe: RobotRecipe) -> Iterator[tuple]:
    """Yield what each column holds: the term's name and kind, the frame's width, its age in steps, and the index."""
    terms = to_data(recipe.task.observations)
    for group in groups:
        for name, width in columns[group].items():
            term = terms.get(name, {})  # A randomization's draws are no observation.
            history = term.get("history", 1)
            kind = _SAME_COLUMNS.get(term.get("kind"), term.get("kind"))
            for age in reversed(range(history)):
                for index in range(width // history):
                    yield name, kind, width // history, age, index


def _rearranged(
    weights: Mapping[str, Tensor], readers: Sequence[tuple[str, str]], before: list, after: list, seen: Tensor
) -> dict[str, Tensor]:
    """`seen` [N, columns] are observations, which give the new columns their first statistics."""
    position = {label: column for column, label in enumerate(before)}
    is_kept = torch.tensor([label in position for label in after])
    # An older frame of a kept term has the statistics of its newest. At rest, first observations would understate them.
    kin = [position.get(label, position.get((*label[:3], 0, label[4]))) for label in after]
    has_kin = torch.tensor([column is not None for column in kin])
    sources = torch.tensor([column or 0 for column in kin])
    deviation = seen.std(0, correction=0)
    deviation = deviation.clamp(min=_LEAST_DEVIATION).where(deviation > 0, 1.0)  # A clock starts alike everywhere.
    statistics = {"_mean": seen.mean(0), "_var": deviation.square(), "_std": deviation}
    layers = [f"{layer}.{weight}" for _, layer in readers for weight in ("weight", "adapter.0.weight")]
    fresh = dict.fromkeys(layers, (is_kept, torch.zeros(())))
    fresh |= {f"{owner}.{name}": (has_kin, value) for owner, _ in readers for name, value in statistics.items()}
    fitted = {key: weights[key][:, sources].where(*choice) for key, choice in fresh.items() if key in weights}
    return dict(weights) | fitted
