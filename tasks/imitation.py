"""Tracking for a student, whose decoder will later act with no clip."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d
from torch import Tensor

from rl_ext.envs.task import Worlds, constant
from rl_ext.motion.clip import Clip
from rl_ext.sim.kinematics import heading_motion
from rl_ext.sim.robot import Robot
from rl_ext.tasks.tracking import Tracking, TrackingCfg, TrackingInterface

_STRIDE_FRAMES = 40  # A mean over less would show the sway of each step, which a user's command does not.
_LOOK_AHEAD = 10  # Frames by which a command comes before the motion that obeys it.


class StudentInterface(TrackingInterface):
    """Sees what a tracker sees, but acts on top of the standing pose."""

    def base_targets(self, goal: Tensor) -> Tensor:
        return self.body.standing[7:]

    def replay_actions(self, goal: Tensor) -> Tensor:
        """Return the actions that give the targets of a tracker whose own actions are zero."""
        return (super().base_targets(goal) - self.base_targets(goal)) / self.body.action_scale


class Imitation(Tracking):
    """Adds the groups "replay", which a tracker's actions are a residual on, and "command", the clip's velocity."""

    interface: StudentInterface

    def __init__(self, cfg: TrackingCfg, robot: Robot, clips: Sequence[Clip], odometry: bool, substeps: int) -> None:
        super().__init__(cfg, robot, clips, StudentInterface(robot, odometry), substeps)
        library = self.library
        commands = np.zeros((len(library.qpos), 3))
        for frames in map(slice, library.first, library.last + 1):
            motion = heading_motion(library.qpos[frames], library.qvel[frames])
            commands[frames] = uniform_filter1d(motion, _STRIDE_FRAMES, axis=0, mode="reflect", origin=-_LOOK_AHEAD)
        self._commands = constant(commands)

    def teaching(self, worlds: Worlds) -> dict[str, Tensor]:
        command = torch.embedding(self._commands, worlds["frame"])
        return {"replay": self.interface.replay_actions(worlds["goal"]), "command": command}
