"""Closed chains and coupled joints: the model's equality constraints."""

import copy

import mujoco
import numpy as np
from scipy.optimize import least_squares

_STAGES = 10  # From the model's own pose, where its chains are closed, so that no linkage flips on the way.
_LOOSE_COST = 1e-5  # Of moving a joint by a radian, in metres of gap.
_SPRING_COST = 2e-2  # More, so that springs start unloaded.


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
        """Return `qpos` with the passive joints moved, within their limits, as little as closes every chain."""
        start = self._model.qpos0
        given = np.flatnonzero(qpos != start)
        settled = start.copy()
        for share in np.arange(_STAGES - 1, -1, -1) / _STAGES:
            settled[given] = (qpos + share * (start - qpos))[given]
            settled[7:] = self._nearest_closed(settled, passive_dofs)[7:]
        return settled

    def _nearest_closed(self, qpos: np.ndarray, dofs: np.ndarray) -> np.ndarray:
        model = self._model
        joints = model.dof_jntid[dofs]
        limited = model.jnt_limited[joints].astype(bool) & (model.jnt_type[joints] != mujoco.mjtJoint.mjJNT_BALL)
        low, high = np.where(
            limited, model.jnt_range[joints].T - qpos[model.jnt_qposadr[joints]], [[-np.inf], [np.inf]]
        )
        costs = np.where(model.jnt_stiffness[joints] > 0, _SPRING_COST, _LOOSE_COST)

        def moved(steps: np.ndarray) -> np.ndarray:
            motion = np.zeros(model.nv)
            motion[dofs] = steps
            result = qpos.copy()
            mujoco.mj_integratePos(model, result, motion, 1)
            return result

        def misses(steps: np.ndarray) -> np.ndarray:
            return np.r_[self.gaps(moved(steps))[0], costs * steps]

        # A model may be drawn outside its limits. A joint may then stay there, but go no farther.
        bounds = np.minimum(low, -1e-9), np.maximum(high, 1e-9)
        return moved(least_squares(misses, np.zeros(len(dofs)), bounds=bounds, gtol=1e-14, max_nfev=30).x)
