"""A robot: its model and config, compiled with servos and a floor."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import mujoco
import numpy as np

from rl_ext.errors import UsageError, require
from rl_ext.schema import parse_config
from rl_ext.sim import assembly
from rl_ext.sim.chains import Chains
from rl_ext.sim.contacts import ground_geoms
from rl_ext.sim.names import by_joint
from rl_ext.sim.reading import read_model
from rl_ext.sim.robot_cfg import RobotCfg
from rl_ext.sim.shapes import outline, sole_middle

CONTROL_DT = 0.02
"""Seconds between two actions."""

_SOLE_BAND = 0.025  # Of the standing height. What is this near a foot's lowest point is its sole.
_PHYSICS = (
    *("body_parentid", "body_pos", "body_quat", "body_mass", "body_ipos", "body_inertia"),
    *("jnt_pos", "jnt_axis", "jnt_range", "jnt_stiffness", "dof_armature", "dof_damping", "dof_frictionloss"),
    *("geom_type", "geom_size", "geom_pos", "eq_data", "actuator_biasprm", "actuator_forcerange"),
)


class Robot:
    """A floating root on body 1, J joints with a servo, and any others. Actuator i drives joint i.

    A pose is [xyz, wxyz, J positions], as in clips. `qpos` also holds the joints that have no servo.
    `model` holds the display shapes too. Bodies and sites have the same ids in it and in `physics_model()`.
    """

    def __init__(self, cfg: RobotCfg, xml: str, assets: Mapping[str, bytes], notices: Sequence[str] = ()) -> None:
        """`xml`, `assets` and `notices` are as `read_model` gives them."""
        self.cfg = cfg
        self._xml = assembly.with_new_root(xml, cfg.root_offset, cfg.root_quat)
        self._source = {"xml": xml, "assets": dict(assets), "notices": list(notices)}
        self._assets = dict(assets)
        self.model = model = self.spec().compile()
        require(model.jnt_type[0] == 0 and model.jnt_bodyid[0] == 1, f"{cfg.mjcf} has no free joint on its first body.")
        self.nq = model.nq
        self.nv = model.nv
        self.body_names = [model.body(body).name for body in range(model.nbody)]

        joints = model.actuator_trnid[:, 0]
        self.joint_names = [model.joint(joint).name for joint in joints]
        self.joint_qpos = model.jnt_qposadr[joints].astype(int)
        self.joint_dofs = model.jnt_dofadr[joints].astype(int)
        self.joint_limits = np.where(model.jnt_limited[joints, None], model.jnt_range[joints], [-np.inf, np.inf])
        self._scalar_joints = assembly.scalar_joints(self.parse())
        servos = list(map(by_joint(cfg.servos, self._scalar_joints).__getitem__, self.joint_names))
        self.kp, self.kd, self.torque_limit, self.action_scale = np.array(
            [[servo.kp, servo.kd, servo.torque_limit, servo.action_scale] for servo in servos], float
        ).T
        self.standing = np.array([0, 0, cfg.standing_height, 1, 0, 0, 0, *self.joint_values(cfg.standing)])
        self._standing_qpos = self._settled()

        self.anchor, *self.feet = self.body_ids([cfg.anchor, *cfg.feet])
        self.end_bodies = list(dict.fromkeys([self.anchor, *self.feet, *self.body_ids(cfg.hands)]))
        self.tracked_bodies = list(dict.fromkeys([*self.end_bodies, 1, *self.body_ids(cfg.limbs)]))
        soles = [self.body_ids(names) for names in assembly.sole_bodies(self.spec(), cfg)]
        self._sole_bodies = [body for bodies in soles for body in bodies]
        self.soles = ground_geoms(model, self._sole_bodies)
        self.sole_outlines = [[outline(model, geom) for geom in ground_geoms(model, bodies)] for bodies in soles]
        self.foot_points = np.array(cfg.foot_points, float) if cfg.foot_points else self._sole_middles()

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read a robot's config (TOML) and the model that it names."""
        is_model = path.suffix.lower() in (".xml", ".urdf", ".mjcf")
        require(not is_model, f"{path} is a model. Write its config with `rl-ext robot init {path} --out robot.toml`.")
        try:
            cfg = parse_config(RobotCfg, tomllib.loads(path.read_text(encoding="utf-8-sig")), path)
            model = read_model(cfg.mjcf, path.parent)
            return cls(cfg, model.xml, model.assets, model.notices)
        except UsageError:
            raise
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot load the robot {path}: {error}") from None

    def pack(self) -> dict[str, Any]:
        """Return the whole robot as plain data, for a checkpoint."""
        return {"cfg": asdict(self.cfg), **self._source}

    @classmethod
    def unpack(cls, packed: Mapping[str, Any]) -> Self:
        """Invert `pack`."""
        cfg = parse_config(RobotCfg, packed["cfg"], "The stored robot")
        return cls(cfg, packed["xml"], packed["assets"], packed.get("notices", ()))

    def same_as(self, other: "Robot") -> bool:
        """Whether the two move alike under the same actions, however their files are written."""
        ours, theirs = self.physics_model(1), other.physics_model(1)
        arrays = [(getattr(ours, field), getattr(theirs, field)) for field in _PHYSICS]
        arrays += [(self.standing, other.standing), (self.action_scale, other.action_scale)]
        alike = all(a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-6) for a, b in arrays)
        return alike and self.joint_names == other.joint_names

    @cached_property
    def notices(self) -> list[str]:
        """What a user must hear before training on this robot. The first use simulates it for a moment."""
        from rl_ext.sim.robot_checks import find_problems  # It imports this module.

        return [*self._source["notices"], *find_problems(self)]

    def qpos_of(self, poses: np.ndarray) -> np.ndarray:
        """Return [..., nq] for poses [..., 7 + J]. Passive joints are as when standing."""
        qpos = np.broadcast_to(self._standing_qpos, (*poses.shape[:-1], self.nq)).astype(poses.dtype, order="C")
        qpos[..., np.r_[:7, self.joint_qpos]] = poses
        return qpos

    def pose_of(self, qpos: np.ndarray) -> np.ndarray:
        """Return the poses [..., 7 + J] within `qpos` [..., nq]."""
        return qpos.take(np.r_[:7, self.joint_qpos], -1)

    def qvel_of(self, velocities: np.ndarray) -> np.ndarray:
        """Return [..., nv] for velocities [..., 6 + J]. Passive joints are at rest."""
        qvel = np.zeros((*velocities.shape[:-1], self.nv), velocities.dtype)
        qvel[..., np.r_[:6, self.joint_dofs]] = velocities
        return qvel

    def standing_data(self) -> mujoco.MjData:
        """Return fresh data with the kinematics of the standing pose."""
        data = mujoco.MjData(self.model)
        data.qpos = self._standing_qpos
        mujoco.mj_kinematics(self.model, data)
        return data

    def friction_slots(self, model: mujoco.MjModel) -> dict[str, list[int]]:
        """Return the rows of `model`'s fields that set the friction between soles and ground."""
        bodies = np.sort(model.geom_bodyid[np.c_[model.pair_geom1, model.pair_geom2]])
        pairs = np.flatnonzero((bodies[:, 0] == 0) & np.isin(bodies[:, 1], self._sole_bodies))
        return {"geom_friction": ground_geoms(model, self._sole_bodies), "pair_friction": pairs.tolist()}

    def body_ids(self, names: Sequence[str]) -> list[int]:
        assembly.require_bodies(names, self.body_names[1:], self.cfg)
        return [self.body_names.index(name) for name in names]

    def carriers(self, bodies: Sequence[int]) -> list[int]:
        """Return `bodies` and all that lie between them and the world."""
        found = set()
        for body in bodies:
            while body:
                found.add(int(body))
                body = self.model.body_parentid[body]
        return sorted(found)

    def joint_values(self, table: Mapping[str, float]) -> np.ndarray:
        """Return one value per joint from a table of name patterns, with 0 where none matches."""
        values = by_joint(table, self._scalar_joints)
        return np.array([values.get(name, 0.0) for name in self.joint_names])

    def parse(self) -> mujoco.MjSpec:
        """Return a fresh spec of the model alone, with its maker's actuators and scenery."""
        return mujoco.MjSpec.from_string(self._xml, assets=self._assets)

    def spec(self) -> mujoco.MjSpec:
        """Return a fresh spec: the robot with position servos, on a plane named "floor"."""
        return assembly.assemble(self.parse(), self.cfg)

    def physics_model(self, substeps: int) -> mujoco.MjModel:
        """Return the model without what only a viewer needs, at `substeps` time steps per action."""
        return for_physics(self.spec(), substeps).compile()

    def _settled(self) -> np.ndarray:
        model = self.model
        qpos = model.qpos0.copy()
        for name, value in by_joint(self.cfg.standing, self._scalar_joints).items():
            qpos[model.joint(name).qposadr] = value
        qpos[np.r_[:7, self.joint_qpos]] = self.standing
        passive_dofs = np.setdiff1d(np.arange(6, self.nv), self.joint_dofs)
        return Chains(model).closed(qpos, passive_dofs) if model.neq and passive_dofs.size else qpos

    def _sole_middles(self) -> np.ndarray:
        data = self.standing_data()
        middles = [sole_middle(sole, data, _SOLE_BAND * self.cfg.standing_height) for sole in self.sole_outlines]
        return np.einsum("fij,fi->fj", data.xmat[self.feet].reshape(-1, 3, 3), middles - data.xpos[self.feet])


def for_physics(spec: mujoco.MjSpec, substeps: int) -> mujoco.MjSpec:
    """Strip `spec` of what only a viewer needs, set `substeps` time steps per action, and return it."""
    for item in (*spec.cameras, *spec.lights):
        spec.delete(item)
    spec.compiler.discardvisual = True
    spec.option.timestep = CONTROL_DT / substeps
    return spec
