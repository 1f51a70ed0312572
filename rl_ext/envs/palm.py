"""Where a robot's right palm is."""

import numpy as np
import torch
from torch import Tensor

from rl_ext.envs.linkage import Linkage, sole_corners
from rl_ext.envs.scene import Scene
from rl_ext.envs.state import Sensed, State
from rl_ext.errors import require


class Palm:
    """The centre of mass of the hand that hangs furthest to the right."""

    def __init__(self, scene: Scene) -> None:
        robot = scene.robot
        require(robot.cfg.hands, "The robot has no hand. Name one or more under `hands` in its config.")
        hands = robot.body_ids(robot.cfg.hands)
        self._body = hands[robot.standing_data().xpos[hands, 1].argmin()]
        offset = robot.model.body_ipos[self._body]
        soles, corners, radii = sole_corners(scene)
        self._scene = scene
        self._offset = scene.constant(offset)
        self._radii = scene.constant(radii[:, None])
        self._linkage = Linkage(scene, [self._body, *soles])
        self._points = self._linkage.points([self._body, *soles], np.vstack([offset, corners]))

    @classmethod
    def of(cls, scene: Scene) -> "Palm":
        if "palm" not in scene.shared:
            scene.shared["palm"] = cls(scene)
        return scene.shared["palm"]

    def place_w(self, state: State) -> Tensor:
        """[N, 3], as the engine has it."""
        return state.body_pos_w[:, self._body] + self._offset @ self._scene.axes(state.body_quat_w[:, self._body])

    def sensed(self, sensed: Sensed) -> Tensor:
        """[N, 3]: x and y from the root in its heading frame, and z above the lowest sole."""
        points = self._points(self._linkage(sensed.joint_pos, sensed.root_quat_w))
        x, y, z = sensed.to_heading(points[0].T).unbind(1)
        return torch.stack([x, y, z - (points[1:, 2] - self._radii).amin(0)], 1)
