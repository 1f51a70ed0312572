"""A `gym` run, drawn by its own environment."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

import gymnasium as gym
import numpy as np

from rl_ext.envs.gym_env import GymEnv
from rl_ext.errors import UsageError, require
from rl_ext.policy.controller import load_actor
from rl_ext.policy.gym_policy import GymPolicy
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.viewer.gl import cannot_draw, choose_offscreen_gl, require_window
from rl_ext.viewer.playback import Playback


class GymPlayback(Playback):
    """One episode after another."""

    curve_names = ("reward",)

    def __init__(self, checkpoint: Checkpoint, seed: int = 0) -> None:
        super().__init__()
        choose_offscreen_gl()
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # Or pygame looks for a display, and prints errors.
        self._policy = _drawable(checkpoint, "rgb_array", seed)
        self.dt = 1 / (self._policy.env.envs.metadata.get("render_fps") or 30)
        self.episode = 0
        self._seed = seed
        self._begin(last="")
        self.image()  # Fails now, before a viewer opens.

    def image(self) -> np.ndarray:
        """Return the environment's picture, [H, W, 3]."""
        with _drawing():
            images = self._policy.env.envs.render()
        assert images
        return np.asarray(images[0], np.uint8)[..., :3]

    def step(self) -> None:
        reward = next(self._rewards, None)
        if reward is None:
            self._begin(last=f"   last return {self._return:.1f}")
            return
        self.frame += 1
        self._return += float(reward)
        self.curves.append((float(reward),))

    def restart(self) -> None:
        self._policy.env = GymEnv(self._policy.env.envs, seed=self._seed + self.episode)
        self._policy.actor.reset()
        self._begin(last="")

    def tour(self) -> Iterator[None]:
        episode = self.episode
        while self.episode == episode:
            yield
            self.step()

    def caption(self) -> str:
        return f"episode {self.episode}   return {self._return:.1f}{self._last}"

    def load(self, checkpoint: Checkpoint) -> None:
        env = self._policy.env
        self._policy.actor = load_actor(checkpoint, env.get_observations(), env.num_actions).requires_grad_(False)

    def _begin(self, last: str) -> None:
        self._rewards = self._policy.first_episodes()
        self.episode += 1
        self.frame = 0
        self._return = 0.0
        self._last = last
        self.curves.clear()


def show_gym_window(checkpoint: Checkpoint, seed: int) -> None:
    """Play in Gymnasium's own window, which keeps its own time, until Ctrl+C."""
    require_window()
    policy = _drawable(checkpoint, "human", seed)
    print("Playing in Gymnasium's window. Ctrl+C stops.", flush=True)
    with closing(policy.env.envs):
        while True:
            print(f"Return {policy.scores()['mean_return']:.1f}", flush=True)


def _drawable(checkpoint: Checkpoint, mode: str, seed: int) -> GymPolicy:
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # Or pygame turns SIGTERM into an event that nobody reads.
    with closing(GymPolicy(checkpoint, 1).env.envs) as envs:
        modes = envs.metadata.get("render_modes", ())
    require(mode in modes, f"This run's environment cannot be watched: it has no render mode {mode!r}.")
    return GymPolicy(checkpoint, 1, seed, render_mode=mode)


@contextmanager
def _drawing() -> Iterator[None]:
    try:
        yield
    except (gym.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        raise UsageError(f"Gymnasium needs another package to draw this environment: {error}") from None
    except Exception as error:  # A missing GL library raises almost anything.
        raise cannot_draw(error) from None
