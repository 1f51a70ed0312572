"""What a term is built on: names, constants and the state that it asks to be kept."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_ext.envs.frames import Axes
from rl_ext.errors import require, require_known
from rl_ext.motion.clip import Clip
from rl_ext.sim.robot import CONTROL_DT
from rl_ext.sim.world import World

if TYPE_CHECKING:
    from rl_ext.envs.state import State

GROUND = "ground"
"""The name of the floor and the terrain in `Scene.contact`."""


class Variable(NamedTuple):
    start: Callable[["State"], Tensor]
    step: Callable[["State", Tensor], Tensor] | None


class Statistic(NamedTuple):
    value: Tensor
    update: Callable[["State", Tensor, Tensor, Tensor], Tensor]


class Scene:
    """A robot, its objects, its ground and its clips. `training` is False where a policy is scored or played."""

    dt = CONTROL_DT
    """Seconds a step."""

    def __init__(
        self,
        world: World,
        motions: Sequence[Clip] = (),
        *,
        substeps: int = 2,
        device: torch.device | str = "cpu",
        training: bool = True,
    ) -> None:
        self.world = world
        self.robot = world.robot
        self.model = world.physics_model(substeps)
        self._motions = tuple(motions)
        self.motions_were_read = False
        self.substeps = substeps
        self.device = torch.device(device)
        self.training = training
        self.axes = Axes(self.device)
        self.joint_qpos = self._index(self.robot.joint_qpos)
        """Where the J joints are in `qpos`."""
        self.joint_dofs = self._index(self.robot.joint_dofs)
        """And in `qvel`."""
        self.standing = self.constant(self.robot.standing[7:])
        """[J] joint positions."""
        self.servo_trail = self.robot.kd / self.robot.kp + self.dt / 2
        """[J], s. A servo trails its target by kd / kp, and a held target by half a step more."""

        # What the terms have asked for, which the environment then keeps.
        self.contacts: list[tuple[int, int | None]] = []
        self.variables: dict[str, Variable] = {}
        self.statistics: dict[str, Statistic] = {}
        self.metrics: dict[str, Callable[[State], Tensor]] = {}
        self.time_outs: list[Callable[[State], Tensor]] = []
        self.shared: dict[str, Any] = {}

        if ground := world.ground:
            self._heights = self.constant(ground.heights)
            self._ground_origin = self.constant(ground.origin)

    @property
    def motions(self) -> tuple[Clip, ...]:
        """The clips of --motion."""
        self.motions_were_read = True
        return self._motions

    def joints(self, *patterns: str) -> Tensor:
        """Return the indices, among the J joints with a servo, of those that match any shell pattern."""
        names = self.robot.joint_names
        for pattern in patterns:
            found = any(fnmatchcase(name, pattern) for name in names)
            require(found, f"No joint matches {pattern!r}. The robot has: {', '.join(names)}.")
        chosen = [i for i, name in enumerate(names) if any(fnmatchcase(name, pattern) for pattern in patterns)]
        return torch.tensor(chosen, dtype=torch.long, device=self.device)

    def body(self, name: str) -> int:
        """Return a body's index in `body_pos_w`, `body_quat_w` and the model's fields."""
        require_known(name, [self.model.body(i).name for i in range(1, self.model.nbody)], "body")
        return int(self.model.body(name).id)

    def site(self, name: str) -> int:
        """Return a site's index in `site_pos_w`."""
        require_known(name, [self.model.site(i).name for i in range(self.model.nsite)], "site")
        return int(self.model.site(name).id)

    def object(self, name: str) -> int:
        """Return a free object's index in `object_pos_w` and its like."""
        require_known(name, self.world.objects, "object")
        return list(self.world.objects).index(name)

    def contact(self, body: str, other: str | None = None) -> int:
        """Return the index in `contact_force_w` of the force on `body` from `other`: a body, "ground" or anything."""
        other_id = None if other is None else 0 if other in (GROUND, "world", "floor") else self.body(other)
        pair = (self.body(body), other_id)
        if pair not in self.contacts:
            self.contacts.append(pair)
        return self.contacts.index(pair)

    def constant(self, values: Any) -> Tensor:
        """Return `values` on the scene's device: float32, unless they are integers or booleans."""
        tensor = values if isinstance(values, Tensor) else torch.as_tensor(np.array(values))
        return tensor.to(self.device, torch.float32 if tensor.is_floating_point() else None)

    def variable(
        self, name: str, start: Callable[["State"], Tensor], step: Callable[["State", Tensor], Tensor] | None = None
    ) -> None:
        """Keep `state.variables[name]`, [N, ...], through each episode. Terms that name the same one share the first.

        `start(state)` runs at its first read, or after the starts. `step(state, value)` runs before the rewards.
        """
        self.variables.setdefault(name, Variable(start, step))

    def statistic(self, name: str, value: Any, update: Callable[["State", Tensor, Tensor, Tensor], Tensor]) -> None:
        """Keep `state.statistics[name]` over all episodes, and in checkpoints.

        `update(state, value, ended, failed)` returns the next value. The two masks are [N] bool.
        """
        self.statistics.setdefault(name, Statistic(self.constant(value).clone(), update))

    def load_statistics(self, stored: Mapping[str, Tensor]) -> list[str]:
        """Take the values of a checkpoint. Return the names of those that it lacks, or has in another shape."""
        fresh = []
        for name, (value, _) in self.statistics.items():
            if name in stored and stored[name].shape == value.shape:
                value.copy_(stored[name])
            else:
                fresh.append(name)
        return fresh

    def metric(self, name: str, measure: Callable[["State"], Tensor]) -> None:
        """Log the mean of `measure(state)`, [N], as Task/NAME."""
        self.metrics.setdefault(name, measure)

    def over_ground(self, points_w: Tensor) -> Tensor:
        """Return how high `points_w` [..., 3] are above the ground under them, [...]."""
        if self.world.ground is None:
            return points_w[..., 2]
        cells = ((points_w[..., :2] - self._ground_origin) / self.world.ground.resolution).nan_to_num()
        rows, columns = self._heights.shape
        row = cells[..., 0].clamp(0, rows - 1).long()
        column = cells[..., 1].clamp(0, columns - 1).long()
        return points_w[..., 2] - self._heights[row, column]

    def _index(self, addresses: np.ndarray) -> slice | Tensor:
        """Adjacent addresses are a slice, which copies nothing."""
        if (np.diff(addresses) == 1).all():
            return slice(int(addresses[0]), int(addresses[-1]) + 1)
        return self.constant(addresses).long()
