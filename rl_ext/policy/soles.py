"""The G1's whole soles, for scoring.

It trains on a sphere at each corner of a foot, which is fast. A policy learns the edges of that foot, and manages
marginal clips more often on it than on a sole with a round toe and a wide ball.
"""

from functools import lru_cache

import mujoco
import numpy as np

from rl_ext.sim.contacts import collides
from rl_ext.sim.robot import Robot
from rl_ext.sim.world import World

# The spheres' centres in the foot's frame, m.
_CORNERS = ((-0.05, -0.018, -0.025), (-0.05, 0.018, -0.025), (0.125, -0.022, -0.025), (0.125, 0.022, -0.025))
# For each distance from the foot's middle line, where the sole begins and ends along it, m. The figures are mjlab's.
_OUTLINE = {0.0: (-0.054, 0.132), 0.01: (-0.052, 0.13), 0.018: (-0.044, 0.123), 0.026: (0.05, 0.1)}
_KEPT = ("friction", "solref", "solimp", "margin", "gap", "group")


@lru_cache(maxsize=1)  # Each clip's trials ask again.
def with_whole_soles(world: World) -> World:
    """Return `world` with the G1's training feet replaced. Any other robot's feet are as its maker meant them."""
    robot = world.robot
    if not _has_training_feet(robot):
        return world
    return World(_WholeSoled.unpack(robot.pack()), world.objects, world.terrain, world.pack())


def _has_training_feet(robot: Robot) -> bool:
    """Go by the shapes, since a run stores its robot, and a user's config may build on the G1's model."""
    model = robot.model
    centres = model.geom_pos[robot.soles]
    corners = np.tile(_CORNERS, (len(robot.feet), 1))
    return (
        centres.shape == corners.shape
        and np.allclose(centres, corners)
        and bool((model.geom_type[robot.soles] == int(mujoco.mjtGeom.mjGEOM_SPHERE)).all())
        and not model.npair  # A pair might name a sphere.
    )


class _WholeSoled(Robot):
    def parse(self) -> mujoco.MjSpec:
        spec = super().parse()
        for foot in map(spec.body, self.cfg.feet):
            shapes = list(filter(collides, foot.geoms))
            _add_sole(foot, shapes)
            for shape in shapes:
                spec.delete(shape)
        return spec


def _add_sole(foot: mujoco.MjsBody, shapes: list[mujoco.MjsGeom]) -> None:
    """Lay capsules from heel to toe, which meet all that the foot's `shapes` do."""
    corner = next(shape for shape in shapes if shape.type == mujoco.mjtGeom.mjGEOM_SPHERE)
    depth = corner.pos[2]
    for distance, (heel, toe) in _OUTLINE.items():
        for side in sorted({-distance, distance}):
            capsule = foot.add_geom(type=mujoco.mjtGeom.mjGEOM_CAPSULE, size=corner.size, mass=0)
            capsule.fromto = [heel, side, depth, toe, side, depth]
            capsule.contype = np.bitwise_or.reduce([shape.contype for shape in shapes])
            capsule.conaffinity = np.bitwise_or.reduce([shape.conaffinity for shape in shapes])
            for name in _KEPT:
                setattr(capsule, name, getattr(corner, name))
