"""A robot: its MJCF and config, compiled with servos and a floor."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self, TypeVar

import mujoco
import numpy as np

from rl_ext.errors import UsageError, require
from rl_ext.schema import parse_config
from rl_ext.sim.robot_cfg import RobotCfg, migrate_format_1

CONTROL_DT = 0.02
"""Seconds between two actions."""

Value = TypeVar("Value")


class Robot:
    """A floating-base robot with J hinges: `qpos` is [xyz, wxyz, J angles].

    `model` holds the display shapes too. Bodies have the same ids in it and in `physics_model()`.
    """

    def __init__(self, cfg: RobotCfg, xml: str, assets: Mapping[str, bytes]) -> None:
        self.cfg, self._xml, self._assets = cfg, xml, dict(assets)
        bare = self._parse().compile()
        kinds = bare.jnt_type.tolist()
        free, hinge = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_HINGE)
        require(
            kinds[:1] == [free] and set(kinds[1:]) == {hinge} and bare.jnt_bodyid[0] == 1,
            f"{cfg.mjcf} must have a free joint on its first body, and then only hinges.",
        )
        self.joint_names = [bare.joint(j).name for j in range(1, bare.njnt)]
        self.body_names = [bare.body(b).name for b in range(bare.nbody)]
        require(all(self.joint_names), f"Every hinge in {cfg.mjcf} needs a name.")

        servos = self._by_joint(cfg.servos)
        missing = [name for name in self.joint_names if name not in servos]
        require(not missing, f"The robot's [servos] table has no entry for: {', '.join(missing)}.")
        self.kp, self.kd, self.torque_limit, self.action_scale = np.array(
            [[s.kp, s.kd, s.torque_limit, s.action_scale] for s in map(servos.__getitem__, self.joint_names)]
        ).T
        self.standing = np.array([0, 0, cfg.standing_height, 1, 0, 0, 0, *self.joint_values(cfg.standing)])
        self.joint_limits = np.where(bare.jnt_limited[1:, None], bare.jnt_range[1:], [-np.inf, np.inf])  # [J, 2]

        self.anchor, *self.feet = self.body_ids([cfg.anchor, *cfg.feet])
        self.end_bodies = list(dict.fromkeys([self.anchor, *self.feet, *self.body_ids(cfg.hands)]))
        self.tracked_bodies = list(dict.fromkeys([*self.end_bodies, 1, *self.body_ids(cfg.limbs)]))
        self.model = self.spec().compile()
        self.soles = sole_geoms(self.model, self.feet)
        self.nq = self.model.nq
        self.nv = self.model.nv
        self.joint_qpos = self.model.jnt_qposadr[1:].astype(int)
        self.joint_dofs = self.model.jnt_dofadr[1:].astype(int)
        self._standing_qpos = self.standing
        self.foot_points = np.array(cfg.foot_points) if cfg.foot_points else self._sole_middles()
        self.notices: list[str] = []

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read a robot config (TOML) and the MJCF that it names."""
        try:
            cfg = parse_config(RobotCfg, tomllib.loads(path.read_text(encoding="utf-8-sig")), path)
            mjcf = path.parent / cfg.mjcf
            spec = mujoco.MjSpec.from_file(str(mjcf))
            assets: dict[str, bytes] = {}
            for folder, items in ((spec.meshdir, spec.meshes), (spec.texturedir, spec.textures)):
                assets |= {item.file: (mjcf.parent / folder / item.file).read_bytes() for item in items if item.file}
            # MuJoCo writes six digits, so keep the user's own text unless it includes other files.
            text = mjcf.read_text(encoding="utf-8-sig")
            return cls(cfg, spec.to_xml() if "<include" in text else text, assets)
        except UsageError:
            raise
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot load the robot {path}: {error}") from None

    def pack(self) -> dict[str, Any]:
        """Return the whole robot as plain data, for a checkpoint."""
        return {"cfg": asdict(self.cfg), "xml": self._xml, "assets": self._assets}

    @classmethod
    def unpack(cls, packed: Mapping[str, Any]) -> Self:
        """Invert `pack`."""
        cfg = parse_config(RobotCfg, migrate_format_1(packed["cfg"]), "The stored robot")
        return cls(cfg, packed["xml"], packed["assets"])

    def qpos_of(self, poses: np.ndarray) -> np.ndarray:
        """Return [..., nq] for poses [..., 7 + J]. Passive joints are as when standing."""
        qpos = np.broadcast_to(self._standing_qpos, (*poses.shape[:-1], self.nq)).astype(poses.dtype)
        qpos[..., np.r_[:7, self.joint_qpos]] = poses
        return qpos

    def pose_of(self, qpos: np.ndarray) -> np.ndarray:
        """Return the poses [..., 7 + J] within `qpos` [..., nq]."""
        return qpos[..., np.r_[:7, self.joint_qpos]]

    def qvel_of(self, velocities: np.ndarray) -> np.ndarray:
        """Return [..., nv] for velocities [..., 6 + J]. Passive joints are at rest."""
        qvel = np.zeros((*velocities.shape[:-1], self.nv), velocities.dtype)
        qvel[..., np.r_[:6, self.joint_dofs]] = velocities
        return qvel

    def friction_slots(self, model: mujoco.MjModel) -> dict[str, list[int]]:
        """Return the rows of `model`'s fields that set the friction between soles and ground."""
        return {"geom_friction": sole_geoms(model, self.feet), "pair_friction": []}

    def _sole_middles(self) -> np.ndarray:
        data = mujoco.MjData(self.model)
        data.qpos = self._standing_qpos
        mujoco.mj_kinematics(self.model, data)
        middles = []
        for foot in self.feet:
            geoms = [geom for geom in self.soles if self.model.geom_bodyid[geom] == foot]
            lowest = min(geoms, key=lambda geom: data.geom_xpos[geom, 2])
            middles.append(self.model.geom_pos[lowest])
        return np.array(middles)

    def body_ids(self, names: Sequence[str]) -> list[int]:
        for name in names:
            known = ", ".join(self.body_names[1:])
            require(name in self.body_names[1:], f"{self.cfg.mjcf} has no body {name!r}. It has: {known}.")
        return [self.body_names.index(name) for name in names]

    def joint_values(self, table: Mapping[str, float]) -> np.ndarray:
        """Return one value per joint from a table of name patterns, with 0 where none matches."""
        values = self._by_joint(table)
        return np.array([values.get(name, 0.0) for name in self.joint_names])

    def spec(self) -> mujoco.MjSpec:
        """Return a fresh spec: the robot with position servos, on a plane named "floor"."""
        spec = self._parse()
        for item in (*spec.keys, *spec.sensors, *spec.actuators, *spec.worldbody.geoms):
            spec.delete(item)
        floor = spec.worldbody.add_geom(name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], group=0)
        floor.contype, floor.conaffinity, floor.condim, floor.margin = 1, 1, 1, 0
        for name, kp, kd, limit in zip(self.joint_names, self.kp, self.kd, self.torque_limit, strict=True):
            servo = spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
            servo.set_to_position(kp=kp, kv=kd)
            servo.gear[0], servo.ctrllimited, servo.forcelimited, servo.forcerange = 1, False, True, [-limit, limit]
        for foot in self.cfg.feet:
            for geom in spec.body(foot).geoms:
                if (geom.contype | geom.conaffinity) & 1:  # The sole alone then sets the friction.
                    geom.priority, geom.condim = 1, 3
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        return spec

    def physics_model(self, substeps: int) -> mujoco.MjModel:
        """Return the model without what only a viewer needs, at `substeps` time steps per action."""
        spec = self.spec()
        for item in (*spec.cameras, *spec.lights):
            spec.delete(item)
        spec.compiler.discardvisual = True
        spec.option.timestep = CONTROL_DT / substeps
        return spec.compile()

    def _parse(self) -> mujoco.MjSpec:
        return mujoco.MjSpec.from_string(self._xml, assets=self._assets)

    def _by_joint(self, table: Mapping[str, Value]) -> dict[str, Value]:
        values: dict[str, Value] = {}
        for pattern, value in table.items():
            names = [name for name in self.joint_names if fnmatchcase(name, pattern)]
            require(names, f"No joint matches {pattern!r}. The robot has: {', '.join(self.joint_names)}.")
            values |= dict.fromkeys(names, value)
        return values


def sole_geoms(model: mujoco.MjModel, feet: Sequence[int]) -> list[int]:
    """Return the geoms of the bodies `feet` that collide with the floor."""
    touches_floor = (model.geom_contype | model.geom_conaffinity) & 1 > 0
    for foot in feet:
        found = (touches_floor & (model.geom_bodyid == foot)).any()
        require(found, f"The foot {model.body(foot).name!r} has no geom that collides with the floor.")
    return np.flatnonzero(touches_floor & np.isin(model.geom_bodyid, feet)).tolist()
