"""The model that both back ends run: a world with contact sensors, and with room for delayed controls."""

import threading
from collections.abc import Collection, Mapping, Sequence

import mujoco
import numpy as np
from torch import Tensor

from rl_ext.errors import require
from rl_ext.sim.protocol import Contact, SimCfg
from rl_ext.sim.world import World

MAX_DELAY = 1.0  # s
DERIVED_FIELDS = (
    *("body_subtreemass", "body_invweight0", "dof_invweight0", "dof_M0", "dof_length", "actuator_acc0"),
    *("actuator_length0", "tendon_length0", "tendon_invweight0", "geom_aabb", "geom_rbound"),
)
"""Fields that the engines compute from others."""

_ARENA_BYTES = 256 * 2**20  # For each thread, and resident only where used. PGS needs 12 bytes x rows squared.
_NET_FORCE = [1 << int(mujoco.mjtConDataField.mjCONDATA_FORCE), 3, 1]  # A contact sensor's data, reduction and slots.


def engine_model(
    world: World, cfg: SimCfg, contacts: Sequence[Contact], fields: Mapping[str, Tensor]
) -> mujoco.MjModel:
    """Return the world's physics model. Its sensors give the force that each contact's first body exerts."""
    spec = world.physics_spec(cfg.substeps)
    spec.njmax = spec.nconmax = (
        spec.nstack
    ) = -1  # A model's own figures know nothing of our terrain, objects or solver.
    spec.memory = _ARENA_BYTES
    bodies = spec.bodies
    for index in {index for contact in contacts for index in contact if index is not None}:
        require(0 <= index < len(bodies), f"A contact names body {index}, and the world has {len(bodies)} bodies.")
        bodies[index].name = bodies[index].name or f"rl_ext/body_{index}"
    for body, other in contacts:
        sensor = spec.add_sensor(type=mujoco.mjtSensor.mjSENS_CONTACT, intprm=_NET_FORCE)
        sensor.objtype = mujoco.mjtObj.mjOBJ_BODY
        sensor.objname = bodies[body].name
        if other is not None:
            sensor.reftype = mujoco.mjtObj.mjOBJ_BODY
            sensor.refname = bodies[other].name
    if "actuator_delay" in fields:
        longest = _delay_steps(fields["actuator_delay"].numpy(force=True), spec.option.timestep).max()
        for actuator in spec.actuators:
            actuator.nsample = int(longest) + cfg.substeps  # An action to spare, for later draws.
    spec.option.iterations = cfg.iterations
    spec.option.tolerance = 1e-5
    return spec.compile()


def check_field_names(model: mujoco.MjModel, names: Collection[str], variable: Collection[str], backend: str) -> None:
    """Refuse the `names` that are not among the `variable` ones, or are no free numbers of the model."""
    for name in names:
        require(name not in DERIVED_FIELDS, f"The model field {name!r} follows from others. Vary those instead.")
        require(
            name in variable and np.asarray(getattr(model, name, None)).dtype.kind == "f",
            f"The model field {name!r} cannot vary between worlds on the {backend} back end.",
        )


def field_values(
    model: mujoco.MjModel, fields: Mapping[str, Tensor], declared: Collection[str], num_worlds: int
) -> dict[str, np.ndarray]:
    """Return the checked `fields` as the engines take them."""
    arrays = {name: values.numpy(force=True) for name, values in fields.items()}
    for name, values in arrays.items():
        require(name in declared, f"The model field {name!r} can vary only if the sim is built with it.")
        shape = (num_worlds, *getattr(model, name).shape)
        require(values.shape == shape, f"The model field {name!r} must have shape {shape}, and not {values.shape}.")
        require(not np.isnan(values).any(), f"The model field {name!r} holds NaN.")
    if "actuator_delay" in arrays:
        steps = _delay_steps(arrays["actuator_delay"], model.opt.timestep)
        room = model.actuator_history[0, 0]
        require(steps.max() <= room, f"This sim was built for an actuator_delay up to {room * model.opt.timestep:g} s.")
        # Midway between two samples, no rounding of the clock can pick the wrong one.
        arrays["actuator_delay"] = (steps - 0.5).clip(min=0) * model.opt.timestep
    return arrays


def blank_history(model: mujoco.MjModel) -> tuple[np.ndarray, int]:
    """Return the servos' history at time 0, [J, width], and the column where its past controls begin."""
    history = mujoco.MjData(model).history.reshape(model.nu, -1).copy()
    return history, 2 + int(model.actuator_history[0, 0])  # A user's slot, a cursor and the times come first.


def _delay_steps(seconds: np.ndarray, timestep: float) -> np.ndarray:
    """Round delays up to whole time steps, as the engines' zero-order hold does."""
    require(((seconds >= 0) & (seconds <= MAX_DELAY)).all(), f"actuator_delay must be from 0 to {MAX_DELAY:g} s.")
    return np.ceil(seconds.astype(float) / timestep - 1e-3)


class _Quiet:
    """A context in which MuJoCo neither prints nor writes its log. The setting is the process's, so it is put back."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._saved = mujoco.MjLogConfig.get()
                silent = mujoco.MjLogConfig.get()
                silent.logto_console = silent.logto_file = False
                silent.set()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._saved.set()


quiet_engine = _Quiet()
