"""Our controller inside the graph that a robot's runtime calls, for one robot.

A runtime builds its own observations, and turns actions into `standing + action_scale x action`. These graphs rebuild
the controller's inputs from those observations, so that any layout without odometry fits.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor, nn

from rl_ext.deploy.performance import Performance
from rl_ext.envs.actions import ACTION_LIMIT, target_function
from rl_ext.motion.reference import REFERENCE_OFFSETS
from rl_ext.policy.controller import Controller
from rl_ext.terms.hardware_inputs import anchor_on_root

NOISE_STEPS = 1024
"""A policy that samples reads a table of noise, which repeats after this many steps."""

Terms = Mapping[str, Tensor]
"""A runtime's observations of one step, each [1, K], by Unitree's names."""


def noise_table(controller: Controller) -> Tensor:
    return torch.rand(NOISE_STEPS, controller.noise_size, generator=torch.Generator().manual_seed(0))


def history_length(controller: Controller) -> int:
    """Return the frames that rebuild the memory. The oldest that the actor sees needs the action before it."""
    return 1 + max(term.history for term in controller.interface.observer.terms.values())


def _products_from_rotation() -> np.ndarray:
    """Return [10, 16]: maps a rotation's entries, and a 1, to the products q_i q_j of its quaternion."""
    samples = Rotation.random(10, np.random.default_rng(0))  # The map is linear, so ten rotations fix it.
    quats = samples.as_quat(scalar_first=True)
    entries = np.c_[samples.as_matrix().reshape(10, 9), np.ones(10)]
    return np.linalg.solve(entries, (quats[:, :, None] * quats[:, None]).reshape(10, 16)).round(6)


class _Graph(nn.Module):
    """`widths` are those of the runtime's terms, in the order of its observation."""

    def __init__(self, controller: Controller, performance: Performance | None, widths: Mapping[str, int]) -> None:
        super().__init__()
        self.controller = controller
        self.widths = dict(widths)
        self.scene = scene = controller.interface.scene
        self.scale = scene.constant(controller.robot.action_scale)
        self.noise = noise_table(controller)
        if performance:
            self.last_frame = len(performance.poses) - 1
            self.poses = scene.constant(performance.poses)
            self.anchors = scene.constant(performance.anchor_rotations)
            self.offsets = scene.constant(REFERENCE_OFFSETS)
            self.on_root = anchor_on_root(scene)
            self.to_products = scene.constant(_products_from_rotation())

    def rows(self, frames: Tensor) -> Tensor:
        return frames.clamp(0, self.last_frame).long()

    def window(self, frame: Tensor) -> Tensor:
        """Return the command "reference" at `frame` [1, 1]."""
        return self.poses[self.rows(frame.clamp(min=0) + self.offsets)]

    def state(self, terms: Terms, frame: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return qpos and qvel, with no position or linear velocity. `frame` is the one that the terms compare with."""
        joint_pos = terms["joint_pos_rel"] + self.scene.standing
        if frame is None:
            x, y, z = (-terms["projected_gravity"]).split(1, 1)
            quat = torch.cat([1 + z, y, -x, 0 * z], 1)  # The least turn that has this tilt.
        else:
            quat = self._root_in_clip(terms["motion_anchor_ori_b"], joint_pos, frame)
        quat = quat / (quat.norm(dim=1, keepdim=True) + 1e-12)
        origin = torch.zeros(1, 3)
        qvel = torch.cat([origin, terms["base_ang_vel"], terms["joint_vel_rel"]], 1)
        return torch.cat([origin, quat, joint_pos], 1), qvel

    def control(self, inputs: list[Tensor], count: Tensor) -> tuple[Tensor, Tensor]:
        """Return the runtime's actions and our next memory. `count` [1, 1] chooses the noise."""
        if self.controller.noise_size:
            inputs = [*inputs, self.noise[count[0].clamp(min=0).long() % NOISE_STEPS]]
        targets, memory, *_ = self.controller(*inputs)
        return (targets - self.scene.standing) / self.scale, memory

    def _root_in_clip(self, columns: Tensor, joint_pos: Tensor, frame: Tensor) -> Tensor:
        """Return a multiple of the root's quaternion, in the clip's world."""
        first, second = columns.reshape(1, 3, 2).unbind(2)
        clip_to_own = torch.stack([first, second, torch.cross(first, second, dim=1)], 1)
        root = self.anchors[self.rows(frame[0])] @ clip_to_own @ self.on_root(joint_pos).transpose(1, 2)
        products = (torch.cat([root.flatten(1), torch.ones(1, 1)], 1) @ self.to_products).reshape(4, 4)
        return products[products.square().sum(1).argmax(0, keepdim=True)]  # The longest row is the most exact.


class UnitreeGraph(_Graph):
    """(obs) -> [actions, our memory, a count of steps]. The runtime hands all three back as `last_action`."""

    def forward(self, obs: Tensor) -> tuple[Tensor]:
        terms = dict(zip(self.widths, obs.split(list(self.widths.values()), 1), strict=True))
        _, memory, count = terms["last_action"].split([len(self.scale), self.controller.interface.memory_size, 1], 1)
        if "motion_command" in terms:
            # The runtime finds its frame in float32, and so falls one short on a step in twenty.
            shown = terms["motion_command"][:, -1:]
            count = count.maximum(shown).minimum(shown + 1)
            actions, memory = self.control([*self.state(terms, shown), memory, self.window(count)], count)
            following = count + 1
        else:
            actions, memory = self.control([*self.state(terms, None), memory, terms["velocity_commands"]], count)
            following = (count + 1) * (count < NOISE_STEPS - 1)
        return (torch.cat([actions, memory, following], 1),)


class BeyondMimicGraph(_Graph):
    """(obs, time_step) -> actions. The runtime has no memory, so ours is rebuilt from its histories at each step."""

    def __init__(self, controller: Controller, performance: Performance, widths: Mapping[str, int]) -> None:
        super().__init__(controller, performance, widths)
        self.history = history_length(controller)
        self.targets = target_function(self.scene, replace(controller.interface.task.action, clamp=False))

    def forward(self, obs: Tensor, time_step: Tensor) -> tuple[Tensor]:
        interface = self.controller.interface
        parts = obs.split([self.history * width for width in self.widths.values()], 1)
        histories = [part.split(width, 1) for part, width in zip(parts, self.widths.values(), strict=True)]
        steps = [dict(zip(self.widths, values, strict=True)) for values in zip(*histories, strict=True)]
        now = time_step - 1  # The runtime asks for the next frame while it shows this one.
        memory = torch.zeros(1, interface.memory_size)
        for index, terms in enumerate(steps[:-1]):
            frame = now - (self.history - 1 - index)
            sensed, remembered = interface.sense(*self.state(terms, frame), memory, {"reference": self.window(frame)})
            sent = self.scene.standing + self.scale * steps[index + 1]["last_action"]
            actions = (sent - self.targets(sensed, torch.zeros_like(sent))) / self.scale
            memory = interface.act(sensed, actions, interface.observe(sensed, remembered)[1])[1] * (frame >= 0)
        return self.control([*self.state(steps[-1], now), memory, self.window(now)], now)[:1]


class BareActor(nn.Module):
    """(obs) -> actions, for a policy in the plain layout."""

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self.controller = controller

    def forward(self, obs: Tensor, time_step: Tensor | None = None) -> tuple[Tensor]:
        actions = self.controller.act({"state": obs}, None)[0].clamp(-ACTION_LIMIT, ACTION_LIMIT)
        # BeyondMimic's reset calls the graph on zeros, and shows the result as the last action. Training showed zeros.
        return (actions * (obs.abs().sum(1, keepdim=True) > 0),)
