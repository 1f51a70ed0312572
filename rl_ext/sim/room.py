"""How many contacts and constraint rows a world needs, for Warp, whose arrays cannot grow."""

import copy
from collections.abc import Iterator

import mujoco
import numpy as np

from rl_ext.sim.engine import quiet_engine
from rl_ext.sim.world import World

_FALLS = 12
_SECONDS = 1.5
_HEADROOM = 1.25
_LEAST_CONTACTS = 24
_LEAST_ROWS = 96
_CONTACTS_PER_PAIR = 4  # The most that Warp keeps for two geoms. The native engine finds dozens on a height field.
_OBJECT_CONTACTS = 2  # That each object may gain by touching the robot or another object.


def measure_room(world: World, model: mujoco.MjModel, friction_loss: bool = False) -> tuple[int, int]:
    """Return the contacts and rows for one world, from the most that the robot uses as it stands and falls.

    With `friction_loss`, every joint may get some, whatever `model` has.
    """
    contacts = contact_rows = fixed_rows = 0
    with quiet_engine:
        for data in _falls(world, copy.copy(model)):
            _, firsts, counts = np.unique(data.contact.geom, axis=0, return_index=True, return_counts=True)
            counts = counts.clip(max=_CONTACTS_PER_PAIR)
            contacts = max(contacts, counts.sum())
            contact_rows = max(contact_rows, counts @ _rows(data.contact.dim[firsts]))
            fixed_rows = max(fixed_rows, data.ne + data.nf)
    touches = _OBJECT_CONTACTS * len(world.objects)
    contacts += touches
    contact_rows += touches * _rows(model.geom_condim).max()
    limits = int(model.jnt_limited.sum() + model.tendon_limited.sum())
    rows = _HEADROOM * contact_rows + fixed_rows + limits + friction_loss * model.nv
    return max(_round_up(_HEADROOM * contacts, 8), _LEAST_CONTACTS), max(_round_up(rows, 16), _LEAST_ROWS)


def _falls(world: World, model: mujoco.MjModel) -> Iterator[mujoco.MjData]:
    """Yield each time step as the robot is shoved over in every direction, on the hardest patches of any terrain."""
    rng = np.random.default_rng(0)
    data = mujoco.MjData(model)
    standing = world.robot.qpos_of(world.robot.standing)
    targets = standing[model.jnt_qposadr[model.actuator_trnid[:, 0]]]
    spawns = world.ground.spawns[-1] if world.ground else np.zeros((1, 3))
    for fall, heading in enumerate(np.linspace(0, 2 * np.pi, _FALLS, endpoint=False)):
        mujoco.mj_resetData(model, data)
        direction = np.array([np.cos(heading), np.sin(heading)])
        data.qpos[: len(standing)] = standing
        data.qpos[:2] += spawns[fall % len(spawns), :2]
        if world.ground and world.terrain:
            data.qpos[:2] += direction * world.terrain.platform_size / 2
            data.qpos[2] += world.ground.height_at(data.qpos[:2] + 0.2 * np.r_[np.eye(2), -np.eye(2)]).max()
        data.qpos[2] -= 0.01 * standing[2]  # Every sole touches, as in a landing.
        data.qvel[:2] = 1.5 * direction
        data.ctrl = targets + rng.normal(0, 0.5, model.nu) * (fall % 2)
        for _ in range(round(_SECONDS / model.opt.timestep)):
            mujoco.mj_step(model, data)
            if data.warning.number.any():  # The engine has put a diverged world in a pose that means nothing.
                break
            yield data


def _rows(dimensions: np.ndarray) -> np.ndarray:
    """Return the constraint rows of each contact, with a pyramidal cone. An elliptic one has no more."""
    return np.maximum(2 * (dimensions - 1), 1)


def _round_up(count: float, multiple: int) -> int:
    return multiple * int(np.ceil(count / multiple))
