"""A playback as MuJoCo draws it, with our own floor, sky and light."""

import mujoco
import numpy as np
from PIL import Image

from rl_ext.sim.terrain import Ground
from rl_ext.viewer import looks
from rl_ext.viewer.follower import Follower
from rl_ext.viewer.playback import RobotPlayback

_SUN = (-0.4, -0.25, -1.0)  # The direction of its rays.
_TEXTURE_SIDE = 2048


class Stage:
    """The model and the data behind a window or a video."""

    def __init__(self, playback: RobotPlayback, title: str = "rl-ext") -> None:
        self.playback = playback
        self.follower = Follower(playback)
        spec = playback.display_spec()
        spec.modelname = title  # The window takes its own from it.
        self.model = _dressed(spec, playback.world.ground, self.follower.distance)
        self.data = mujoco.MjData(self.model)
        self._ghost_data = mujoco.MjData(self.model)
        self.options = mujoco.MjvOption()
        self.options.sitegroup[:] = 0

    def aim(self, camera: mujoco.MjvCamera) -> None:
        camera.azimuth = looks.AZIMUTH
        camera.elevation = self.follower.elevation
        camera.distance = self.follower.distance

    def pose(self, camera: mujoco.MjvCamera) -> None:
        """Bring `data`, the light and `camera` up to date."""
        camera.lookat[:] = target = self.follower.update()
        self.model.light_pos[0] = target - self.follower.distance * self.model.light_dir[0]
        self._place(self.data, self.playback.qpos)

    def add_ghost(self, scene: mujoco.MjvScene) -> None:
        """Add the pose that the robot should have, the human that it imitates, or the point that it should touch."""
        self._add_human(scene)
        self._add_point(scene)
        if self.playback.ghost is None:
            return
        self._place(self._ghost_data, self.playback.world_qpos(self.playback.ghost))
        first = scene.ngeom
        moving = mujoco.mjtCatBit.mjCAT_DYNAMIC
        mujoco.mjv_addGeoms(self.model, self._ghost_data, self.options, mujoco.MjvPerturb(), moving, scene)
        for geom in scene.geoms[first : scene.ngeom]:
            is_geom = geom.objtype == int(mujoco.mjtObj.mjOBJ_GEOM)
            is_robot = is_geom and self.model.body_rootid[self.model.geom_bodyid[geom.objid]] == 1
            geom.rgba[:] = looks.GHOST if is_robot else 0
            geom.matid = -1
            geom.emission = 0.2
            geom.category = mujoco.mjtCatBit.mjCAT_DECOR  # It then casts no shadow.

    def spare_the_ground(self, scene: mujoco.MjvScene) -> None:
        """Keep the ground from casting shadows. Drawn in software, it would speckle itself with them."""
        for geom in scene.geoms[: scene.ngeom]:
            if geom.objtype == int(mujoco.mjtObj.mjOBJ_GEOM) and looks.is_ground(self.model.geom(geom.objid).name):
                geom.category = mujoco.mjtCatBit.mjCAT_DECOR

    def _add_point(self, scene: mujoco.MjvScene) -> None:
        if (point := self.playback.point) is not None:
            size, colour = np.full(3, looks.POINT_RADIUS), np.array(looks.POINT, np.float32)
            ball = scene.geoms[scene.ngeom]
            mujoco.mjv_initGeom(ball, mujoco.mjtGeom.mjGEOM_SPHERE, size, point, np.eye(3).ravel(), colour)
            scene.ngeom += 1

    def _add_human(self, scene: mujoco.MjvScene) -> None:
        capsule = mujoco.mjtGeom.mjGEOM_CAPSULE
        radius = looks.BONE_RADIUS * self.playback.robot.cfg.standing_height
        for (start, end), geom in zip(looks.human_beside(self.playback), scene.geoms[scene.ngeom :], strict=False):
            mujoco.mjv_initGeom(geom, capsule, np.zeros(3), start, np.eye(3).ravel(), np.array(looks.HUMAN, np.float32))
            mujoco.mjv_connector(geom, capsule, radius, start, end)
            scene.ngeom += 1

    def _place(self, data: mujoco.MjData, qpos: np.ndarray) -> None:
        data.qpos[:] = qpos
        mujoco.mj_fwdKinematics(self.model, data)


def _dressed(spec: mujoco.MjSpec, ground: Ground | None, distance: float) -> mujoco.MjModel:
    _add_sky(spec)
    _paint_ground(spec)
    if ground:
        _paint_terrain(spec, ground)
    spec.stat.extent = distance  # The clipping planes and the shadow's reach are multiples of it.
    spec.visual.global_.fovy = looks.FIELD_OF_VIEW
    spec.visual.quality.shadowsize = 2048
    spec.visual.map.shadowclip = 0.7
    spec.visual.map.zfar = 15
    model = spec.compile()
    shown = looks.visible_geoms(model)
    model.geom_group[:] = 3
    model.geom_group[shown] = 2
    return model


def _add_sky(spec: mujoco.MjSpec) -> None:
    """Replace the model's own sky and lights."""
    skybox = mujoco.mjtTexture.mjTEXTURE_SKYBOX
    for item in (*spec.lights, *(texture for texture in spec.textures if texture.type == skybox)):
        spec.delete(item)
    flat = mujoco.mjtBuiltin.mjBUILTIN_FLAT
    spec.add_texture(name="rl_ext/sky", type=skybox, builtin=flat, rgb1=looks.SKY, rgb2=looks.SKY, width=8, height=48)
    spec.worldbody.add_light(
        type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, dir=_SUN, castshadow=True, diffuse=[0.45] * 3, specular=[0.2] * 3
    )
    spec.visual.headlight.active = 1
    spec.visual.headlight.ambient = [0.35] * 3
    spec.visual.headlight.diffuse = [0.4] * 3
    spec.visual.rgba.haze = [*looks.SKY, 1]
    spec.visual.map.haze = 0.3


def _paint_ground(spec: mujoco.MjSpec) -> None:
    tiles = spec.add_texture(
        name="rl_ext/floor",
        type=mujoco.mjtTexture.mjTEXTURE_2D,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_CHECKER,
        rgb1=looks.FLOOR,
        rgb2=np.multiply(looks.FLOOR, 0.88),
        mark=mujoco.mjtMark.mjMARK_EDGE,
        markrgb=looks.LINES,
        width=256,
        height=256,
    )
    material = spec.add_material(name="rl_ext/floor", texuniform=True, texrepeat=[2, 2], specular=0)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = tiles.name
    for geom in spec.worldbody.geoms:
        if looks.is_ground(geom.name):
            geom.material = material.name
            geom.rgba = [0.5, 0.5, 0.5, 1]  # MuJoCo's default colour yields to a material.


def _paint_terrain(spec: mujoco.MjSpec, ground: Ground) -> None:
    # Stretched with no blending, so that edges stay sharp.
    picture = Image.fromarray(looks.relief(ground).swapaxes(0, 1)[::-1]).resize(
        (_TEXTURE_SIDE,) * 2, Image.Resampling.NEAREST
    )
    texture = spec.add_texture(
        name="rl_ext/terrain", type=mujoco.mjtTexture.mjTEXTURE_2D, width=picture.width, height=picture.height
    )
    texture.data = picture.tobytes()
    material = spec.add_material(name="rl_ext/terrain", specular=0)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = texture.name
    spec.geom("floor").material = material.name
