"""What the two physics back ends have in common."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import mujoco
from torch import Tensor

from rl_ext.errors import require
from rl_ext.schema import Checked

Backend = Literal["native", "warp"]


@dataclass(frozen=True, kw_only=True)
class SimCfg(Checked):
    """Accuracy and capacity of the physics."""

    substeps: int = 2
    """Time steps per 20 ms action."""
    solver: Literal["pgs", "newton"] = "pgs"
    """Constraint solver of the native back end, where PGS is the faster. Warp has only Newton."""
    iterations: int = 10
    """Most solver iterations per time step."""
    max_contacts: int = 24
    """Warp's room for contacts, per world on average."""
    max_constraints: int = 96
    """Warp's room for constraint rows in each world."""

    def __post_init__(self) -> None:
        for name in ("substeps", "iterations", "max_contacts", "max_constraints"):
            require(getattr(self, name) >= 1, f"sim.{name} must be at least 1.")


class Variation(NamedTuple):
    """How each of N worlds differs from the model."""

    friction: Tensor  # [N], of the soles
    added_mass: Tensor  # [N], kg on the anchor body
    com_shift: Tensor  # [N, 3], m, of the anchor body


class Sim(Protocol):
    """N worlds of one robot. The tensors are float32 and keep their storage, so CUDA graphs may hold them."""

    model: mujoco.MjModel
    qpos: Tensor
    """[N, nq]. Write it through `reset`."""
    qvel: Tensor
    """[N, nv]. Write it through `reset` or `push`."""
    ctrl: Tensor
    """[N, J] joint targets, which the caller writes."""
    body_pos: Tensor
    """[N, nbody, 3] as `step` left them: one time step older than `qpos`, and not refreshed by `reset`."""
    body_quat: Tensor
    """[N, nbody, 4], as old as `body_pos`."""

    def step(self) -> None:
        """Advance every world by one action."""

    def bare_step(self) -> None:
        """Call the engine for one action and do nothing else, as a baseline for benchmarks."""

    def faults(self) -> tuple[Tensor, Tensor]:
        """Return which worlds [N] diverged, and which ran out of room for contacts, since their reset."""

    def reset(self, mask: Tensor, qpos: Tensor, qvel: Tensor) -> None:
        """Put the worlds in `mask` [N] at their rows of `qpos` and `qvel`. Others are untouched."""

    def copy_rows(self, mask: Tensor, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        """For each (target, source) of tensors [N, ...], copy the rows in `mask`, as best suits this device."""

    def push(self, velocity: Tensor) -> None:
        """Add `velocity` [N, 6] to the roots."""

    def vary(self, variation: Variation) -> None:
        """Give each world its own friction, mass and centre of mass."""
