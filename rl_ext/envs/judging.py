"""The reward and the ends of one step."""

from typing import NamedTuple

import torch
from torch import Tensor

from rl_ext.envs.scene import Scene
from rl_ext.envs.state import State
from rl_ext.envs.task_cfg import TaskCfg
from rl_ext.envs.term import build_all
from rl_ext.errors import require


class Verdict(NamedTuple):
    shares: Tensor  # [N, rewards]: what each term adds to the reward, before its floor
    ends: Tensor  # [N, terminations] bool
    failed: Tensor  # [N] bool
    timed_out: Tensor  # [N] bool
    exhausted: Tensor  # [N] bool: timed out because a command has no more to give, as where a clip ends


class Judge:
    """A task's rewards and terminations, built. The reward is the sum of the shares, and at least 0."""

    def __init__(self, scene: Scene, task: TaskCfg) -> None:
        rewards = {name: term for name, term in task.rewards.items() if getattr(term, "weight", 1)}
        self.rewards = build_all(rewards, "reward", scene)
        self.terminations = build_all(task.terminations, "termination", scene)
        self.failure_causes = [name for name, term in task.terminations.items() if not term.time_out]
        self._scene = scene
        for name in self.terminations:
            require(name not in ("diverged", "overflow", "time_out"), f"End/{name} is taken. Rename that termination.")

        total = sum(term.weight for term in rewards.values() if term.weight > 0)
        require(total or not scene.training, "Some reward needs a weight above 0.")
        weights = [term.weight / total if term.weight > 0 else term.weight for term in rewards.values()]
        self._weights = scene.constant(weights).float()
        self._rates = scene.constant([-1 / term.scale if term.scale else 0.0 for term in rewards.values()])
        self._is_error = self._rates != 0
        self._is_failure = scene.constant([name in self.failure_causes for name in self.terminations]).bool()
        self._is_time_out = ~self._is_failure

    def __call__(self, state: State) -> Verdict:
        ends = _side_by_side([end(state) for end in self.terminations.values()], state, torch.bool)
        exhausted = _side_by_side([time_out(state) for time_out in self._scene.time_outs], state, torch.bool).any(1)
        timed_out = (ends & self._is_time_out).any(1) | exhausted
        return Verdict(self.shares(state), ends, (ends & self._is_failure).any(1), timed_out, exhausted)

    def shares(self, state: State) -> Tensor:
        """Return what each term adds to the reward, [N, rewards]."""
        values = _side_by_side([reward(state).float() for reward in self.rewards.values()], state, torch.float32)
        return torch.where(self._is_error, (values * self._rates).exp(), values) * self._weights


def _side_by_side(columns: list[Tensor], state: State, dtype: torch.dtype) -> Tensor:
    return torch.stack(columns, 1) if columns else state.qpos.new_zeros(len(state.qpos), 0, dtype=dtype)
