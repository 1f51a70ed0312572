"""Scores of any task, from its own episodes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rl_ext.console import notify
from rl_ext.envs.judging import Judge, Verdict
from rl_ext.envs.robot_env import RobotEnv
from rl_ext.envs.state import State
from rl_ext.envs.term import PRIVILEGED, Missing
from rl_ext.motion.clip import Clip
from rl_ext.policy.controller import Controller
from rl_ext.policy.outcomes import DIVERGED, Outcomes
from rl_ext.policy.progress import Progress
from rl_ext.policy.rollout import fine_physics
from rl_ext.policy.soles import with_whole_soles
from rl_ext.policy.tape import Tape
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
    world = with_whole_soles(controller.world)
    env = RobotEnv(cfg, task, world, clips, Placement.choose("cpu"), count, training=False)
    env.resume(1.0, controller.interface.statistics)
    return env


def act(controller: Controller, env: RobotEnv) -> tuple[torch.Tensor, ...]:
    noise = torch.rand(env.num_envs, controller.noise_size) if controller.noise_size else None
    return controller.act(env.get_observations(), noise)


def run_episodes(
    controller: Controller, clips: Sequence[Clip], trials: int, title: str, tape: Tape | None = None
) -> tuple[dict[str, Any], Outcomes]:
    """Return the share of `trials` first episodes that no failure ends, and the means that training logs."""
    env = own_env(controller, clips, trials)
    witness = _Witness(env.judge)
    env.judge = witness
    longest = min(env.max_episode_length, _LONGEST_EPISODE)
    progress = Progress(title, longest)
    outcomes = Outcomes(trials)
    running = np.ones(trials, bool)
    lived = 0
    if tape:
        tape.append(env.sim.qpos.numpy(), running)
    for step in range(1, longest + 1):
        _, _, dones, _ = env.step(act(controller, env)[0])
        progress.advance()
        lived += int(running.sum())
        outcomes.note(DIVERGED, running & env.broken.numpy(), step)
        for name, ended in zip(witness.terminations, witness.ends.T, strict=True):
            if name in witness.failure_causes:
                outcomes.note(name, running & ended, step)
        if tape:
            tape.append(witness.qpos, running & ~env.broken.numpy())
        running &= ~dones.numpy()
        if not running.any():
            break
    means = {name: mean for name, mean in env.report().items() if name.startswith(("Reward/", "Task/"))}
    del means["Task/floored"]
    return {
        **outcomes.success(),
        "episode_seconds": lived * env.scene.dt / trials,
        "diverged": sum(failure.rule == DIVERGED for failure in outcomes.failures),
        **means,
        **outcomes.report(longest),
    }, outcomes


class _Witness(Judge):
    """A judge that keeps what it last saw, which the environment's reset wipes before `step` returns."""

    qpos: np.ndarray  # [N, nq]
    ends: np.ndarray  # [N, terminations]

    def __init__(self, judge: Judge) -> None:
        vars(self).update(vars(judge))

    def __call__(self, state: State) -> Verdict:
        verdict = super().__call__(state)
        self.qpos = state.qpos.numpy().copy()
        self.ends = verdict.ends.numpy()
        return verdict
