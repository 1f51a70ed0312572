"""Mends Warp's contacts with a height field.

Warp collides a geom with each triangle's prism alone. Some contacts then push on a wall between two prisms, and a few
point down, with the depth of the whole geom. They throw resting boxes into the air, and kick standing robots.
"""

from collections.abc import Callable
from typing import no_type_check

import mujoco_warp as mjw
import warp as wp

from rl_ext.sim.terrain import Ground

wp.set_module_options({"enable_backward": False})

_PROBE = wp.constant(0.005)  # m around a contact, within which the ground must lie behind the contact's plane.
_SLACK = wp.constant(1e-4)  # m


def ground_filter(ground: Ground, geom: int) -> Callable[[mjw.Model, mjw.Data], None]:
    """Return a contact filter for Warp's current device. `geom` is the height field that `ground` made."""
    heights = wp.array(ground.heights, dtype=float)
    first_centre = wp.vec2(*(ground.origin + ground.resolution / 2))

    def mend(_: mjw.Model, data: mjw.Data) -> None:
        contact = data.contact
        inputs = [heights, first_centre, ground.resolution, geom, data.nacon, contact.geom]
        wp.launch(_mend, data.naconmax, inputs, outputs=[contact.dist, contact.pos, contact.frame])

    return mend


@wp.func
@no_type_check
def _surface(heights: wp.array2d[float], first_centre: wp.vec2, resolution: float, point: wp.vec3):  # noqa: ANN202
    """Return the point of the ground under `point`, and the normal there. Cells split from [0, 0] to [1, 1]."""
    x = (point[0] - first_centre[0]) / resolution
    y = (point[1] - first_centre[1]) / resolution
    row = wp.clamp(int(x), 0, heights.shape[0] - 2)
    column = wp.clamp(int(y), 0, heights.shape[1] - 2)
    x -= float(row)
    y -= float(column)
    near = heights[row, column]
    far = heights[row + 1, column + 1]
    rise = wp.vec2(far - heights[row, column + 1], heights[row, column + 1] - near)
    if x > y:
        rise = wp.vec2(heights[row + 1, column] - near, far - heights[row + 1, column])
    below = wp.vec3(point[0], point[1], near + x * rise[0] + y * rise[1])
    return below, wp.normalize(wp.vec3(-rise[0], -rise[1], resolution))


@wp.kernel
@no_type_check
def _mend(  # noqa: ANN202
    heights: wp.array2d[float],
    first_centre: wp.vec2,
    resolution: float,
    geom: int,
    count: wp.array[int],
    geoms: wp.array[wp.vec2i],
    distances: wp.array[float],
    positions: wp.array[wp.vec3],
    frames: wp.array[wp.mat33],
):
    """Keep a contact that pushes out of a face or an edge. Measure any other again, against the face under it."""
    index = wp.tid()
    if index >= count[0] or geoms[index][0] != geom:
        return
    normal = frames[index][0]
    on_ground = positions[index] - 0.5 * distances[index] * normal
    on_geom = positions[index] + 0.5 * distances[index] * normal

    outward = normal[2] > 0.0
    for side in range(4):
        angle = float(side) * wp.HALF_PI
        probe = on_ground + _PROBE * wp.vec3(wp.cos(angle), wp.sin(angle), 0.0)
        nearby, _ = _surface(heights, first_centre, resolution, probe)
        outward = outward and wp.dot(nearby - on_ground, normal) < _SLACK
    if outward:
        return

    below, normal = _surface(heights, first_centre, resolution, on_geom)
    distance = wp.dot(on_geom - below, normal)
    tangent = wp.normalize(wp.cross(normal, wp.vec3(1.0, 0.0, 0.0)))
    distances[index] = distance
    positions[index] = on_geom - 0.5 * distance * normal
    frames[index] = wp.matrix_from_rows(normal, tangent, wp.cross(normal, tangent))
