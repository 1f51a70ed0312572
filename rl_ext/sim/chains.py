"""Closed chains and coupled joints: the model's equality constraints."""

import copy

import mujoco
import numpy as np

_STAGES = 10  # From the model's own pose, where its chains are closed, so that no linkage flips on the way.
_NEWTON_STEPS = 20
_LONGEST_STEP = 0.3  # rad


class Chains:
    """The equality constraints of a model, with nothing else in their way."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model = copy.copy(model)
        bits = mujoco.mjtDisableBit
        model.opt.disableflags |= int(bits.mjDSBL_CONTACT) | int(bits.mjDSBL_LIMIT) | int(bits.mjDSBL_FRICTIONLOSS)
        model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
        model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
        self._data = mujoco.MjData(model)

    def gaps(self, qpos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how far each of the E constraint rows is from met, [E], and their Jacobian, [E, nv]."""
        data = self._data
        data.qpos = qpos
        mujoco.mj_fwdPosition(self._model, data)
        return data.efc_pos.copy(), data.efc_J.reshape(-1, self._model.nv)[: data.nefc].copy()

    def closed(self, qpos: np.ndarray, passive_dofs: np.ndarray) -> np.ndarray:
        """Return `qpos` with the passive joints moved as little as closes every chain."""
        start = self._model.qpos0
        given = np.flatnonzero(qpos != start)
        settled = start.copy()
        for share in np.arange(_STAGES - 1, -1, -1) / _STAGES:
            settled[given] = (qpos + share * (start - qpos))[given]
            for _ in range(_NEWTON_STEPS):
                gaps, jacobian = self.gaps(settled)
                step = np.zeros(self._model.nv)
                step[passive_dofs] = -np.linalg.lstsq(jacobian[:, passive_dofs], gaps, rcond=1e-4)[0]
                longest = np.abs(step).max()
                if longest < 1e-9:
                    break
                moved = settled.copy()
                mujoco.mj_integratePos(self._model, moved, step, min(1, _LONGEST_STEP / longest))
                settled[7:] = moved[7:]
        return settled
