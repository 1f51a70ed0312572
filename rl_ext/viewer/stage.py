"""How a robot looks: its visible shapes, its ghost, the floor, the light and the camera."""

import mujoco
import numpy as np

from rl_ext.sim.world import World
from rl_ext.viewer.playback import RobotPlayback

SKY, FLOOR, LINES = (0.12, 0.15, 0.2), (0.24, 0.29, 0.37), (0.38, 0.45, 0.55)
GHOST = (0.3, 0.9, 0.65, 0.22)
HUMAN = (1.0, 0.55, 0.15, 1.0)
BONE_RADIUS = 0.018  # Of the robot's standing height.
AZIMUTH, ELEVATION, FIELD_OF_VIEW = 140.0, -12.0, 35.0  # Degrees, in MuJoCo's convention.
_FOLLOW_SECONDS = 0.25  # The camera lags by this much, so that it does not shake with each step.


def visible_geoms(model: mujoco.MjModel) -> np.ndarray:
    """Return the robot's geoms in MuJoCo's shown groups, 0 to 2, or all of them if those are empty."""
    own = (model.geom_bodyid > 0) & (model.geom_rgba[:, 3] > 0)
    shown = own & (model.geom_group <= 2)
    return np.flatnonzero(shown if shown.any() else own)


def human_beside(playback: RobotPlayback) -> np.ndarray:
    """Return the human's bones [B, 2, 3], moved to the left of the robot as the camera first sees it."""
    if playback.human is None:
        return np.empty((0, 2, 3))
    left = np.radians(AZIMUTH + 90)
    return playback.human + 0.9 * playback.robot.cfg.standing_height * np.array([np.cos(left), np.sin(left), 0])


class Follower:
    """Where a camera that follows the robot looks, and from how far."""

    def __init__(self, playback: RobotPlayback) -> None:
        robot, self._playback = playback.robot, playback
        data = mujoco.MjData(robot.model)
        data.qpos[:] = robot.qpos_of(robot.standing)
        mujoco.mj_kinematics(robot.model, data)
        geoms = visible_geoms(robot.model)
        reach = np.linalg.norm(data.geom_xpos[geoms] - robot.standing[:3], axis=1) + robot.model.geom_rbound[geoms]
        self.distance = 3.4 * reach.max()
        self.target = np.array([*playback.qpos[:2], 0.88 * robot.cfg.standing_height])
        self._frame = playback.frame

    def update(self) -> np.ndarray:
        """Move the target after the robot, or straight to it after a jump in time. Return it."""
        playback = self._playback
        seconds, self._frame = (playback.frame - self._frame) * playback.dt, playback.frame
        gap = playback.qpos[:2] - self.target[:2]
        jumped = seconds < 0 or np.linalg.norm(gap) > self.distance / 2
        self.target[:2] += gap * (1 if jumped else -np.expm1(-seconds / _FOLLOW_SECONDS))
        return self.target


class Stage:
    """A playback as MuJoCo draws it, in a window or a video."""

    def __init__(self, playback: RobotPlayback) -> None:
        self.playback, self.follower = playback, Follower(playback)
        self.model = _dressed(playback.world, self.follower.distance)
        self.data, self._ghost_data = mujoco.MjData(self.model), mujoco.MjData(self.model)
        self.options = mujoco.MjvOption()
        self.options.sitegroup[:] = 0

    def aim(self, camera: mujoco.MjvCamera) -> None:
        camera.azimuth, camera.elevation, camera.distance = AZIMUTH, ELEVATION, self.follower.distance

    def pose(self, camera: mujoco.MjvCamera) -> None:
        """Bring `data`, the light and `camera` up to date."""
        camera.lookat[:] = target = self.follower.update()
        self.model.light_pos[0] = target - self.follower.distance * self.model.light_dir[0]
        self._place(self.data, self.playback.qpos)

    def add_ghost(self, scene: mujoco.MjvScene) -> None:
        """Add the pose that the robot should have, or the human that it imitates."""
        self._add_human(scene)
        if self.playback.ghost is None:
            return
        self._place(self._ghost_data, self.playback.world_qpos(self.playback.ghost))
        first, moving = scene.ngeom, mujoco.mjtCatBit.mjCAT_DYNAMIC
        mujoco.mjv_addGeoms(self.model, self._ghost_data, self.options, mujoco.MjvPerturb(), moving, scene)
        for geom in scene.geoms[first : scene.ngeom]:
            geom.rgba[:], geom.matid, geom.emission = GHOST, -1, 0.2
            geom.rgba[3] *= self.model.geom_bodyid[geom.objid] < self.playback.robot.model.nbody  # Objects have none.
            geom.category = mujoco.mjtCatBit.mjCAT_DECOR  # It then casts no shadow.

    def _add_human(self, scene: mujoco.MjvScene) -> None:
        capsule = mujoco.mjtGeom.mjGEOM_CAPSULE
        radius = BONE_RADIUS * self.playback.robot.cfg.standing_height
        for (start, end), geom in zip(human_beside(self.playback), scene.geoms[scene.ngeom :], strict=False):
            mujoco.mjv_initGeom(geom, capsule, np.zeros(3), start, np.eye(3).ravel(), np.array(HUMAN, np.float32))
            mujoco.mjv_connector(geom, capsule, radius, start, end)
            scene.ngeom += 1

    def _place(self, data: mujoco.MjData, qpos: np.ndarray) -> None:
        data.qpos[:] = qpos
        mujoco.mj_fwdKinematics(self.model, data)


def _dressed(world: World, distance: float) -> mujoco.MjModel:
    spec = world.spec()
    for item in (*spec.lights, *(t for t in spec.textures if t.type == mujoco.mjtTexture.mjTEXTURE_SKYBOX)):
        spec.delete(item)
    kind, builtin = mujoco.mjtTexture, mujoco.mjtBuiltin
    sky = spec.add_texture(name="rl_ext_sky", type=kind.mjTEXTURE_SKYBOX, builtin=builtin.mjBUILTIN_FLAT)
    sky.rgb1, sky.rgb2, sky.width, sky.height = SKY, SKY, 8, 48
    tiles = spec.add_texture(name="rl_ext_floor", type=kind.mjTEXTURE_2D, builtin=builtin.mjBUILTIN_CHECKER)
    tiles.rgb1, tiles.rgb2, tiles.width, tiles.height = FLOOR, np.multiply(FLOOR, 0.88), 256, 256
    tiles.mark, tiles.markrgb = mujoco.mjtMark.mjMARK_EDGE, LINES
    material = spec.add_material(name="rl_ext_floor", texuniform=True, texrepeat=[2, 2], specular=0)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = tiles.name
    floor = spec.geom("floor")
    floor.material, floor.rgba = material.name, [0.5, 0.5, 0.5, 1]  # MuJoCo's default colour yields to a material.
    sun = spec.worldbody.add_light(type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, dir=[-0.4, -0.25, -1])
    sun.castshadow, sun.diffuse, sun.specular = True, [0.45] * 3, [0.2] * 3
    spec.stat.extent = distance  # The clipping planes and the shadow's reach are multiples of it.
    look = spec.visual
    look.headlight.active, look.headlight.ambient, look.headlight.diffuse = 1, [0.35] * 3, [0.4] * 3
    look.global_.fovy, look.quality.shadowsize, look.map.shadowclip = FIELD_OF_VIEW, 2048, 0.7
    look.rgba.haze, look.map.haze, look.map.zfar = [*SKY, 1], 0.3, 15
    model = spec.compile()
    shown = visible_geoms(model)
    model.geom_group[model.geom_bodyid > 0] = 3
    model.geom_group[shown] = 2
    return model
