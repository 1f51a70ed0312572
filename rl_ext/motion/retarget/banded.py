"""Linear least squares over T frames of N unknowns, where a residual spans at most three adjacent frames."""

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy.linalg import solveh_banded


class BandedProblem:
    """Minimises the sum of (jacobian @ step + residual)^2. Its cost is linear in T."""

    def __init__(self, frames: int, size: int) -> None:
        # Row (t, i) of the normal matrix, from the column (t, 0) on. It is symmetric, so the rest is not kept.
        self._rows = np.zeros((frames, size, 3 * size))
        self._size = size
        self.gradient = np.zeros((frames, size))

    def add(self, jacobian: np.ndarray, residual: np.ndarray, frames: slice | np.ndarray = slice(None)) -> None:
        """Add R residuals to each frame: `jacobian` is [T, R, N] and `residual` [T, R]."""
        self._rows[frames, :, : self._size] += jacobian.swapaxes(1, 2) @ jacobian
        self.gradient[frames] += (residual[:, None] @ jacobian)[:, 0]

    def add_scattered(self, frames: np.ndarray, jacobian: np.ndarray, residual: np.ndarray) -> None:
        """Add M residuals, each to one of the sorted `frames`: `jacobian` is [M, N] and `residual` [M]."""
        if not len(frames):
            return
        slots = np.arange(len(frames)) - np.searchsorted(frames, frames)
        used, rows = np.unique(frames, return_inverse=True)
        padded = np.zeros((len(used), slots.max() + 1, self._size + 1))
        padded[rows, slots] = np.column_stack([jacobian, residual])
        self.add(padded[..., :-1], padded[..., -1], used)

    def add_between(self, earlier: np.ndarray, later: np.ndarray, residual: np.ndarray) -> None:
        """Add residuals [T - 1, R] of two adjacent frames, with a jacobian [T - 1, R, N] for each."""
        self.add(earlier, residual, slice(None, -1))
        self.add(later, residual, slice(1, None))
        self._rows[:-1, :, self._size : 2 * self._size] += earlier.swapaxes(1, 2) @ later

    def add_differences(self, order: int, weight: np.ndarray | float, error: np.ndarray) -> None:
        """Add weight * (error + the `order`th difference in time of the step). `error` is [T - order, N]."""
        stencil = ([1], [-1, 1], [1, -2, 1])[order]
        square = np.square(weight)
        for a, first in enumerate(stencil):
            frames = slice(a, a + len(error))
            self.gradient[frames] += first * square * error
            for b in range(a, order + 1):
                self._band()[frames, :, (b - a) * self._size] += first * stencil[b] * square

    def solve(self, held: np.ndarray) -> np.ndarray:
        """Return the step [T, N], which is zero where `held` [T, N] is true."""
        band = self._band().copy()
        band[..., 0] += 1e12 * held
        step = solveh_banded(
            band.reshape(-1, band.shape[2]).T, -self.gradient.ravel(), overwrite_ab=True, lower=True, check_finite=False
        )
        return step.reshape(held.shape) * ~held

    def _band(self) -> np.ndarray:
        """Return a view [T, N, 2 N + 1] in which each row starts at its diagonal, as LAPACK stores bands."""
        frame, row, item = self._rows.strides
        return as_strided(self._rows, (*self._rows.shape[:2], 2 * self._size + 1), (frame, row + item, item))
