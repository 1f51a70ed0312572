"""Physics on CPU threads, through `mujoco.batch`."""

from collections.abc import Iterable

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch, SimulationError
from torch import Tensor

from rl_ext.sim.protocol import SimCfg, Variation
from rl_ext.sim.robot import Robot, sole_geoms

_BAD_NUMBERS = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADCTRL) + 1)


class NativeSim:
    """A `Sim` that mirrors the engine's float64 state in float32. Results do not depend on `threads`."""

    def __init__(self, robot: Robot, cfg: SimCfg, num_worlds: int, threads: int) -> None:
        self.model = model = robot.physics_model(cfg.substeps)
        model.opt.solver = mujoco.mjtSolver.mjSOL_PGS if cfg.solver == "pgs" else mujoco.mjtSolver.mjSOL_NEWTON
        model.opt.iterations, model.opt.tolerance = cfg.iterations, 1e-5
        model.opt.jacobian = mujoco.mjtJacobian.mjJAC_SPARSE
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ISLAND)  # One robot is one island.
        self._robot, self._substeps = robot, cfg.substeps
        self._batch = batch = Batch(model, num_worlds, threads)
        self._diverged = np.zeros(num_worlds, bool)
        self._no_overflow = torch.zeros(num_worlds, dtype=torch.bool)
        self._outputs = [batch.qpos, batch.qvel, batch.xpos, batch.xquat]
        self._mirrors = [output.astype(np.float32) for output in self._outputs]
        self._ctrl, self._warmstart = batch.ctrl, batch.qacc_warmstart
        self.qpos, self.qvel, self.body_pos, self.body_quat = map(torch.from_numpy, self._mirrors)
        self.ctrl = torch.zeros(num_worlds, model.nu)

    def step(self) -> None:
        self._ctrl[:] = self.ctrl.numpy()
        try:
            self.bare_step()
        except SimulationError as error:
            self._diverged[error.ids] = True
        for mirror, output in zip(self._mirrors, self._outputs, strict=True):
            mirror[:] = output
        # The engine puts a diverged world back at the model's pose, and counts a warning.
        warnings = self._batch.warning[:, _BAD_NUMBERS]
        if warnings.any():
            self._diverged |= warnings.any(axis=(1, 2))
            warnings[:] = 0

    def bare_step(self) -> None:
        self._batch.step(nstep=self._substeps)

    def faults(self) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self._diverged.copy()), self._no_overflow

    def reset(self, mask: Tensor, qpos: Tensor, qvel: Tensor) -> None:
        rows = np.flatnonzero(mask.numpy())
        for i, state in enumerate((qpos, qvel)):
            self._outputs[i][rows] = self._mirrors[i][rows] = state.numpy()[rows]
        self._warmstart[rows], self._diverged[rows] = 0, False

    def copy_rows(self, mask: Tensor, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        rows = np.flatnonzero(mask.numpy())
        for target, source in pairs:
            target.numpy()[rows] = source.numpy()[rows]

    def push(self, velocity: Tensor) -> None:
        self._outputs[1][:, :6] += velocity.numpy()
        self.qvel[:, :6] += velocity

    def vary(self, variation: Variation) -> None:
        model, batch, anchor = self.model, self._batch, self._robot.anchor
        batch.expand("geom_friction")[:, sole_geoms(model, self._robot.feet), 0] = variation.friction[:, None].numpy()
        batch.expand("body_mass")[:, anchor] = model.body_mass[anchor] + variation.added_mass.numpy()
        batch.expand("body_ipos")[:, anchor] = model.body_ipos[anchor] + variation.com_shift.numpy()
        batch.set_const()
