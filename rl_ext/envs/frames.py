"""Rotations of batches of vectors. Quaternions are wxyz."""

import numpy as np
import torch
from torch import Tensor


class Axes:
    """Turns quaternions [..., 4] into their three axes in the world, [..., axis, xyz]."""

    def __init__(self, device: torch.device) -> None:
        def constant(values: np.ndarray) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device)

        self._firsts = constant(np.eye(4).repeat(4, 1))
        self._seconds = constant(np.tile(np.eye(4), 4))
        self._table = constant(axes_from_products())

    def __call__(self, quat: Tensor) -> Tensor:
        quat = quat.contiguous()
        products = (quat @ self._firsts) * (quat @ self._seconds)  # Twice as fast as broadcasting over axes of 4.
        return (products @ self._table).unflatten(-1, (3, 3))


def heading_of(w: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cosine and sine of a quaternion's turn about the vertical. Exactly upside down, both are 0."""
    w_squared = w * w
    norm = w_squared.addcmul(z, z) + 1e-12
    return w_squared.addcmul(z, z, value=-1) / norm, 2 * w * z / norm


def turned(vectors: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn `vectors` [N, ..., 3] about the vertical, by the angles whose `cos` and `sin` are [N]."""
    shape = (-1, *[1] * (vectors.ndim - 2))
    cos = cos.reshape(shape)
    sin = sin.reshape(shape)
    x, y, z = vectors.unbind(-1)
    return torch.stack([(cos * x).addcmul(sin, y, value=-1), (sin * x).addcmul(cos, y), z], -1)


def axes_from_products() -> np.ndarray:
    """Return [16, 9]: maps the products q_i q_j of a unit quaternion to its rotation's x, y and z axes."""
    table = np.zeros((4, 4, 3, 3))
    eye = np.eye(3)
    table[0, 0] = eye
    for i in range(3):
        table[0, i + 1] = 2 * np.cross(eye[i], eye)
        table[i + 1, i + 1] -= eye
        for j in range(3):
            table[i + 1, j + 1, i, j] += 2
    return table.reshape(16, 9)


def quat_product_table() -> np.ndarray:
    """Return [4, 4, 4]: component k of the product of quaternions a and b is the sum of a_i b_j table[i, j, k]."""
    table = np.zeros((4, 4, 4))
    table[0] = table[:, 0] = np.eye(4)
    table[1:, 1:, 0] = -np.eye(3)
    table[1:, 1:, 1:] = np.cross(np.eye(3)[:, None], np.eye(3))
    return table
