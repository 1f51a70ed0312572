import functools

import pytest
import torch

from rl_ext import api
from rl_ext.runs.checkpoint import write_checkpoint
from rl_ext.runs.run_folder import open_run

TINY = {"iterations": 1, "num_envs": 8, "steps_per_env": 4}


@pytest.fixture(scope="session")
def hardware_run(tmp_path_factory, teachers):
    """Return a function from a recipe's name and switches to a one-iteration --hardware run, which must not change."""

    @functools.cache
    def make(name, plain=False, clamp=False, learner=None):
        changes = {"init": make(teachers[name])} if name in teachers else {}
        changes |= {"motion": "builtin:walk"} if name in ("g1-tokens", "g1-prior", "g1-vae") else {}
        changes |= {"plain_layout": True} if plain else {}
        changes |= {"task": {"action": {"clamp": True}}} if clamp else {}
        changes |= {"learner": learner} if learner else {}
        recipe = api.recipe(name, hardware=True, device="cpu", **TINY, **changes)
        out = api.train(recipe, out=tmp_path_factory.mktemp("runs") / name, device="cpu", threads=1).path
        if recipe.actor_kind == "ppo":
            stir(open_run(out))
        return out

    return make


def stir(checkpoint):
    """A new actor is nearly silent, which would hide a wrong input."""
    weights = checkpoint.data["actor_state_dict"]
    last = [name for name in weights if name.startswith("mlp.") and name.endswith("weight")][-1]
    # A walker's strong hidden layers would make the loop through the last action chaotic, and so amplify rounding.
    deviation = 0.05 if getattr(checkpoint.recipe.algorithm, "strong_start", False) else 1
    weights[last] = deviation * torch.randn(weights[last].shape, generator=torch.Generator().manual_seed(0))
    weights["obs_normalizer._std"].clamp_(min=0.5)
    write_checkpoint(checkpoint.path, checkpoint.data)
