"""A robot with its surroundings: the ground and free objects."""

from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any

import mujoco
import numpy as np

from rl_ext.errors import require
from rl_ext.sim.objects import FreeObject, extent, object_spec, read_object
from rl_ext.sim.robot import Robot, for_physics
from rl_ext.sim.terrain import Terrain

MAX_OBJECTS = 64
_GAP = 0.1  # m between resting objects, and between them and the robot.
_LONG_LINK = 0.15  # Of the robot's standing height.


class World:
    """What one simulation holds. `qpos` is the robot's and then 7 for each object, and `qvel` likewise with 6.

    The robot's bodies, joints and sites keep their ids. Its geoms and contact pairs do not: find them in the model.
    `files` is what `pack` returned, and takes the place of the objects' files.
    """

    def __init__(
        self,
        robot: Robot,
        objects: Mapping[str, FreeObject] = MappingProxyType({}),
        terrain: Terrain | None = None,
        files: Mapping[str, Any] | None = None,
    ) -> None:
        require(len(objects) <= MAX_OBJECTS, f"A world holds at most {MAX_OBJECTS} objects, and not {len(objects)}.")
        bodies = {robot.model.body(body).name for body in range(robot.model.nbody)}
        for name in objects:
            require(name.isprintable() and name and "/" not in name, f"{name!r} cannot name an object. Use a word.")
            require(name not in bodies, f"The object {name!r} has the name of one of the robot's bodies. Rename it.")
        self.robot = robot
        self.objects = dict(objects)
        self.terrain = terrain
        self.ground = terrain.generate() if terrain else None
        self._files = {
            name: (files or {}).get(name) or read_object(cfg.mjcf)
            for name, cfg in objects.items()
            if cfg.mjcf is not None
        }
        self.resting = self._resting_poses()
        """[objects, 7]: on the ground ahead of the robot, clear of it and of each other."""

    @cached_property
    def model(self) -> mujoco.MjModel:
        """The model for display."""
        return self.spec().compile()

    def pack(self) -> dict[str, Any]:
        """Return the objects' files as plain data, for a checkpoint."""
        return dict(self._files)

    def spec(self) -> mujoco.MjSpec:
        """Return a fresh spec of everything, with its display shapes."""
        spec = self.robot.spec()
        if self.objects:
            self._add_objects(spec)
        if self.ground:
            self.ground.replace_floor(spec)
            # Cameras and decorations take their scale from these, which would else be the terrain's.
            for name in ("extent", "center", "meansize"):
                setattr(spec.stat, name, getattr(self.robot.model.stat, name))
        return spec

    def physics_spec(self, substeps: int) -> mujoco.MjSpec:
        """Return a fresh spec without what only a viewer needs, at `substeps` time steps per action."""
        return for_physics(self.spec(), substeps)

    def physics_model(self, substeps: int) -> mujoco.MjModel:
        """Return `physics_spec`, compiled."""
        return self.physics_spec(substeps).compile()

    def _object_spec(self, name: str) -> mujoco.MjSpec:
        return object_spec(name, self.objects[name], self._files.get(name))

    def _resting_poses(self) -> np.ndarray:
        """Set the objects out in rows along y, one row behind the other."""
        poses = np.zeros((len(self.objects), 7))
        if not self.objects:
            return poses
        model = self.robot.model
        front = (self.robot.standing_data().geom_xpos[:, 0] + model.geom_rbound)[model.geom_bodyid > 0].max()
        specs = [self._object_spec(name) for name in self.objects]
        depths, radii = np.array([extent(spec) for spec in specs]).T
        pitch = 2 * radii.max() + _GAP
        per_row = int(np.ceil(np.sqrt(len(poses))))
        rows, places = np.divmod(np.arange(len(poses)), per_row)
        poses[:, 0] = front + _GAP + radii.max() + rows * pitch
        poses[:, 1] = (places - (per_row - 1) / 2) * pitch
        poses[:, 2] = depths
        poses[:, 3:] = [spec.worldbody.first_body().quat for spec in specs]
        if self.ground:
            for pose, radius in zip(poses, radii + self.ground.resolution / 2, strict=True):
                offsets = np.linspace(-radius, radius, int(2 * radius / self.ground.resolution) + 2)
                footprint = pose[:2] + np.stack(np.meshgrid(offsets, offsets), -1)
                pose[2] += self.ground.height_at(footprint).max()
        return poses

    def _add_objects(self, spec: mujoco.MjSpec) -> None:
        """Add the objects on a contact bit of their own, so that the robot's other contacts stay as they are."""
        model = self.robot.model
        used = int(np.bitwise_or.reduce(model.geom_contype | model.geom_conaffinity))
        bit = ~used & (used + 1)
        require(0 < bit < 2**31, "The robot's contype and conaffinity use every bit. Leave one free for the objects.")
        paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
        for geom in spec.geoms:
            if geom.contype or geom.conaffinity or geom.name in paired or geom.name == "floor":
                geom.conaffinity |= bit
        self._cover_bare_links(spec, bit)

        assets = dict(spec.assets)
        for name, pose in zip(self.objects, self.resting, strict=True):
            child = self._object_spec(name)
            body = child.worldbody.first_body()
            body.pos = pose[:3]
            body.simple = False  # Else its centre of mass could not vary.
            for geom in body.geoms:
                if geom.contype or geom.conaffinity:
                    geom.contype = geom.conaffinity = bit
                    geom.priority = int(model.geom_priority.max()) + 1  # Its own friction holds in every contact.
            assets |= dict(child.assets)
            spec.worldbody.add_frame().attach_body(body, f"{name}/", "").name = name
        spec.assets = assets

    def _cover_bare_links(self, spec: mujoco.MjSpec, bit: int) -> None:
        """Give each long link that has no collision shape a capsule, which only objects touch."""
        model = self.robot.model
        data = self.robot.standing_data()
        pivots = np.where(model.body_jntnum[:, None] > 0, data.xanchor[model.body_jntadr], data.xpos)
        for index, body in enumerate(spec.bodies):
            if index == 0 or any(geom.conaffinity & bit for geom in body.geoms):
                continue
            for child in np.flatnonzero(model.body_parentid == index):
                ends = (pivots[[index, child]] - data.xpos[index]) @ data.xmat[index].reshape(3, 3)
                length = np.linalg.norm(ends[1] - ends[0])
                if length > _LONG_LINK * self.robot.standing[2]:
                    capsule = body.add_geom(type=mujoco.mjtGeom.mjGEOM_CAPSULE, fromto=ends.ravel(), mass=0, group=3)
                    capsule.size[0] = length / 8
                    capsule.meshname = ""
                    capsule.contype = 0
                    capsule.conaffinity = bit
