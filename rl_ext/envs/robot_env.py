"""rsl_rl's `VecEnv` over batched physics and a task."""

from typing import Any

import torch
from rsl_rl.env import VecEnv
from tensordict import TensorDict
from torch import Tensor

from rl_ext.cuda_graph import Graphed
from rl_ext.envs.env_cfg import EnvCfg
from rl_ext.envs.task import ACTION_LIMIT, Task, Worlds, uniform
from rl_ext.sim.protocol import Sim, Variation
from rl_ext.sim.robot import CONTROL_DT

_DRAW_EVERY = 16  # Steps. Starts and pushes are drawn in bulk, so that a reset is only a masked copy.
_SPEED_LIMIT = 500.0  # m/s or rad/s, past which a world counts as diverged.
_REWARD_SCALE = 0.1  # Tasks pay at most 1 a step. This keeps values near 1.


class RobotEnv(VecEnv):
    """Observation groups are those of the task's interface, and "privileged" for the critic.

    `extras` holds "time_outs" and "final_obs". A world that diverges is restarted as a time-out that repeats its
    last observation and reward, so nothing non-finite leaves the environment.
    """

    cfg: EnvCfg
    device: torch.device

    def __init__(self, cfg: EnvCfg, sim: Sim, task: Task) -> None:
        self.cfg, self.sim, self.device = cfg, sim, sim.qpos.device
        self.task = task.to(self.device)
        self.num_envs, self.num_actions = sim.ctrl.shape
        self.max_episode_length = max(1, round(cfg.episode_seconds / CONTROL_DT))
        self._steps = 0
        self._actions = torch.zeros_like(sim.ctrl)
        self._rewards = sim.qpos.new_zeros(self.num_envs)
        self._causes = (*task.failure_causes, "diverged", "overflow", "time_out")
        self._totals = sim.qpos.new_zeros(len(self._causes) + len(task.metric_names) + 2)
        spreads = [0.0] * 3 + [0.01] * (4 + self.num_actions), [0.0] * 3 + [0.2] * 3 + [0.5] * self.num_actions
        self._sensor_noise = [cfg.sensor_noise * sim.qpos.new_tensor(spread) for spread in spreads]
        self._push_spread = cfg.push_speed * sim.qpos.new_tensor([1, 1, 0.4, 1, 1, 1])

        # Friction, added mass, centre of mass (3) and delay, each from -1 to 1.
        self._traits = uniform(sim.qpos.new_ones(6), self.num_envs)
        self._apply_traits()
        self._starts = self._draw_starts()
        self.worlds = {name: value.clone() for name, value in self._starts.items()}
        self.worlds |= {"qpos": sim.qpos, "qvel": sim.qvel}
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long, device=self.device)
        self._everyone = torch.ones(self.num_envs, dtype=torch.bool, device=self.device)
        self._restart(self._everyone, self._starts)
        self._apply_actions = Graphed(self._write_targets, self.device)
        self._finish_step = Graphed(self._judge_and_restart, self.device)

    @property
    def episode_length_buf(self) -> Tensor:
        return self.worlds["age"]

    @episode_length_buf.setter
    def episode_length_buf(self, ages: Tensor) -> None:
        self.worlds["age"].copy_(ages)  # rsl_rl assigns a new tensor, which a CUDA graph would not see.

    def get_observations(self) -> TensorDict:
        return self._groups(self.worlds["obs"].clone())

    @torch.no_grad()
    def step(self, actions: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict[str, Any]]:
        self._steps += 1
        if self._steps % _DRAW_EVERY == 0:
            for name, value in self._draw_starts().items():
                self._starts[name].copy_(value)
            self._push()
        torch.clamp(actions, -ACTION_LIMIT, ACTION_LIMIT, out=self._actions)
        self._apply_actions()
        self.sim.step()
        results = self._finish_step()
        final_obs, dones, time_outs = (r.clone() for r in results) if self.device.type == "cuda" else results
        extras = {"time_outs": time_outs, "final_obs": self._groups(final_obs)}
        return self.get_observations(), self._rewards.clone(), dones, extras

    def clone_states(self, sources: Tensor) -> TensorDict:
        """Give world i the whole state of world `sources[i]`, and return the new observations."""
        self._traits.copy_(self._traits[sources])
        self._apply_traits()
        self._restart(self._everyone, {name: value[sources] for name, value in self.worlds.items()})
        return self.get_observations()

    def report(self) -> dict[str, float]:
        """Return means since the last call: the task's metrics, and how often a step ends an episode, by cause."""
        *totals, steps = self._totals.tolist()
        self._totals.zero_()
        names = [
            *(f"End/{cause}" for cause in self._causes),
            *(f"Task/{n}" for n in (*self.task.metric_names, "reward")),
        ]
        return {name: total / max(steps, 1) for name, total in zip(names, totals, strict=True)}

    def _write_targets(self) -> None:
        worlds = self.worlds
        targets, memory = self.task.interface.act(self._actions, worlds["qpos"], worlds["memory"], worlds["goal"])
        worlds["memory"].copy_(memory)
        if self.cfg.action_delay:
            lag = self.cfg.action_delay * (self._traits[:, 5:] + 1) / 2
            torch.lerp(targets, worlds["targets"], lag, out=self.sim.ctrl)
            worlds["targets"].copy_(targets)
        else:
            self.sim.ctrl.copy_(targets)

    def _judge_and_restart(self) -> tuple[Tensor, Tensor, Tensor]:
        worlds = self.worlds
        worlds["age"] += 1
        outcome = self.task.advance(worlds, self.sim)
        jerk = (self._actions - worlds["actions"]).square_().mean(1) * (worlds["age"] > 1)
        rewards = (outcome.rewards - self.cfg.action_rate_cost * jerk).clamp_(min=0)  # Falling must never pay.
        worlds["actions"].copy_(self._actions)
        worlds["goal"].copy_(self.task.goal(worlds))
        obs = self._observe(worlds)

        diverged, overflow = self.sim.faults()
        diverged = diverged | ~(worlds["qvel"].abs().amax(1) + 0 * (obs.sum(1) + rewards) < _SPEED_LIMIT)
        broken = diverged | overflow
        failures = outcome.failures & ~broken[:, None]
        failed = failures.any(1)
        ran_out = (outcome.finished | (worlds["age"] >= self.max_episode_length)) & ~(failed | broken)
        time_outs = ran_out | broken
        dones = failed | time_outs
        self.sim.copy_rows(broken, [(obs, worlds["obs"])])
        torch.where(broken, self._rewards, _REWARD_SCALE * rewards, out=self._rewards)

        ends = torch.stack([diverged, overflow, ran_out], 1)
        tally = torch.cat([failures, ends, outcome.metrics, rewards[:, None], self._everyone[:, None]], 1)
        self._totals += tally.nan_to_num_(0, 0, 0).sum(0)
        worlds["obs"].copy_(obs)
        self._restart(dones, self._starts)
        return obs, dones, time_outs

    def _observe(self, worlds: Worlds) -> Tensor:
        """Return all observation groups side by side, [N, features]."""
        qpos, qvel = worlds["qpos"], worlds["qvel"]
        if self.cfg.sensor_noise:
            qpos = qpos + uniform(self._sensor_noise[0], self.num_envs)
            qvel = qvel + uniform(self._sensor_noise[1], self.num_envs)
        groups = self.task.interface.observe(qpos, qvel, worlds["memory"], worlds["goal"]) | self.task.teaching(worlds)
        hidden = [*self.task.privileged(worlds), self._traits]
        self._widths = {name: group.shape[1] for name, group in groups.items()}
        self._widths["privileged"] = sum(part.shape[1] for part in hidden)
        return torch.cat([*groups.values(), *hidden], 1)

    def _groups(self, obs: Tensor) -> TensorDict:
        groups = dict(zip(self._widths, obs.split_with_sizes(list(self._widths.values()), 1), strict=True))
        return TensorDict(groups, batch_size=[self.num_envs])

    def _draw_starts(self) -> Worlds:
        starts = self.task.draw_starts(self.num_envs)
        starts["memory"] = self._actions.new_zeros(self.num_envs, self.task.interface.memory_size)
        starts["actions"] = torch.zeros_like(self._actions)
        starts["age"] = torch.zeros_like(self._rewards, dtype=torch.long)
        if self.cfg.action_delay:
            starts["targets"] = starts["qpos"][:, 7:].clone()
        starts["goal"] = self.task.goal(starts).clone()
        starts["obs"] = self._observe(starts)
        return starts

    def _restart(self, mask: Tensor, starts: Worlds) -> None:
        self.sim.reset(mask, starts["qpos"], starts["qvel"])
        rest = [(value, starts[name]) for name, value in self.worlds.items() if name not in ("qpos", "qvel")]
        self.sim.copy_rows(mask, rest)

    def _push(self) -> None:
        pushed = torch.rand_like(self._rewards) < _DRAW_EVERY * CONTROL_DT / self.cfg.push_seconds
        self.sim.push(uniform(self._push_spread, self.num_envs) * pushed[:, None])

    def _apply_traits(self) -> None:
        cfg, traits, (low, high) = self.cfg, self._traits, self.cfg.friction
        friction = low + (high - low) * (traits[:, 0] + 1) / 2
        self.sim.vary(Variation(friction, cfg.mass_spread * traits[:, 1], cfg.com_spread * traits[:, 2:5]))
