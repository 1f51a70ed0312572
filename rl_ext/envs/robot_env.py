"""rsl_rl's `VecEnv` over batched physics and a task."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from rsl_rl.env import VecEnv
from tensordict import TensorDict
from torch import Tensor

from rl_ext.cuda_graph import Branches, Graphed
from rl_ext.envs.actions import ACTION_LIMIT, next_gait_phase, target_function
from rl_ext.envs.checks import check_terms
from rl_ext.envs.env_cfg import EnvCfg
from rl_ext.envs.episodes import Episodes
from rl_ext.envs.judging import Judge, Verdict
from rl_ext.envs.observer import Observer, Past
from rl_ext.envs.scene import Scene
from rl_ext.envs.state import Named, Sensed, State, blank_memory
from rl_ext.envs.task_cfg import TaskCfg
from rl_ext.envs.term import PRIVILEGED
from rl_ext.envs.variation import Variation
from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.sim.placement import Placement
from rl_ext.sim.world import World

SPEED_LIMIT = 500.0
"""m/s or rad/s, past which a world counts as diverged."""

_DRAW_EVERY = 16  # Steps. Starts and pushes are drawn in bulk, so that a reset is only a masked copy.
_REWARD_SCALE = 0.1  # Tasks pay about 1 a step at most. This keeps values near 1.

Worlds = dict[str, Tensor]
"""Everything that differs between N episodes, each entry [N, ...]."""


class RobotEnv(VecEnv):
    """A step is: action, physics, variables, rewards and terminations, statistics, commands, observations, reset.

    `extras` holds "time_outs", "final_obs" and "exhausted". A world that diverges is restarted as a time-out that
    repeats its last observation and reward, so nothing non-finite leaves the environment.
    """

    cfg: EnvCfg
    device: torch.device
    max_episode_length: int
    keeps_transitions = False
    """Whether `extras` also holds "transition": the worlds just before the physics, and what came of it."""

    def __init__(
        self,
        cfg: EnvCfg,
        task: TaskCfg,
        world: World,
        motions: Sequence[Clip],
        placement: Placement,
        num_envs: int,
        training: bool = True,
    ) -> None:
        require(task.groups, "The task has no observation for the actor.")
        self.cfg = cfg
        self.task = task
        self.device = placement.device
        self.num_envs = num_envs
        self.num_actions = len(world.robot.joint_names)
        self.scene = scene = Scene(world, motions, substeps=cfg.sim.substeps, device=self.device, training=training)
        self.max_episode_length = max(1, round(cfg.episode_seconds / scene.dt))
        self.progress = scene.constant(0.0)
        """The share of the run that is done, which the runner writes."""

        self._episodes = Episodes(scene, task)
        self.judge = Judge(scene, task)
        self.observer = Observer(scene, task.observations, task.critic_groups)
        self.variation = Variation(scene, task.randomizations, num_envs)
        self.joint_targets = target_function(scene, task.action)
        self.columns: dict[str, dict[str, int]] = {group: {} for group in task.critic_groups}
        """The width of each term in each observation group, in order."""
        check_terms(self._episodes, self.judge, self.observer)
        self.sim = placement.make_sim(world, cfg.sim, num_envs, scene.contacts, self.variation.fields())

        self._steps = 0
        self._actions = torch.zeros_like(self.sim.ctrl)
        self._rewards = self._actions.new_zeros(num_envs)
        self.broken = torch.zeros(num_envs, dtype=torch.bool, device=self.device)
        """The worlds that diverged or ran out of room in the last step."""
        self._everyone = torch.ones(num_envs, dtype=torch.bool, device=self.device)
        self._logged = [
            *(f"Reward/{name}" for name in self.judge.rewards),
            *(f"End/{name}" for name in (*self.judge.terminations, "diverged", "overflow", "time_out")),
            *(f"Task/{name}" for name in (*scene.metrics, "reward", "floored")),
        ]
        self._totals = self._actions.new_zeros(len(self._logged) + 1)
        self._starts = self._draw_starts()
        self.worlds = {name: value.clone() for name, value in self._starts.items()}
        self.worlds |= {"qpos": self.sim.qpos, "qvel": self.sim.qvel}
        self._commands = self._kept("command")
        self._variables = self._kept("variable")
        self._memory = self._kept("memory")
        self._past = self._kept("past")
        self._next_offset = torch.zeros_like(self._actions)
        self._restart(self._everyone, self._starts)
        self._branches = Branches(self.device)
        self._apply_actions = Graphed(self._write_targets, self.device)
        self._finish_step = Graphed(self._judge_and_restart, self.device)
        self._refill_starts = Graphed(self._redraw_starts, self.device)

    @property
    def episode_length_buf(self) -> Tensor:
        return self.worlds["steps"]

    @episode_length_buf.setter
    def episode_length_buf(self, steps: Tensor) -> None:
        self.worlds["steps"].copy_(steps)  # rsl_rl assigns a new tensor, which a CUDA graph would not see.

    @property
    def statistics(self) -> dict[str, Tensor]:
        """What outlives episodes, and belongs in a checkpoint."""
        return {name: statistic.value for name, statistic in self.scene.statistics.items()}

    def get_observations(self) -> TensorDict:
        return self._groups(self.worlds["obs"].clone())

    @torch.no_grad()
    def step(self, actions: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict[str, Any]]:
        self._steps += 1
        if self._steps % _DRAW_EVERY == 0:
            self._refill_starts()
            for push, draws in self.variation.pushes:
                self.sim.push(push(_DRAW_EVERY * self.scene.dt, draws))
        torch.clamp(actions, -ACTION_LIMIT, ACTION_LIMIT, out=self._actions)
        self._apply_actions()
        before = self._snapshot() if self.keeps_transitions else None
        self.sim.step()
        after = self._outcome() if self.keeps_transitions else None
        results = self._finish_step()
        final_obs, dones, time_outs, exhausted = (r.clone() for r in results) if self.device.type == "cuda" else results
        extras = {"time_outs": time_outs, "final_obs": self._groups(final_obs), "exhausted": exhausted}
        if before and after:
            extras["transition"] = before | after | {"broken": self.broken.clone()}
        return self.get_observations(), self._rewards.clone(), dones, extras

    def resume(self, progress: float, statistics: Mapping[str, Tensor]) -> list[str]:
        """Begin new episodes at that point of a run. Return the statistics that start afresh."""
        self.progress.fill_(progress)
        fresh = self.scene.load_statistics(statistics)
        self._redraw_starts()
        self._restart(self._everyone, self._starts)
        return fresh

    def clone_states(self, sources: Tensor) -> TensorDict:
        """Give world i the whole state of world `sources[i]`, and return the new observations."""
        self.variation.draws.copy_(self.variation.draws[sources])
        self.sim.vary(self.variation.fields())
        self._restart(self._everyone, {name: value[sources] for name, value in self.worlds.items()})
        return self.get_observations()

    def report(self) -> dict[str, float]:
        """Return means over the steps since the last call: each reward's share, each end, and the task's metrics."""
        *totals, steps = self._totals.tolist()
        self._totals.zero_()
        return {name: total / max(steps, 1) for name, total in zip(self._logged, totals, strict=True)}

    def state(self) -> State:
        """Return the present state. The engine's values in it are those of the last step."""
        return State(
            self.scene,
            self.sim.qpos,
            self.sim.qvel,
            commands=self._commands,
            memory=self._memory,
            variables=self._variables,
            engine=self.sim.read,
            steps=self.worlds["steps"],
            progress=self.progress,
            action=self._actions,
            joint_targets=self.worlds["joint_targets"],
        )

    def _snapshot(self) -> Worlds:
        """Return the worlds as the engine is about to get them, but for their observations."""
        kept = {name: value for name, value in self.worlds.items() if name != "obs" and not name.startswith("past/")}
        return {name: value.clone() for name, value in (kept | {"ctrl": self.sim.ctrl}).items()}

    def _outcome(self) -> Worlds:
        readings = {"joint_torque": self.sim.read("joint_torque"), "contact_force_w": self.sim.read("contact_force_w")}
        reached = {"next_qpos": self.sim.qpos, "next_qvel": self.sim.qvel}
        return {name: value.clone() for name, value in (reached | readings).items()}

    def _write_targets(self) -> None:
        state = self.state()
        targets = self.joint_targets(state, self._actions)
        torch.sub(targets, state.joint_pos, out=self._next_offset)
        ctrl = targets
        for drive, draws in self.variation.drives:
            ctrl = drive(ctrl, state.joint_targets, draws)
        for encoder_bias, draws in self.variation.encoder_biases:
            bias = encoder_bias(draws)
            ctrl = ctrl - bias
            self._next_offset -= bias
        self.sim.ctrl.copy_(ctrl)
        self.worlds["joint_targets"].copy_(targets)
        for torque_range, draws in self.variation.torque_ranges:
            self.sim.limit_torques(torque_range(state, draws))

    def _judge_and_restart(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        worlds = self.worlds
        worlds["steps"] += 1
        self._memory["gait_phase"].copy_(next_gait_phase(self.scene, self._memory["gait_phase"]))
        state = self.state()
        self._episodes.step_variables(state)
        verdict = self.judge(state)
        metrics = [measure(state) for measure in self.scene.metrics.values()]
        earned = verdict.shares.sum(1)
        timed_out = verdict.timed_out | (worlds["steps"] >= self.max_episode_length)
        self._update_statistics(state, verdict.failed | timed_out, verdict.failed)

        self._memory["last_action"].copy_(self._actions)
        self._memory["last_target_offset"].copy_(self._next_offset)
        self._episodes.step_commands(state, self._commands)
        obs, past = self._observe(state, self._memory, self._past)
        for name, frames in past.items():
            self._past[name].copy_(frames)

        diverged, overflow = self.sim.faults()
        finite = _is_finite(obs.sum(1) + earned)
        slow_enough = self.sim.qvel.abs().amax(1) < SPEED_LIMIT  # False for NaN.
        diverged = diverged | ~(finite & slow_enough)
        broken = torch.logical_or(diverged, overflow, out=self.broken)
        sound = ~broken
        failed = verdict.failed & sound
        dones = failed | timed_out | broken
        time_outs = dones ^ failed
        self.sim.copy_rows(broken, [(obs, worlds["obs"])])
        rewards = earned.clamp(min=0)  # Falling must never pay.
        torch.where(broken, self._rewards, _REWARD_SCALE * rewards, out=self._rewards)
        worlds["obs"].copy_(obs)

        measured = torch.stack([*metrics, rewards, earned < 0], 1)  # A metric may be a view of what a restart writes.
        tally = partial(self._tally, verdict, broken, [diverged, overflow, time_outs & sound], measured)
        self._branches([tally, partial(self._restart, dones, self._starts)])
        return obs, dones, time_outs, time_outs & verdict.exhausted

    def _update_statistics(self, state: State, ended: Tensor, failed: Tensor) -> None:
        for value, update in self.scene.statistics.values():
            updated = update(state, value, ended, failed)
            # A diverged world must not spoil it for good.
            torch.where(_is_finite(updated), updated.to(value.dtype), value, out=value)

    def _tally(self, verdict: Verdict, broken: Tensor, ends: list[Tensor], measured: Tensor) -> None:
        """Add this step to the totals. Of a broken world, only its end counts."""
        hidden = broken[:, None]
        terms = torch.cat([verdict.shares, verdict.ends], 1).masked_fill_(hidden, 0)
        measured.masked_fill_(hidden, 0)
        self._totals += torch.cat([terms, torch.stack(ends, 1), measured, self._everyone[:, None]], 1).sum(0)

    def _observe(self, state: State, memory: Named, past: Past | None) -> tuple[Tensor, Past]:
        """Return all observation groups side by side, [N, features], and what the terms keep for the next step."""
        sensed: Sensed = state
        if self.variation.senses or self.variation.encoder_biases:
            qpos, qvel = self.variation.sensed(state.qpos, state.qvel)
            sensed = Sensed(self.scene, qpos, qvel, commands=state.commands, memory=memory)
        columns, past = self.observer.columns(self.observer.frames(sensed, state), past)
        if not self._steps:
            self._note_widths(columns)
        return torch.cat([*columns.values(), self.variation.draws], 1), past

    def _note_widths(self, columns: dict[str, Tensor]) -> None:
        for name, term in self.observer.terms.items():
            self.columns[term.group][name] = columns[name].shape[1]
        for name, size in self.variation.sizes.items():
            if size:
                self.columns[PRIVILEGED][f"draws/{name}"] = size
        self._widths = {group: sum(widths.values()) for group, widths in self.columns.items()}

    def _groups(self, obs: Tensor) -> TensorDict:
        groups = dict(zip(self._widths, obs.split_with_sizes(list(self._widths.values()), 1), strict=True))
        return TensorDict(groups, batch_size=[self.num_envs])

    def _redraw_starts(self) -> None:
        for name, value in self._draw_starts().items():
            self._starts[name].copy_(value)

    def _draw_starts(self) -> Worlds:
        qpos, qvel, variables, commands = self._episodes.draw(self.num_envs, self.progress)
        memory = blank_memory(self.scene, qpos)
        state = State(
            self.scene, qpos, qvel, commands=commands, memory=memory, variables=variables, progress=self.progress
        )
        obs, past = self._observe(state, memory, None)
        starts = {"qpos": qpos, "qvel": qvel, "steps": state.steps, "obs": obs.nan_to_num_(0, 0, 0)}
        starts["joint_targets"] = state.joint_pos.clone()
        starts |= {f"memory/{name}": memory[name] for name in ("last_action", "last_target_offset", "gait_phase")}
        for prefix, tensors in (("command", commands), ("variable", variables), ("past", past)):
            starts |= {f"{prefix}/{name}": value.contiguous() for name, value in tensors.items()}
        return starts

    def _kept(self, what: str) -> Named:
        prefix = f"{what}/"
        return Named.of(what, {k.removeprefix(prefix): v for k, v in self.worlds.items() if k.startswith(prefix)})

    def _restart(self, mask: Tensor, starts: Worlds) -> None:
        self.sim.reset(mask, starts["qpos"], starts["qvel"], starts["joint_targets"])
        rest = [(value, starts[name]) for name, value in self.worlds.items() if name not in ("qpos", "qvel")]
        self.sim.copy_rows(mask, rest)


def _is_finite(values: Tensor) -> Tensor:
    """As `isfinite`, in two kernels and not four."""
    return values.abs() < torch.inf if values.is_floating_point() else values.isfinite()
