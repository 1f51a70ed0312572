"""What the web viewer draws."""

from collections.abc import Mapping, Sequence
from functools import partial

import mujoco
import numpy as np
import trimesh
import viser
from mjviser.conversions import merge_geoms
from trimesh.graph import smooth_shade

from rl_ext.viewer import stage
from rl_ext.viewer.gym_playback import GymPlayback
from rl_ext.viewer.playback import RobotPlayback


class RobotScene:
    """The robot and its ghost on a floor. To follow the robot, the world slides, so the mouse keeps the camera."""

    def __init__(self, server: viser.ViserServer, playback: RobotPlayback) -> None:
        self._playback, self._follower = playback, stage.Follower(playback)
        self._model, self._data = playback.world.model, mujoco.MjData(playback.world.model)
        self._world = server.scene.add_frame("/world", show_axes=False)
        geoms = stage.visible_geoms(self._model)
        bodies = np.unique(self._model.geom_bodyid[geoms]).tolist()
        ghost = server.scene.add_frame("/world/ghost", show_axes=False)
        self._robot, self._ghost = (
            {body: server.scene.add_frame(f"/world/{who}/{body}", show_axes=False) for body in bodies}
            for who in ("robot", "ghost")
        )
        self._add_shapes(server.scene, geoms)
        width = 2 * stage.BONE_RADIUS * playback.robot.cfg.standing_height
        self._human = server.scene.add_line_segments(
            "/world/human", np.zeros((1, 2, 3)), _bytes(stage.HUMAN), thickness=width, visible=False
        )
        _add_surroundings(server.scene, self._follower.distance)
        _aim(server.initial_camera, self._follower)
        self._follow = server.gui.add_checkbox("Follow camera", True)
        show_ghost = server.gui.add_checkbox("Ghost", True, visible=playback.ghost is not None)
        show_ghost.on_update(lambda event: setattr(ghost, "visible", event.target.value))

    def update(self) -> None:
        target = self._follower.update()
        if self._follow.value:
            self._world.position = (-target[0], -target[1], 0.0)
        self._place(self._robot, self._playback.qpos)
        self._human.visible = self._playback.human is not None
        if self._human.visible:
            self._human.points = stage.human_beside(self._playback).astype(np.float32)
        if self._playback.ghost is not None:
            self._place(self._ghost, self._playback.world_qpos(self._playback.ghost))

    def _add_shapes(self, scene: viser.SceneApi, geoms: np.ndarray) -> None:
        for geom in geoms.tolist():
            mesh, name = _mesh(self._model, geom), f"{self._model.geom_bodyid[geom]}/{geom}"
            plain = smooth_shade(trimesh.Trimesh(mesh.vertices, mesh.faces), np.radians(35), facet_minarea=None)
            add = partial(scene.add_mesh_simple, vertices=plain.vertices, faces=plain.faces)
            if isinstance(mesh.visual, trimesh.visual.ColorVisuals):
                add(f"/world/robot/{name}", color=mesh.visual.main_color[:3])
            else:
                scene.add_mesh_trimesh(f"/world/robot/{name}", mesh)
            if self._playback.ghost is not None:
                colour, opacity = _bytes(stage.GHOST), stage.GHOST[3]
                add(f"/world/ghost/{name}", color=colour, opacity=opacity, cast_shadow=False, receive_shadow=False)

    def _place(self, frames: Mapping[int, viser.FrameHandle], qpos: np.ndarray) -> None:
        self._data.qpos[:] = qpos
        mujoco.mj_kinematics(self._model, self._data)
        for body, handle in frames.items():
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


def _mesh(model: mujoco.MjModel, geom: int) -> trimesh.Trimesh:
    """Return a geom's surface in its body's frame."""
    mesh = merge_geoms(model, [geom])
    if model.geom_type[geom] != int(mujoco.mjtGeom.mjGEOM_CAPSULE):
        return mesh
    # mjviser's capsules have 4000 triangles each, too many for a browser with no GPU.
    pose = trimesh.transformations.quaternion_matrix(model.geom_quat[geom])
    pose[:3, 3] = model.geom_pos[geom]
    coarse = trimesh.creation.capsule(2 * model.geom_size[geom, 1], model.geom_size[geom, 0], [12, 20], pose)
    assert isinstance(mesh.visual, trimesh.visual.ColorVisuals)
    coarse.visual = trimesh.visual.ColorVisuals(coarse, face_colors=mesh.visual.main_color)
    return coarse


def _add_surroundings(scene: viser.SceneApi, distance: float) -> None:
    scene.set_background_image(np.full((2, 2, 3), _bytes(stage.SKY), np.uint8), "png")
    scene.add_grid(
        "/world/floor",
        infinite_grid=True,
        fade_distance=8 * distance,
        cell_color=_bytes(stage.FLOOR),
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
