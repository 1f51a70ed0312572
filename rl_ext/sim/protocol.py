"""What the two physics back ends have in common."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

import mujoco
from torch import Tensor

from rl_ext.errors import require
from rl_ext.schema import Checked

Backend = Literal["native", "warp"]
Reading = Literal["body_pos_w", "body_quat_w", "site_pos_w", "joint_torque", "contact_force_w"]
Contact = tuple[int, int | None]
"""A body's id, and that of the body which it touches: 0 for the ground, and None for any."""

READINGS = {
    "body_pos_w": "xpos",
    "body_quat_w": "xquat",
    "site_pos_w": "site_xpos",
    "joint_torque": "actuator_force",
    "contact_force_w": "sensordata",
}
"""The MjData field behind each reading."""

_LIMITS = {"substeps": 200, "iterations": 1000, "max_contacts": 4096, "max_constraints": 16384}


@dataclass(frozen=True, kw_only=True)
class SimCfg(Checked):
    """Accuracy and capacity of the physics."""

    substeps: int = 2
    """Time steps per 20 ms action, up to 200."""
    solver: Literal["pgs", "newton"] = "pgs"
    """Constraint solver of the native back end, where PGS is the faster. Warp has only Newton."""
    iterations: int = 10
    """Most solver iterations per time step, up to 1000."""
    max_contacts: int | None = None
    """Warp's room for contacts, per world on average, up to 4096. By default it is sized from the model."""
    max_constraints: int | None = None
    """Warp's room for constraint rows in each world, up to 16384. By default it is sized from the model."""

    def __post_init__(self) -> None:
        for name, limit in _LIMITS.items():
            value = getattr(self, name)
            require(value is None or 1 <= value <= limit, f"sim.{name} must be at least 1 and at most {limit}.")


class Sim(Protocol):
    """N copies of one `World`. The tensors are float32 and keep their storage, so CUDA graphs may hold them.

    A sim is built with `contacts`, whose forces it measures, and `fields`: values [N, ...] of MjModel fields.
    """

    model: mujoco.MjModel
    qpos: Tensor
    """[N, nq]. Write it through `reset`."""
    qvel: Tensor
    """[N, nv]. Write it through `reset` or `push`."""
    ctrl: Tensor
    """[N, J] joint targets, which the caller writes."""

    def step(self) -> None:
        """Advance every world by one action."""

    def bare_step(self) -> None:
        """Call the engine for one action and do nothing else, as a baseline for benchmarks."""

    def read(self, name: Reading) -> Tensor:
        """Return a value as `step` left it: one time step older than `qpos`, and not refreshed by `reset`.

        The shapes are [N, nbody, 3] and [N, nbody, 4] for bodies, [N, nsite, 3] for sites, [N, J] for the servos'
        torques, and [N, contacts, 3] for the net force on each contact's first body. The next step may overwrite it.
        """

    def faults(self) -> tuple[Tensor, Tensor]:
        """Return which worlds [N] diverged, and which ran out of room for contacts, since their reset."""

    def reset(self, mask: Tensor, qpos: Tensor, qvel: Tensor, ctrl: Tensor) -> None:
        """Put the worlds in `mask` [N] at their rows of `qpos` and `qvel`, as if they had long been sent `ctrl`."""

    def copy_rows(self, mask: Tensor, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        """For each (target, source) of tensors [N, ...], copy the rows in `mask`, as best suits this device."""

    def push(self, velocity: Tensor) -> None:
        """Add `velocity` [N, 6] to the roots."""

    def vary(self, fields: Mapping[str, Tensor]) -> None:
        """Write new values of fields that the sim was built with, and recompute the constants that follow from them."""

    def limit_torques(self, force_range: Tensor) -> None:
        """Set "actuator_forcerange" [N, J, 2], which must be among the fields, without waiting for the host."""
