"""A learned model of one step of the physics. Only its slopes are used, so its errors never add up."""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from rsl_rl.modules import MLP, EmpiricalNormalization
from torch import Tensor, nn

from rl_ext.envs.frames import quat_product_table
from rl_ext.envs.linkage import Linkage, sole_corners
from rl_ext.envs.scene import Scene
from rl_ext.envs.state import Sensed
from rl_ext.world_model.descent import initialize
from rl_ext.world_model.replay import Replay, traced

# Heights over which a point's contact feature saturates, as shares of the standing height.
_SOLE_REACHES = (0.018, 0.09)
_BODY_REACH = 0.2
_ROOT_WEIGHT = 4.0  # In the loss, beside a joint's 1: balance hangs on the root.
_TRAVEL_WEIGHT = 0.3  # Most of a step's travel follows from its velocities.


class Clearance(NamedTuple):
    """How near the ground K points are, from 0 at it to 1 far from it."""

    values: Tensor  # [N, K]
    points: Tensor  # [N, 4, K]: each point in the root's frame and a 1, times the slope of its value by its height
    sweeps: Tensor  # [N, 4, J], as `Linkage.sweeps`


class Clearances:
    """Contact is a sharp function of the pose, which a network learns far faster when it is given."""

    def __init__(self, scene: Scene) -> None:
        robot = scene.robot
        soles, centres, radii = sole_corners(scene)
        others = [body for body in robot.tracked_bodies if body not in robot.feet]
        self._scene = scene
        self._linkage = Linkage(scene, soles + others)
        bodies = soles * len(_SOLE_REACHES) + others
        offsets = np.vstack([*[centres] * len(_SOLE_REACHES), np.zeros((len(others), 3))])
        reaches = np.r_[np.repeat(_SOLE_REACHES, len(soles)), [_BODY_REACH] * len(others)]
        self._points = self._linkage.points(bodies, offsets)
        self._carried = self._linkage.carried(self._points)
        self._radii = scene.constant(np.pad(np.tile(radii, len(_SOLE_REACHES)), (0, len(others))))
        self._rates = scene.constant(1 / (reaches * robot.cfg.standing_height))
        self.size = len(bodies)

    def __call__(self, sensed: Sensed) -> Clearance:
        placed = self._linkage(sensed.joint_pos)
        points_b = self._points(placed)
        points_w = sensed.root_pos_w.T.contiguous()
        for along, axis in zip(points_b.unbind(1), sensed.root_axes_w.permute(1, 2, 0).contiguous(), strict=True):
            points_w = torch.addcmul(points_w, along[:, None], axis)
        values = ((self._scene.over_ground(points_w.permute(2, 0, 1)).contiguous() - self._radii) * self._rates).tanh()
        points = torch.nn.functional.pad(points_b, (0, 0, 0, 1), value=1.0).permute(2, 1, 0).contiguous()
        slopes = (1 - values.square()) * self._rates
        return Clearance(values, points * slopes[:, None], self._linkage.sweeps(placed, sensed.up_b))

    def linearized(self, clearance: Clearance, posture: Tensor) -> Tensor:
        """Return the values, with their gradient by `posture` [N, 4 + J]: `up_b`, the root's height and the joints."""
        root, joints = (posture - posture.detach()).tensor_split([4], 1)
        moves = (clearance.sweeps * joints[:, None]) @ self._carried + root[:, :, None]
        return clearance.values + (moves * clearance.points).sum(1)


class Dynamics(nn.Module):
    """From a state and the servos' targets to the change of the velocities, and the travel over the step."""

    def __init__(self, scene: Scene, num_draws: int, hidden_dims: Sequence[int]) -> None:
        super().__init__()
        self._scene = scene
        self.clearances = Clearances(scene)
        nv = scene.robot.nv
        self.num_inputs = 4 + nv + 2 * (nv - 6) + self.clearances.size + num_draws
        self.num_outputs = 2 * nv
        self.input_normalizer = EmpiricalNormalization(self.num_inputs)
        self.output_normalizer = EmpiricalNormalization(self.num_outputs, eps=1e-4)
        self.mlp = MLP(self.num_inputs, self.num_outputs, list(hidden_dims), "swish")
        self.linear = nn.Linear(self.num_inputs, self.num_outputs, bias=False)
        initialize(self.mlp, strong=True)
        nn.init.zeros_(self.linear.weight)

        # Semi-implicit Euler moves at the mean of the velocities that end its substeps.
        self._change_share = (scene.substeps + 1) / (2 * scene.substeps)
        self._quat_rates = scene.constant(quat_product_table()[:, 1:].reshape(12, 4) / 2)
        weights = np.outer([1, _TRAVEL_WEIGHT], np.r_[[_ROOT_WEIGHT] * 6, [1] * (nv - 6)]).ravel()
        self._weights = scene.constant(weights / weights.sum())

    def twin(self) -> "Dynamics":
        """Return a copy with weights of its own, and the same normalisers."""
        shared = (self._scene, self.clearances, self.input_normalizer, self.output_normalizer)
        return copy.deepcopy(self, {id(part): part for part in shared})

    def inputs(self, sensed: Sensed, ctrl: Tensor, draws: Tensor, clearance: Clearance) -> Tensor:
        """Return [N, num_inputs]. Nothing in them depends on the robot's place or heading."""
        height = self._scene.over_ground(sensed.root_pos_w)[:, None]
        posture = torch.cat([sensed.up_b, height, sensed.joint_pos], 1)
        nearness = self.clearances.linearized(clearance, posture) if posture.requires_grad else clearance.values
        velocities = [sensed.root_lin_vel_b, sensed.qvel[:, 3:]]
        return torch.cat([posture, *velocities, ctrl - sensed.joint_pos, nearness, draws], 1)

    def outputs(self, sensed: Sensed, next_qpos: Tensor, next_qvel: Tensor) -> Tensor:
        """Return what the model should have predicted, [N, num_outputs]."""
        moves = (next_qpos - sensed.qpos) / self._scene.dt
        quat_rates = (sensed.root_quat_w @ self._quat_rates.view(4, 12)).view(-1, 3, 4)
        spin = 4 * (quat_rates * moves[:, None, 3:7]).sum(2)
        change = next_qvel - sensed.qvel
        travel = torch.cat([moves[:, :3], spin, moves[:, 7:]], 1) - sensed.qvel - self._change_share * change
        both = torch.stack([change, travel], 1)
        return torch.cat([sensed.to_root(both[:, :, :3]), both[:, :, 3:]], 2).flatten(1)

    def replayed(self, recorded: Tensor) -> Callable[[int, Sensed, Tensor], tuple[Tensor, Tensor]]:
        """Return (t, state, inputs) -> the next qpos and qvel, for inputs whose values are `recorded` [T, N, ...]."""
        replay = Replay(self.mlp, traced(self.mlp, self.input_normalizer(recorded)))

        def advance(t: int, sensed: Sensed, inputs: Tensor) -> tuple[Tensor, Tensor]:
            normalized = self.input_normalizer(inputs)
            outputs = replay.at(t, normalized) + self.linear(normalized)
            return self._advanced(sensed, self.output_normalizer.inverse(outputs))

        return advance

    def _advanced(self, sensed: Sensed, outputs: Tensor) -> tuple[Tensor, Tensor]:
        linear_b, rest = outputs.unflatten(1, (2, -1)).tensor_split([3], 2)
        change, travel = torch.cat([linear_b @ sensed.root_axes_w, rest], 2).unbind(1)
        velocity, spin, joint_vel = (sensed.qvel + travel).add(change, alpha=self._change_share).tensor_split([3, 6], 1)
        quat_rate = (sensed.root_quat_w[:, :, None] * spin[:, None]).flatten(1) @ self._quat_rates
        return sensed.qpos.add(
            torch.cat([velocity, quat_rate, joint_vel], 1), alpha=self._scene.dt
        ), sensed.qvel + change

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the normalised outputs."""
        normalized = self.input_normalizer(inputs)
        return (self.mlp(normalized) + self.linear(normalized)).float()

    def loss(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        """Nearly the absolute error, since impacts give outliers."""
        errors = self(inputs) - self.output_normalizer(outputs)
        return ((errors.square() + 0.01).sqrt() - 0.1).mean(0) @ self._weights
