"""From actions to joint targets. Training and the exported controller share these functions."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from rl_ext.envs.scene import Scene
from rl_ext.envs.state import Sensed
from rl_ext.envs.stride import Stride
from rl_ext.envs.task_cfg import JointTargets
from rl_ext.motion.reference import REFERENCE_OFFSETS

ACTION_LIMIT = 20.0
"""Of every action. An actor sees its last target, so that of a fallen robot could otherwise grow without bound."""


def target_function(scene: Scene, cfg: JointTargets) -> Callable[[Sensed, Tensor], Tensor]:
    """Return (sensed, actions [N, J]) -> joint targets [N, J]."""
    scale = scene.constant(scene.robot.action_scale)
    lowest, highest = scene.constant(np.nan_to_num(scene.robot.joint_limits.T, posinf=1e9, neginf=-1e9))
    moving_base = {"reference": replay_function, "stride": lambda scene: Stride(scene).targets()}.get(cfg.base)
    base = moving_base(scene) if moving_base else lambda sensed: scene.standing

    def targets(sensed: Sensed, actions: Tensor) -> Tensor:
        wanted = base(sensed).addcmul(scale, actions)
        return wanted.maximum(lowest).minimum(highest) if cfg.clamp else wanted

    return targets


def replay_function(scene: Scene) -> Callable[[Sensed], Tensor]:
    """Return (sensed) -> the joint targets [N, J] that would replay the command "reference"."""
    lead = scene.constant(scene.servo_trail / (REFERENCE_OFFSETS[1] * scene.dt))

    def replay(sensed: Sensed) -> Tensor:
        window = sensed.commands["reference"]
        now = window[:, 0, 7:]
        soon = window[:, 1, 7:]
        return now.addcmul(lead, soon - now)

    return replay


def next_gait_phase(scene: Scene, phase: Tensor) -> Tensor:
    phase = phase + scene.dt / scene.robot.cfg.gait_period
    return phase - phase.floor()
