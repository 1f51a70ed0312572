"""Physics on CPU threads, through `mujoco.batch`."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType

import mujoco
import numpy as np
import torch
from mujoco.batch import MODEL_FIELDS, Batch, SimulationError
from torch import Tensor

from rl_ext.sim.engine import blank_history, check_field_names, engine_model, field_values, quiet_engine
from rl_ext.sim.protocol import READINGS, Contact, Reading, SimCfg
from rl_ext.sim.world import World

_BAD_NUMBERS = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADCTRL) + 1)
_OUT_OF_ROOM = [int(mujoco.mjtWarning.mjWARN_CONTACTFULL), int(mujoco.mjtWarning.mjWARN_CNSTRFULL)]


class NativeSim:
    """A `Sim` that mirrors the engine's float64 state in float32. Results do not depend on `threads`."""

    def __init__(
        self,
        world: World,
        cfg: SimCfg,
        num_worlds: int,
        threads: int,
        contacts: Sequence[Contact] = (),
        fields: Mapping[str, Tensor] = MappingProxyType({}),
    ) -> None:
        self.model = model = engine_model(world, cfg, contacts, fields)
        check_field_names(model, fields, MODEL_FIELDS, "native")
        model.opt.solver = mujoco.mjtSolver.mjSOL_PGS if cfg.solver == "pgs" else mujoco.mjtSolver.mjSOL_NEWTON
        model.opt.jacobian = mujoco.mjtJacobian.mjJAC_SPARSE
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ISLAND)  # Slower, even with a dozen objects.
        self._substeps = cfg.substeps
        self._batch = batch = Batch(model, num_worlds, threads)
        self._diverged = np.zeros(num_worlds, bool)
        self._overflowed = np.zeros(num_worlds, bool)
        self._qpos = batch.qpos
        self._qvel = batch.qvel
        self._ctrl = batch.ctrl
        self._warmstart = batch.qacc_warmstart
        self._readings = {name: batch.bind(field) for name, field in READINGS.items()}
        self._blank_history, self._first_control = blank_history(model)
        self.qpos = torch.from_numpy(self._qpos.astype(np.float32))
        self.qvel = torch.from_numpy(self._qvel.astype(np.float32))
        self.ctrl = torch.zeros(num_worlds, model.nu)
        self._fields = {name: batch.expand(name) for name in fields}
        self.vary(fields)

    def step(self) -> None:
        self._ctrl[:] = self.ctrl.numpy()
        try:
            self.bare_step()
        except SimulationError as error:
            self._diverged[error.ids] = True
        self.qpos.numpy()[:] = self._qpos
        self.qvel.numpy()[:] = self._qvel
        # The engine puts a diverged world back at the model's pose, and counts a warning.
        warnings = self._batch.warning
        if warnings.any():
            self._diverged |= warnings[:, _BAD_NUMBERS].any(axis=(1, 2))
            self._overflowed |= warnings[:, _OUT_OF_ROOM].any(axis=(1, 2))
            warnings[:] = 0

    def bare_step(self) -> None:
        with quiet_engine:  # `faults` reports what goes wrong.
            self._batch.step(nstep=self._substeps)

    def read(self, name: Reading) -> Tensor:
        values = torch.from_numpy(self._readings[name].astype(np.float32))
        return values.neg_().view(len(values), self.model.nsensor, 3) if name == "contact_force_w" else values

    def faults(self) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self._diverged.copy()), torch.from_numpy(self._overflowed.copy())

    def reset(self, mask: Tensor, qpos: Tensor, qvel: Tensor, ctrl: Tensor) -> None:
        rows = np.flatnonzero(mask.numpy())
        self._qpos[rows] = self.qpos.numpy()[rows] = qpos.numpy()[rows]
        self._qvel[rows] = self.qvel.numpy()[rows] = qvel.numpy()[rows]
        self._ctrl[rows] = self.ctrl.numpy()[rows] = ctrl.numpy()[rows]
        self._warmstart[rows] = 0
        self._diverged[rows] = self._overflowed[rows] = False
        if self.model.nhistory:
            history = np.tile(self._blank_history, (len(rows), 1, 1))
            history[:, :, self._first_control :] = self._ctrl[rows, :, None]
            self._batch.history[rows] = history.reshape(len(rows), self.model.nhistory)
            self._batch.time[rows] = 0

    def copy_rows(self, mask: Tensor, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        rows = np.flatnonzero(mask.numpy())
        for target, source in pairs:
            target.numpy()[rows] = source.numpy()[rows]

    def push(self, velocity: Tensor) -> None:
        self._qvel[:, :6] += velocity.numpy()
        self.qvel[:, :6] += velocity

    def vary(self, fields: Mapping[str, Tensor]) -> None:
        for name, values in field_values(self.model, fields, self._fields, len(self.qpos)).items():
            self._fields[name][:] = values
        # This gives each world its own copy of every derived field, which every step then loads.
        if not fields.keys().isdisjoint(mujoco.MjModel._setconst_inputs):
            self._batch.set_const()

    def limit_torques(self, force_range: Tensor) -> None:
        self._fields["actuator_forcerange"][:] = force_range.numpy()
