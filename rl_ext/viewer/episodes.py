"""A task that makes all its own commands, played in the environment that `eval` scores it in."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from rl_ext.envs.robot_env import RobotEnv
from rl_ext.envs.task_cfg import TaskCfg
from rl_ext.envs.term import PRIVILEGED
from rl_ext.motion.clip import Clip
from rl_ext.policy.controller import Controller
from rl_ext.policy.rollout import fine_physics
from rl_ext.policy.soles import with_whole_soles
from rl_ext.sim.placement import Placement
from rl_ext.sim.protocol import Sim
from rl_ext.viewer.driver import Driver
from rl_ext.viewer.playback import RobotPlayback, one_line


class TaskDriver(Driver):
    """Episodes begin with the task's starts and end with its terminations. Each failure counts as a fall."""

    def __init__(self, controller: Controller, clips: Sequence[Clip]) -> None:
        super().__init__(controller)
        cfg = replace(controller.recipe.env, sim=fine_physics(controller.recipe.env.sim))
        placement = replace(Placement.choose("cpu"), threads=1)
        world = with_whole_soles(controller.world)
        self.env = RobotEnv(cfg, _played(controller), world, clips, placement, 1, training=False)
        self.env.progress.fill_(1)

    @property
    def sim(self) -> Sim:
        return self.env.sim

    def step(self) -> list[str]:
        """Act once. If that ended the episode, the next one has begun: return the names of its ends."""
        size = self.controller.noise_size
        actions, *latent = self.controller.act(self.env.get_observations(), torch.rand(1, size) if size else None)
        self.latents.extendleft(each[0].numpy() for each in latent)
        _, _, done, extras = self.env.step(actions)
        logged = self.env.report()
        if not done:
            return []
        self.latents.clear()
        if self.env.broken or not extras["time_outs"]:
            self._count_fall()
        ends = [name.removeprefix("End/") for name, share in logged.items() if name.startswith("End/") and share]
        return [name for name in ends if name != "time_out"] or ["time out"]

    def abandon(self) -> None:
        """Begin the next episode now."""
        self.env.episode_length_buf = torch.tensor([self.env.max_episode_length])
        self.env.step(torch.zeros(1, self.env.num_actions))
        self.env.report()
        self.latents.clear()

    def _built_on(self, controller: Controller) -> list[object]:
        return [*super()._built_on(controller), _played(controller)]


class EpisodePlayback(RobotPlayback):
    """One episode after another."""

    driver: TaskDriver
    fall_name = "failures"

    def __init__(self, controller: Controller, clips: Sequence[Clip] = ()) -> None:
        self.driver = TaskDriver(controller, clips)
        super().__init__(controller.robot)
        self.episode = 0
        self._begin(last="")

    def restart(self) -> None:
        self.driver.abandon()
        self._begin(last="")

    def step(self) -> None:
        ends = self.driver.step()
        self.frame += 1
        self.qpos = self.driver.qpos
        if ends:
            self._begin(last=f"   last: {one_line(', '.join(ends))} at {self.frame * self.dt:.2f} s")

    def tour(self) -> Iterator[None]:
        episode = self.episode
        while self.episode == episode:
            yield
            self.step()

    def caption(self) -> str:
        return f"episode {self.episode}   {self.frame * self.dt:.2f} s{self._last}"

    def _begin(self, last: str) -> None:
        self.episode += 1
        self.frame = 0
        self.qpos = self.driver.qpos
        self._last = last


def _played(controller: Controller) -> TaskCfg:
    """Return the task without what only learning needs, whose code may be absent."""
    task = controller.recipe.play_task
    observations = {name: term for name, term in task.observations.items() if term.group != PRIVILEGED}
    return replace(task, rewards={}, randomizations={}, observations=observations)
