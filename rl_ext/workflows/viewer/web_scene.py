"""What the web viewer draws."""

from collections.abc import Sequence

import mujoco
import numpy as np
import viser
from mjviser.conversions import group_geoms_by_visual_compat, merge_geoms

from rl_ext.workflows.viewer import stage
from rl_ext.workflows.viewer.gym_playback import GymPlayback
from rl_ext.workflows.viewer.playback import RobotPlayback


class RobotScene:
    """The robot and its ghost on a floor. To follow the robot, the world slides, so the mouse keeps the camera."""

    def __init__(self, server: viser.ViserServer, playback: RobotPlayback) -> None:
        self._playback, self._follower = playback, stage.Follower(playback)
        self._model, self._data = playback.robot.model, mujoco.MjData(playback.robot.model)
        self._world = server.scene.add_frame("/world", show_axes=False)
        self._robot: list[tuple[int, viser.SceneNodeHandle]] = []
        self._ghost: list[tuple[int, viser.SceneNodeHandle]] = []
        self._add_bodies(server.scene)
        _add_surroundings(server.scene, self._follower.distance)
        _aim(server.initial_camera, self._follower)
        self._follow = server.gui.add_checkbox("Follow camera", True)
        self._show_ghost = server.gui.add_checkbox("Ghost", True, visible=playback.ghost is not None)
        ghost = server.scene.add_frame("/world/ghost", show_axes=False)
        self._show_ghost.on_update(lambda event: setattr(ghost, "visible", event.target.value))

    def update(self) -> None:
        target = self._follower.update()
        if self._follow.value:
            self._world.position = (-target[0], -target[1], 0.0)
        self._place(self._robot, self._playback.qpos)
        if self._playback.ghost is not None:
            self._place(self._ghost, self._playback.ghost)

    def _add_bodies(self, scene: viser.SceneApi) -> None:
        model, geoms = self._model, stage.visible_geoms(self._model)
        for body in np.unique(model.geom_bodyid[geoms]).tolist():
            for group in group_geoms_by_visual_compat(model, geoms[model.geom_bodyid[geoms] == body].tolist()):
                mesh, name = merge_geoms(model, group), group[0]
                self._robot.append((body, scene.add_mesh_trimesh(f"/world/robot/{name}", mesh)))
                if self._playback.ghost is not None:
                    ghost = scene.add_mesh_simple(
                        f"/world/ghost/{name}",
                        mesh.vertices,
                        mesh.faces,
                        color=_bytes(stage.GHOST),
                        opacity=stage.GHOST[3],
                        cast_shadow=False,
                        receive_shadow=False,
                    )
                    self._ghost.append((body, ghost))

    def _place(self, parts: Sequence[tuple[int, viser.SceneNodeHandle]], qpos: np.ndarray) -> None:
        self._data.qpos[:] = qpos
        mujoco.mj_kinematics(self._model, self._data)
        for body, handle in parts:
            handle.position, handle.wxyz = self._data.xpos[body].copy(), self._data.xquat[body].copy()


class PictureScene:
    """An environment's own picture, as the page's background."""

    def __init__(self, server: viser.ViserServer, playback: GymPlayback) -> None:
        self._server, self._playback = server, playback

    def update(self) -> None:
        image = self._playback.image()
        height, width = image.shape[:2]
        for client in self._server.get_clients().values():
            # A background is stretched over the view, so pad it to the view's shape.
            aspect = np.clip(client.camera.aspect, 0.2, 5)
            rows, columns = max(0, int(width / aspect - height) // 2), max(0, int(height * aspect - width) // 2)
            client.scene.set_background_image(np.pad(image, ((rows, rows), (columns, columns), (0, 0))), "jpeg")


def _add_surroundings(scene: viser.SceneApi, distance: float) -> None:
    scene.set_background_image(np.full((2, 2, 3), _bytes(stage.SKY), np.uint8), "png")
    scene.add_grid(
        "/world/floor",
        infinite_grid=True,
        fade_distance=8 * distance,
        cell_color=_bytes(np.add(stage.FLOOR, stage.LINES) / 2),
        section_color=_bytes(stage.LINES),
        plane_color=_bytes(stage.FLOOR),
        plane_opacity=1.0,
        shadow_opacity=0.35,
    )


def _aim(camera: viser.InitialCameraConfig, follower: stage.Follower) -> None:
    azimuth, elevation = np.radians([stage.AZIMUTH, stage.ELEVATION])
    forward = np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
    target = follower.target * [0, 0, 1]
    camera.position, camera.look_at = target - follower.distance * forward, target
    camera.fov = np.radians(stage.FIELD_OF_VIEW)


def _bytes(colour: Sequence[float]) -> tuple[int, int, int]:
    red, green, blue = (round(255 * value) for value in colour[:3])
    return red, green, blue
