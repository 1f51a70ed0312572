"""Scores of any task, from its own episodes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from rl_ext.console import notify
from rl_ext.envs.robot_env import RobotEnv
from rl_ext.envs.term import PRIVILEGED, Missing
from rl_ext.motion.clip import Clip
from rl_ext.policy.controller import Controller
from rl_ext.policy.rollout import fine_physics
from rl_ext.sim.placement import Placement

_LONGEST_EPISODE = 10_000  # Steps.


def own_env(controller: Controller, clips: Sequence[Clip], count: int) -> RobotEnv:
    """Return the policy's task in fine physics, without the rewards and randomizations whose code is absent."""
    recipe = controller.recipe
    task = recipe.play_task
    present: dict[str, Any] = {}
    for part in ("rewards", "randomizations"):
        terms = getattr(task, part)
        present[part] = {name: term for name, term in terms.items() if not isinstance(term, Missing)}
        for name in terms.keys() - present[part].keys():
            notify(f"Left out of the {part}: {name!r}. {terms[name].advice()}")
    observations = {name: term for name, term in task.observations.items() if term.group != PRIVILEGED}
    task = replace(task, observations=observations, **present)
    cfg = replace(recipe.env, sim=fine_physics(recipe.env.sim))
    env = RobotEnv(cfg, task, controller.world, clips, Placement.choose("cpu"), count, training=False)
    env.progress.fill_(1)
    return env


def act(controller: Controller, env: RobotEnv) -> tuple[torch.Tensor, ...]:
    noise = torch.rand(env.num_envs, controller.noise_size) if controller.noise_size else None
    return controller.act(env.get_observations(), noise)


def run_episodes(controller: Controller, clips: Sequence[Clip], trials: int) -> dict[str, Any]:
    """Return the share of `trials` first episodes that no failure ends, and the means that training logs."""
    env = own_env(controller, clips, trials)
    running = torch.ones(trials, dtype=torch.bool)
    failed = torch.zeros_like(running)
    diverged = torch.zeros_like(running)
    steps = 0
    for _ in range(_LONGEST_EPISODE):
        _, _, dones, extras = env.step(act(controller, env)[0])
        steps += int(running.sum())
        diverged |= running & env.broken
        failed |= running & dones & ~extras["time_outs"]
        running &= ~dones
        if not running.any():
            break
    means = {name: mean for name, mean in env.report().items() if name.startswith(("Reward/", "Task/"))}
    del means["Task/floored"]
    return {
        "success": (~failed & ~diverged).float().mean().item(),
        "episode_seconds": steps * env.scene.dt / trials,
        "diverged": int(diverged.sum()),
        **means,
    }
