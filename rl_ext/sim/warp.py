"""Physics on a GPU, through `mujoco_warp` under a CUDA graph."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

import mujoco
import mujoco_warp as mjw
import torch
import warp as wp
from torch import Tensor

from rl_ext.sim.protocol import SimCfg, Variation
from rl_ext.sim.robot import Robot, sole_geoms

_DIVERGED = int(mjw.OverflowType.BADQACC)
_OUT_OF_ROOM = int(mjw.OverflowType.ALL) & ~(_DIVERGED | mjw.OverflowType.ITERATIONS | mjw.OverflowType.LS_ITERATIONS)
_PER_WORLD = (
    *("geom_friction", "body_mass", "body_ipos"),
    *("body_subtreemass", "body_invweight0", "dof_invweight0", "actuator_acc0"),  # Derived from the masses.
)


class WarpSim:
    """A `Sim` whose tensors are views of Warp's arrays. On Warp's CPU device it is slow, and serves tests."""

    def __init__(self, robot: Robot, cfg: SimCfg, num_worlds: int, device: torch.device) -> None:
        self.model = model = robot.physics_model(cfg.substeps)
        model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
        model.opt.iterations, model.opt.ls_iterations, model.opt.tolerance = cfg.iterations, 20, 1e-5
        self._robot, self._substeps, self._torch_device = robot, cfg.substeps, device
        wp.config.log_level = wp.LOG_WARNING
        wp.init()
        self._stream = wp.stream_from_torch(device) if device.type == "cuda" else None
        with self._scope():
            self._model = mjw.put_model(model, batch_sizes=dict.fromkeys(_PER_WORLD, num_worlds))
            self._model.opt.warn_overflow = 0  # `faults` reports them.
            self._data = data = mjw.make_data(model, num_worlds, nconmax=cfg.max_contacts, njmax=cfg.max_constraints)
        self.qpos, self.qvel, self.ctrl = map(wp.to_torch, (data.qpos, data.qvel, data.ctrl))
        self.body_pos, self.body_quat = wp.to_torch(data.xpos), wp.to_torch(data.xquat)
        self._warmstart, self._overflow = wp.to_torch(data.qacc_warmstart), wp.to_torch(data.overflow)
        self._graph = self._capture() if device.type == "cuda" else None

    def step(self) -> None:
        self.bare_step()

    def bare_step(self) -> None:
        if self._graph is None:
            with self._scope():
                self._launch()
        else:
            wp.capture_launch(self._graph, stream=self._stream)

    def faults(self) -> tuple[Tensor, Tensor]:
        return self._overflow & _DIVERGED != 0, self._overflow & _OUT_OF_ROOM != 0

    def reset(self, mask: Tensor, qpos: Tensor, qvel: Tensor) -> None:
        self.copy_rows(mask, [(self.qpos, qpos), (self.qvel, qvel)])
        self._warmstart.masked_fill_(mask[:, None], 0)
        self._overflow.masked_fill_(mask, 0)

    def copy_rows(self, mask: Tensor, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        for target, source in pairs:  # Picking the rows would wait for the GPU.
            torch.where(mask.view(-1, *[1] * (target.ndim - 1)), source, target, out=target)

    def push(self, velocity: Tensor) -> None:
        self.qvel[:, :6] += velocity

    def vary(self, variation: Variation) -> None:
        model, anchor = self.model, self._robot.anchor
        for geom in sole_geoms(model, self._robot.feet):
            wp.to_torch(self._model.geom_friction)[:, geom, 0] = variation.friction
        wp.to_torch(self._model.body_mass)[:, anchor] = float(model.body_mass[anchor]) + variation.added_mass
        for axis, centre in enumerate(model.body_ipos[anchor].tolist()):
            wp.to_torch(self._model.body_ipos)[:, anchor, axis] = centre + variation.com_shift[:, axis]
        with self._scope():
            mjw.set_const(self._model, self._data)

    def _scope(self) -> AbstractContextManager[object]:
        """Run Warp on torch's stream, so that the two see each other's writes in order."""
        return wp.ScopedDevice("cpu") if self._stream is None else wp.ScopedStream(self._stream)

    def _launch(self) -> None:
        for _ in range(self._substeps):
            mjw.step(self._model, self._data)

    def _capture(self) -> wp.Graph:
        # Warp's own stream: CUDA cannot capture torch's default one.
        with wp.ScopedDevice(wp.device_from_torch(self._torch_device)):
            self._launch()  # Compiles the kernels, which a capture may not do.
            with wp.ScopedCapture() as capture:
                self._launch()
            wp.synchronize_device()
        return capture.graph
