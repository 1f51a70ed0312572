"""A trained `gym` run in its environment."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from rl_ext.envs.gym_env import make_gym_env
from rl_ext.errors import require
from rl_ext.policy.controller import load_actor
from rl_ext.policy.progress import Progress
from rl_ext.recipes.gym import GymRecipe
from rl_ext.runs.checkpoint import Checkpoint

_LONGEST_EPISODE = 10_000  # Steps, for environments that never time out.


def require_trusted(recipe: object, env_id: str | None) -> None:
    """Refuse a stored MODULE:ID unless the user has typed it too: Gymnasium would import the module."""
    if isinstance(recipe, GymRecipe) and ":" in recipe.env_id:
        require(env_id == recipe.env_id, f"This run imports code. If you trust it, add --env-id {recipe.env_id}")
    else:
        require(env_id in (None, getattr(recipe, "env_id", None)), f"This run did not learn {env_id}. Drop --env-id.")


class GymPolicy:
    """Takes the likeliest actions in `num_envs` environments."""

    def __init__(self, checkpoint: Checkpoint, num_envs: int, seed: int = 0, render_mode: str | None = None) -> None:
        assert isinstance(checkpoint.recipe, GymRecipe)
        self.env = make_gym_env(checkpoint.recipe.env_id, num_envs, seed, render_mode)
        self.actor = load_actor(checkpoint, self.env.get_observations(), self.env.num_actions).requires_grad_(False)

    def first_episodes(self) -> Iterator[Tensor]:
        """Step until each environment has ended once. Yield the rewards, which are 0 after that end."""
        running = torch.ones(self.env.num_envs, dtype=torch.bool)
        for _ in range(_LONGEST_EPISODE):
            _, rewards, dones, _ = self.env.step(self.actor(self.env.get_observations()))
            self.actor.reset(dones)
            yield rewards * running
            running &= ~dones
            if not running.any():
                return

    def scores(self, title: str | None = None) -> dict[str, float]:
        """With a `title`, report progress under it."""
        progress = Progress(title, min(int(self.env.max_episode_length), _LONGEST_EPISODE)) if title else None
        returns = np.zeros(self.env.num_envs)
        for rewards in self.first_episodes():
            returns += rewards.numpy()
            if progress:
                progress.advance()
        return {"mean_return": float(returns.mean()), "return_std": float(np.std(returns))}
