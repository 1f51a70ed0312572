"""Physics on a GPU, through `mujoco_warp` under a CUDA graph."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from types import MappingProxyType

import mujoco
import mujoco_warp as mjw
import torch
import warp as wp
from torch import Tensor

from rl_ext.cuda_graph import Branches
from rl_ext.errors import UsageError
from rl_ext.sim.engine import DERIVED_FIELDS, blank_history, check_field_names, engine_model, field_values
from rl_ext.sim.protocol import READINGS, Contact, Reading, SimCfg
from rl_ext.sim.room import measure_room
from rl_ext.sim.warp_ground import ground_filter
from rl_ext.sim.world import World

_DIVERGED = int(mjw.OverflowType.BADQACC)
# More room cures none of these. The last is a wide geom that covers more cells than Warp looks at.
_HARMLESS = int(mjw.OverflowType.ITERATIONS | mjw.OverflowType.LS_ITERATIONS | mjw.OverflowType.HFIELD)
_OUT_OF_ROOM = int(mjw.OverflowType.ALL) & ~(_DIVERGED | _HARMLESS)
# Warp marks the fields that can have a value for each world with a first dimension of "*".
_VARIABLE = {field.name for field in dataclasses.fields(mjw.Model) if getattr(field.type, "shape", ())[:1] == ("*",)}


class WarpSim:
    """A `Sim` whose tensors are views of Warp's arrays. On Warp's CPU device it is slow, and serves tests."""

    def __init__(
        self,
        world: World,
        cfg: SimCfg,
        num_worlds: int,
        device: torch.device,
        contacts: Sequence[Contact] = (),
        fields: Mapping[str, Tensor] = MappingProxyType({}),
    ) -> None:
        self.model = model = engine_model(world, cfg, contacts, fields)
        check_field_names(model, fields, _VARIABLE, "Warp")
        model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
        model.opt.ls_iterations = 20
        self._substeps = cfg.substeps
        self._torch_device = device
        self._branches = Branches(device)
        wp.config.log_level = wp.LOG_WARNING
        wp.init()
        self._stream = wp.stream_from_torch(device) if device.type == "cuda" else None
        with self._scope():
            self._model, self._data = _upload(world, model, cfg, num_worlds, fields)
        self.qpos = wp.to_torch(self._data.qpos)
        self.qvel = wp.to_torch(self._data.qvel)
        self.ctrl = wp.to_torch(self._data.ctrl)
        self._warmstart = wp.to_torch(self._data.qacc_warmstart)
        self._overflow = wp.to_torch(self._data.overflow)
        self._time = wp.to_torch(self._data.time)
        self._readings = {name: wp.to_torch(getattr(self._data, field)) for name, field in READINGS.items()}
        blank, self._first_control = blank_history(model)
        self._blank_history = self.qpos.new_tensor(blank)
        self._history = wp.to_torch(self._data.history).view(num_worlds, *blank.shape)
        self._fields = {name: wp.to_torch(getattr(self._model, name)) for name in fields}
        self.vary(fields)
        self._graph = self._capture() if device.type == "cuda" else None

    def step(self) -> None:
        self.bare_step()

    def bare_step(self) -> None:
        if self._graph is None:
            with self._scope():
                self._launch()
        else:
            wp.capture_launch(self._graph, stream=self._stream)

    def read(self, name: Reading) -> Tensor:
        values = self._readings[name]
        return -values.view(len(values), self.model.nsensor, 3) if name == "contact_force_w" else values

    def faults(self) -> tuple[Tensor, Tensor]:
        return self._overflow & _DIVERGED != 0, self._overflow & _OUT_OF_ROOM != 0

    def reset(self, mask: Tensor, qpos: Tensor, qvel: Tensor, ctrl: Tensor) -> None:
        self.copy_rows(mask, [(self.qpos, qpos), (self.qvel, qvel), (self.ctrl, ctrl)])
        self._warmstart.masked_fill_(mask[:, None], 0)
        self._overflow.masked_fill_(mask, 0)
        if self.model.nhistory:
            self.copy_rows(mask, [(self._history, self._blank_history)])
            self.copy_rows(mask, [(self._history[:, :, self._first_control :], ctrl[:, :, None])])
            self._time.masked_fill_(mask, 0)

    def copy_rows(self, mask: Tensor, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        self._branches([partial(_copy_where, mask, target, source) for target, source in pairs])

    def push(self, velocity: Tensor) -> None:
        self.qvel[:, :6] += velocity

    def vary(self, fields: Mapping[str, Tensor]) -> None:
        for name, values in field_values(self.model, fields, self._fields, len(self.qpos)).items():
            self._fields[name].copy_(torch.from_numpy(values).reshape(self._fields[name].shape))
        if not fields.keys().isdisjoint(mujoco.MjModel._setconst_inputs):
            with self._scope():
                mjw.set_const(self._model, self._data)

    def limit_torques(self, force_range: Tensor) -> None:
        self._fields["actuator_forcerange"].copy_(force_range)

    def _scope(self) -> AbstractContextManager[object]:
        """Run Warp on torch's stream, so that the two see each other's writes in order."""
        return wp.ScopedDevice("cpu") if self._stream is None else wp.ScopedStream(self._stream)

    def _launch(self) -> None:
        for _ in range(self._substeps):
            mjw.step(self._model, self._data)

    def _capture(self) -> wp.Graph:
        # Warp's own stream: CUDA cannot capture torch's default one.
        with wp.ScopedDevice(wp.device_from_torch(self._torch_device)):
            self._launch()  # Compiles the kernels, which a capture may not do.
            with wp.ScopedCapture() as capture:
                self._launch()
            wp.synchronize_device()
        return capture.graph


def _copy_where(mask: Tensor, target: Tensor, source: Tensor) -> None:
    """Picking the rows would wait for the GPU."""
    torch.where(mask.view(-1, *[1] * (target.ndim - 1)), source, target, out=target)


def _upload(
    world: World, model: mujoco.MjModel, cfg: SimCfg, num_worlds: int, fields: Mapping[str, Tensor]
) -> tuple[mjw.Model, mjw.Data]:
    """Return the model and its data on Warp's current device."""
    contacts, rows = measure_room(world, model, friction_loss="dof_frictionloss" in fields)
    contacts = cfg.max_contacts or contacts
    rows = cfg.max_constraints or rows
    per_world = {*fields, *DERIVED_FIELDS, "eq_data"} & _VARIABLE if fields else set()
    try:
        warp_model = mjw.put_model(model, batch_sizes=dict.fromkeys(per_world, num_worlds))
    except NotImplementedError as error:
        raise UsageError(f"Warp cannot run this model: {error} Use --backend native.") from None
    warp_model.opt.warn_overflow = 0  # `faults` reports them.
    warp_model.opt.contact_sensor_maxmatch = max(warp_model.opt.contact_sensor_maxmatch, contacts)
    if world.ground:
        warp_model.callback.contactfilter = ground_filter(world.ground, model.geom("floor").id)
    return warp_model, mjw.make_data(model, num_worlds, nconmax=contacts, njmax=rows)
