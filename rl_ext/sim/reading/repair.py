"""Turn a maker's scene into one floating robot that meets our floor."""

from collections.abc import Iterator, Mapping

import mujoco
import numpy as np

from rl_ext.errors import require
from rl_ext.sim.contacts import add_inertia_box, collides, set_ground_contact
from rl_ext.sim.names import listed

Keyframes = dict[str, dict[str, np.ndarray]]
"""For each keyframe, the position of each joint."""

_FREE = mujoco.mjtJoint.mjJNT_FREE
_WIDTHS = {_FREE: 7, mujoco.mjtJoint.mjJNT_BALL: 4}
_NEEDED = ("CONSTRAINT", "EQUALITY", "LIMIT", "CONTACT", "GRAVITY", "ACTUATION", "AUTORESET")


def name_the_unnamed(spec: mujoco.MjSpec) -> None:
    """Name bodies by their number, and joints after their body."""
    bodies = {body.name for body in spec.bodies}
    joints = {joint.name for joint in spec.joints}
    for index, body in enumerate(_tree(spec.worldbody)):
        body.name = body.name or _unused(f"body{index}", bodies)
        for joint in body.joints:
            if joint.type != _FREE:
                joint.name = joint.name or _unused(f"{body.name}_joint", joints)


def take_keyframes(spec: mujoco.MjSpec) -> Keyframes:
    """Remove the keyframes and return them. A free joint goes by its body's name, in angle brackets."""
    joints = [joint for body in _tree(spec.worldbody) for joint in body.joints]
    names = [f"<{joint.parent.name}>" if joint.type == _FREE else joint.name for joint in joints]
    ends = np.cumsum([_WIDTHS.get(joint.type, 1) for joint in joints])
    keyframes = {}
    for index, key in enumerate(spec.keys):
        qpos = np.array(key.qpos)
        if len(qpos) in ends and np.isfinite(qpos).all():
            values = zip(names, np.split(qpos, ends[:-1]), strict=True)
            keyframes[key.name or f"key{index}"] = {name: value for name, value in values if value.size}
        spec.delete(key)
    return keyframes


def repair(spec: mujoco.MjSpec, lost: Mapping[str, str], is_urdf: bool) -> list[str]:
    """Edit `spec` in place, and return notices. `lost` holds the files that could not be read."""
    require(spec.worldbody.bodies, "The model has no body. Give the robot's own file, or a scene that includes it.")
    spec.compiler.fusestatic = spec.compiler.discardvisual = False
    root = max(spec.worldbody.bodies, key=lambda body: len(body.find_all("joint")))
    notices = _replace_lost_meshes(spec, lost, is_urdf)
    notices += _untie(spec, root)
    notices += _clear_the_world(spec, root)
    notices += _float(spec, root, is_urdf)
    _take_over_the_floor(spec, root)
    _state_total_mass(spec)
    return notices + _reset_options(spec)


def _replace_lost_meshes(spec: mujoco.MjSpec, lost: Mapping[str, str], is_urdf: bool) -> list[str]:
    meshes = {mesh.name: mesh for mesh in spec.meshes if mesh.file in lost}
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    weighs_geoms = spec.compiler.inertiafromgeom != mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    boxed = []
    for geom in [geom for geom in spec.geoms if geom.meshname in meshes]:
        body = geom.parent
        has_mass = geom.density > 0 if np.isnan(geom.mass) else geom.mass > 0
        require(
            body == spec.worldbody or body.explicitinertial or not (has_mass and weighs_geoms),
            f"The mass of {body.name!r} comes from {lost[meshes[geom.meshname].file]}, which was not found or cannot "
            f"be read. Put it {'in a folder `meshes` beside the model' if is_urdf else 'in the meshdir'}.",
        )
        name = geom.name
        if body.mass > 0 and (name in paired or (collides(geom) and body.name not in boxed)):
            box = add_inertia_box(body)
            box.contype, box.conaffinity = geom.contype, geom.conaffinity
            geom.name = ""
            box.name = name
            boxed.append(body.name)
        spec.delete(geom)
    for mesh in meshes.values():
        spec.delete(mesh)
    for default in filter(None, {spec.find_default(geom.classname.name) for geom in spec.geoms}):
        if default.geom.meshname in meshes:
            default.geom.meshname = ""
    return [f"For want of their meshes, {listed(boxed)} collide as boxes of the same inertia."] if boxed else []


def _untie(spec: mujoco.MjSpec, root: mujoco.MjsBody) -> list[str]:
    """Drop the constraints that hold the robot to anything else."""
    bodies = {body.name for body in _tree(root)}
    sites = {site.name for site in root.find_all("site")}
    tied = []
    for equality in spec.equalities:
        own = sites if equality.objtype == mujoco.mjtObj.mjOBJ_SITE else bodies
        ends = [name for name in (equality.name1, equality.name2) if name in own]
        if equality.type in (mujoco.mjtEq.mjEQ_WELD, mujoco.mjtEq.mjEQ_CONNECT) and len(ends) == 1:
            tied += ends
            spec.delete(equality)
    return [f"The constraints that hold {listed(tied)} to the world are left out."] if tied else []


def _clear_the_world(spec: mujoco.MjSpec, root: mujoco.MjsBody) -> list[str]:
    """Leave out the other bodies that move. The shapes of those that do not become the world's."""
    bodies, joints = [], []
    for body in [body for body in spec.worldbody.bodies if body != root]:
        if body.mocap or body.find_all("joint"):
            bodies.append(body.name)
            joints += [joint.name for joint in body.find_all("joint") if joint.name]
            spec.delete(body)
        else:
            for part in reversed(list(_tree(body))):
                part.explicitinertial, part.mass = False, 0
                part.to_frame()
    for viewpoint in (*spec.cameras, *spec.lights):
        if viewpoint.targetbody and spec.body(viewpoint.targetbody) is None:
            spec.delete(viewpoint)
    named = f", with the joints {listed(joints, 12)}," if joints else ""
    text = f"The bodies {listed(bodies)}{named} are left out: they are not under the robot's root, {root.name!r}."
    return [text] if bodies else []


def _float(spec: mujoco.MjSpec, root: mujoco.MjsBody, is_urdf: bool) -> list[str]:
    if [joint.type for joint in root.joints] == [_FREE]:
        return []
    replaced = [joint.name for joint in root.joints]
    for actuator in [actuator for actuator in spec.actuators if actuator.target in replaced]:
        spec.delete(actuator)
    for joint in root.joints:
        spec.delete(joint)
    root.mocap = False
    root.add_freejoint()
    if replaced:
        return [f"A free joint replaces the joints of the root, {listed(replaced)}, so the robot can fall any way."]
    return [] if is_urdf else [f"The model is fixed to the world. Its root, {root.name!r}, gets a free joint."]


def _take_over_the_floor(spec: mujoco.MjSpec, root: mujoco.MjsBody) -> None:
    """Remove the model's floor. What met it, by contact bits or by pairs, meets ours."""
    own = root.find_all("geom")
    scene = spec.worldbody.geoms
    names = {geom.name for geom in own}
    outer = [pair for pair in spec.pairs if not {pair.geomname1, pair.geomname2} <= names]
    paired = {name for pair in outer for name in (pair.geomname1, pair.geomname2)}
    planes = [geom for geom in scene if geom.type == mujoco.mjtGeom.mjGEOM_PLANE]
    floors = [(g.contype, g.conaffinity) for g in planes or scene if collides(g) or g.name in paired] or [(1, 1)]
    meets = [
        g.name in paired or any(g.contype & affinity or g.conaffinity & kind for kind, affinity in floors) for g in own
    ]
    if any(meets):  # Else the floor is only for show, or the file has none.
        set_ground_contact(own, meets)
    for pair in outer:
        spec.delete(pair)
    for geom in scene:
        if geom in planes[:1]:
            spec.delete(geom)
            continue
        geom.contype = geom.conaffinity = int(collides(geom) or geom.name in paired)
        geom.priority = 0
        if geom.name == "floor":
            geom.name = "scene_floor"
    for geom in own:
        if geom.name == "floor":
            geom.name = "robot_floor"


def _state_total_mass(spec: mujoco.MjSpec) -> None:
    """Write out the masses that `settotalmass` implies, which objects in the scene would otherwise share."""
    total = spec.compiler.settotalmass
    if total <= 0:
        return
    spec.compiler.settotalmass = -1
    model = spec.compile()
    scale = total / model.body_mass.sum()
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO
    for body in spec.bodies[1:]:
        compiled = model.body(body.name)
        body.explicitinertial = True
        body.fullinertia[0] = np.nan
        body.ipos = compiled.ipos
        body.iquat = compiled.iquat
        body.mass = scale * compiled.mass[0]
        body.inertia = scale * compiled.inertia


def _reset_options(spec: mujoco.MjSpec) -> list[str]:
    """Undo the settings that suit only the maker's own use of the model."""
    spec.memory = spec.njmax = spec.nconmax = spec.nstack = -1
    option = spec.option
    option.noslip_iterations = option.disableactuator = 0  # Warp has no such solver.
    option.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_SLEEP)
    actuator = spec.default.actuator  # Our servos would inherit these.
    actuator.dyntype = mujoco.mjtDyn.mjDYN_NONE
    actuator.actlimited = mujoco.mjtLimited.mjLIMITED_AUTO
    actuator.actrange = [0, 0]
    bits = {name.lower(): int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{name}")) for name in _NEEDED}
    off = [name for name, bit in bits.items() if option.disableflags & bit]
    option.disableflags &= ~sum(bits.values())
    notices = [f"The model turns off {listed(off)}. Training has them on."] if off else []
    if option.gravity[:2].any() or option.gravity[2] >= 0:
        notices.append(f"The model's gravity is {option.gravity.tolist()}. Training has 9.81 m/s² along -z.")
        option.gravity = [0, 0, -9.81]
    return notices


def _tree(body: mujoco.MjsBody) -> Iterator[mujoco.MjsBody]:
    """Yield `body` and those under it, in the compiled model's order."""
    yield body
    for child in body.bodies:
        yield from _tree(child)


def _unused(name: str, taken: set[str]) -> str:
    number = 1
    while (numbered := name + f"{number}" * (number > 1)) in taken:
        number += 1
    taken.add(numbered)
    return numbered
