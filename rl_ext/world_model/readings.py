"""What terms read of the engine, as functions of the state that gradients pass through."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import torch
from torch import Tensor

from rl_ext.envs.frames import quat_product_table
from rl_ext.envs.linkage import Linkage, Placed
from rl_ext.envs.scene import Scene
from rl_ext.envs.state import Named, Sensed
from rl_ext.world_model.anchors import anchored


class Readings:
    """As the engine's, they are one physics step old. Contact forces are as recorded, with no gradient."""

    def __init__(self, scene: Scene) -> None:
        model = scene.model
        bodies = range(1, model.nbody)
        self._scene = scene
        self._linkage = linkage = Linkage(scene, bodies)
        self._bodies = linkage.points(bodies)
        self._sites = linkage.points(model.site_bodyid.tolist(), model.site_pos) if model.nsite else None
        self._links, self._link_to_body = linkage.rotations(bodies)
        self._products = scene.constant(quat_product_table())
        self._kp = scene.constant(scene.robot.kp)
        self._kd = scene.constant(scene.robot.kd)
        self._world_quat = scene.constant(np.eye(4)[:, :1])

    def engine(self, rollout: Mapping[str, Tensor], qpos: Tensor, qvel: Tensor, ctrl: Tensor) -> Named:
        """Return each reading, [T, N, ...], after steps that ended at `qpos` and `qvel`. Each is made when read."""
        shape = qpos.shape[:2]
        aged = self._aged(qpos.flatten(0, 1), qvel.flatten(0, 1))

        @cache
        def placed() -> Placed:
            return self._linkage(aged.joint_pos, aged.root_quat_w)

        def in_world(points: Tensor) -> Tensor:
            return points + aged.root_pos_w.T.contiguous()

        def body_pos_w() -> Tensor:
            return _batch_first(torch.nn.functional.pad(in_world(self._bodies(placed())), (0, 0, 0, 0, 1, 0)))

        def body_quat_w() -> Tensor:
            quats = self._link_to_body @ placed().turns.index_select(0, self._links)
            return _batch_first(torch.cat([self._world_quat.expand(1, 4, quats.shape[2]), quats]))

        def site_pos_w() -> Tensor:
            return _batch_first(in_world(self._sites(placed()))) if self._sites else qpos.new_zeros(shape.numel(), 0, 3)

        def joint_torque() -> Tensor:
            speeds = qvel.lerp(rollout["qvel"], 1 / self._scene.substeps).flatten(0, 1)[:, self._scene.joint_dofs]
            torques = self._kp * (ctrl.flatten(0, 1) - aged.joint_pos) - self._kd * speeds
            return anchored(torques, rollout["joint_torque"].flatten(0, 1))

        def contact_force_w() -> Tensor:
            return rollout["contact_force_w"].flatten(0, 1)

        makers = {make.__name__: make for make in (body_pos_w, body_quat_w, site_pos_w, joint_torque, contact_force_w)}
        return Named("reading", makers, lambda name: makers[name]().unflatten(0, shape))

    def _aged(self, qpos: Tensor, qvel: Tensor) -> Sensed:
        """Undo the last physics step, which moved at the velocity that it ended with."""
        velocity, spin, joint_vel = qvel.tensor_split([3, 6], 1)
        quat_rate = (qpos[:, 3:7, None] * spin[:, None]).flatten(1) @ self._products[:, 1:].flatten(0, 1) / 2
        seconds = self._scene.dt / self._scene.substeps
        place, quat, joints = (qpos - seconds * torch.cat([velocity, quat_rate, joint_vel], 1)).tensor_split([3, 7], 1)
        return Sensed(self._scene, torch.cat([place, torch.nn.functional.normalize(quat), joints], 1), qvel)


def _batch_first(values: Tensor) -> Tensor:
    """Return [N, K, C] for [K, C, N]. Torch copies a transposed matrix far faster than a permuted array."""
    return values.flatten(0, 1).T.contiguous().unflatten(1, values.shape[:2])
