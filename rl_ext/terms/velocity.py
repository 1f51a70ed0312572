"""The root's velocity as a command states it: vx, vy (m/s, heading frame) and yaw rate (rad/s)."""

from collections.abc import Callable

import torch
from torch import Tensor

from rl_ext.envs.scene import Scene
from rl_ext.envs.state import State

_SMOOTHING = 0.1  # Per step, of the velocity that is averaged over the sway of a stride.


def velocity_error(scene: Scene, smoothed: bool) -> Callable[[State], Tensor]:
    """Return (state) -> [N, 3]: the velocity less the command "command". Smoothed, it is a mean over about 0.2 s."""
    if not smoothed:
        return lambda state: state.cached(_error)
    scene.variable(
        "mean_velocity",
        start=lambda state: state.qpos.new_zeros(len(state.qpos), 3),
        step=lambda state, mean: mean.lerp(state.cached(_velocity), _SMOOTHING),
    )
    return lambda state: state.cached(_mean_error)


def _velocity(state: State) -> Tensor:
    yaw_rate = (state.up_b * state.root_ang_vel_b).sum(1, keepdim=True)
    return torch.cat([state.to_heading(state.root_lin_vel_w)[:, :2], yaw_rate], 1)


def _error(state: State) -> Tensor:
    return state.cached(_velocity) - state.commands["command"]


def _mean_error(state: State) -> Tensor:
    return state.variables["mean_velocity"] - state.commands["command"]
