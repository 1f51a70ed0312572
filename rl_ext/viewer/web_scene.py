"""What the web viewer draws."""

from collections.abc import Mapping
from functools import partial

import mujoco
import numpy as np
import trimesh
import viser
from mjviser.conversions import merge_geoms
from trimesh.graph import smooth_shade

from rl_ext.viewer import looks
from rl_ext.viewer.follower import Follower
from rl_ext.viewer.gym_playback import GymPlayback
from rl_ext.viewer.playback import RobotPlayback
from rl_ext.viewer.player import Player
from rl_ext.viewer.skills import TouchPlayback
from rl_ext.viewer.web_ground import WebGround


class RobotScene:
    """The robot, its ghost and its world. To follow the robot, the world slides, so the mouse keeps the camera."""

    def __init__(self, server: viser.ViserServer, player: Player) -> None:
        assert isinstance(player.playback, RobotPlayback)
        self._server = server
        self._playback = playback = player.playback
        self._follower = Follower(playback)
        self._model = playback.display_spec().compile()
        self._data = mujoco.MjData(self._model)
        self._world = server.scene.add_frame("/world", show_axes=False)
        ghost = server.scene.add_frame("/world/ghost", show_axes=False)
        self._bodies: dict[int, viser.FrameHandle] = {}
        self._ghost: dict[int, viser.FrameHandle] = {}
        for geom in looks.visible_geoms(self._model).tolist():
            if not looks.is_ground(self._model.geom(geom).name):
                self._add_shape(geom)
        server.scene.set_background_image(np.full((2, 2, 3), looks.as_bytes(looks.SKY), np.uint8), "png")
        self._ground = WebGround(server.scene, playback.world.ground, self._follower.distance)
        width = 2 * looks.BONE_RADIUS * playback.robot.cfg.standing_height
        self._human = server.scene.add_line_segments(
            "/world/human", np.zeros((1, 2, 3)), looks.as_bytes(looks.HUMAN), thickness=width, visible=False
        )
        self._point = _add_point(server, player, playback) if isinstance(playback, TouchPlayback) else None
        _aim(server.initial_camera, self._follower)
        self._follow = server.gui.add_checkbox("Follow camera", True)
        self._follow.on_update(lambda _: player.ask(self._find_robot))
        show_ghost = server.gui.add_checkbox("Ghost", True, visible=playback.ghost is not None)
        show_ghost.on_update(lambda event: setattr(ghost, "visible", event.target.value))

    def update(self) -> None:
        target = self._follower.update()
        if self._follow.value:
            self._world.position = -target
        self._ground.add_around(target)
        self._place(self._bodies, self._playback.qpos)
        self._human.visible = self._playback.human is not None
        if self._human.visible:
            self._human.points = looks.human_beside(self._playback).astype(np.float32)
        if self._point and self._playback.point is not None:
            self._point.position = self._playback.point
        if self._playback.ghost is not None:
            self._place(self._ghost, self._playback.world_qpos(self._playback.ghost))

    def _find_robot(self) -> None:
        """Undo any panning, and keep the angle and the zoom."""
        if self._follow.value:
            for client in self._server.get_clients().values():
                client.camera.position = client.camera.position - client.camera.look_at  # Its target moves along.

    def _add_shape(self, geom: int) -> None:
        scene = self._server.scene
        body = int(self._model.geom_bodyid[geom])
        mesh = _mesh(self._model, geom)
        plain = smooth_shade(trimesh.Trimesh(mesh.vertices, mesh.faces), np.radians(35), facet_minarea=None)
        add = partial(scene.add_mesh_simple, vertices=plain.vertices, faces=plain.faces)
        name = self._name_in(self._bodies, "bodies", body, geom)
        if isinstance(mesh.visual, trimesh.visual.ColorVisuals):
            *colour, alpha = mesh.visual.main_color.tolist()
            add(name, color=tuple(colour), opacity=alpha / 255 if alpha < 255 else None)
        else:
            scene.add_mesh_trimesh(name, mesh)
        if self._playback.ghost is not None and self._model.body_rootid[body] == 1:
            name = self._name_in(self._ghost, "ghost", body, geom)
            add(
                name, color=looks.as_bytes(looks.GHOST), opacity=looks.GHOST[3], cast_shadow=False, receive_shadow=False
            )

    def _name_in(self, frames: dict[int, viser.FrameHandle], group: str, body: int, geom: int) -> str:
        """Return a geom's place in the scene's tree, and add its body to `frames`."""
        if body not in frames:
            frames[body] = self._server.scene.add_frame(f"/world/{group}/{body}", show_axes=False)
        return f"{frames[body].name}/{geom}"

    def _place(self, frames: Mapping[int, viser.FrameHandle], qpos: np.ndarray) -> None:
        self._data.qpos[:] = qpos
        mujoco.mj_kinematics(self._model, self._data)
        for body, handle in frames.items():
            handle.position = self._data.xpos[body].copy()
            handle.wxyz = self._data.xquat[body].copy()


class PictureScene:
    """An environment's own picture, as the page's background."""

    def __init__(self, server: viser.ViserServer, playback: GymPlayback) -> None:
        self._server = server
        self._playback = playback

    def update(self) -> None:
        image = self._playback.image()
        height, width = image.shape[:2]
        for client in self._server.get_clients().values():
            # A background is stretched over the view, so pad it to the view's shape.
            aspect = np.clip(client.camera.aspect, 0.2, 5)
            rows = max(0, int(width / aspect - height) // 2)
            columns = max(0, int(height * aspect - width) // 2)
            client.scene.set_background_image(np.pad(image, ((rows, rows), (columns, columns), (0, 0))), "jpeg")


def _add_point(server: viser.ViserServer, player: Player, playback: TouchPlayback) -> viser.TransformControlsHandle:
    """Add the point to touch, with arrows by which a person drags it."""
    arrows = server.scene.add_transform_controls("/world/point", 0.3, disable_rotations=True, depth_test=False)
    server.scene.add_icosphere("/world/point/ball", looks.POINT_RADIUS, looks.as_bytes(looks.POINT))

    async def drag(_: object) -> None:  # Coroutines keep their order; threads would not.
        player.ask(partial(playback.move_point, arrows.position.copy()))

    arrows.on_update(drag)
    return arrows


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


def _aim(camera: viser.InitialCameraConfig, follower: Follower) -> None:
    azimuth, elevation = np.radians([looks.AZIMUTH, follower.elevation])
    forward = np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
    camera.position = -follower.distance * forward
    camera.look_at = np.zeros(3)
    camera.fov = np.radians(looks.FIELD_OF_VIEW)
