"""The value of the state that an action has led to."""

from collections.abc import Sequence

import torch
from rsl_rl.modules import MLP, EmpiricalNormalization
from torch import Tensor, nn

from rl_ext import terms
from rl_ext.envs.robot_env import RobotEnv
from rl_ext.envs.state import State

# The policy follows the critic's slopes. Along inputs that only echo the state, those would be noise.
_ECHOES = (terms.LastAction, terms.LastTargetOffset, terms.ReplayActions)


class Critic(nn.Module):
    """Reads the newest frame of each observation, with no noise. Its values are mean rewards, from 0 to 1."""

    def __init__(self, env: RobotEnv, hidden_dims: Sequence[int], activation: str) -> None:
        super().__init__()
        read = {name: term for name, term in env.observer.terms.items() if not isinstance(term, _ECHOES)}
        self._functions = [env.observer.functions[name] for name in read]
        self._draws = env.variation.draws
        width = sum(env.columns[term.group][name] // term.history for name, term in read.items()) + self._draws.shape[1]
        self.normalizer = EmpiricalNormalization(width)
        self.mlp = MLP(width, 1, list(hidden_dims), activation)

    def inputs(self, state: State) -> Tensor:
        """`state` holds T x N worlds."""
        draws = self._draws.repeat(len(state.qpos) // len(self._draws), 1)
        return torch.cat([*(function(state).float() for function in self._functions), draws], 1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.mlp(self.normalizer(inputs))[:, 0].float()


def lambda_returns(rewards: Tensor, values: Tensor, done: Tensor, failed: Tensor, gamma: float, lam: float) -> Tensor:
    """Return [T - 1, N]: targets for the `values` [T, N] of the states that steps ended in, but for the last.

    A state in which an episode failed is worth 0, and one in which it timed out is worth what the critic says.
    """
    values = values * ~failed
    returns = [values[-1]]
    for t in reversed(range(len(values) - 1)):
        later = (1 - gamma) * rewards[t + 1] + gamma * values[t + 1].lerp(returns[-1], lam)
        returns.append(torch.where(done[t], values[t], later))
    return torch.stack(returns[:0:-1])
