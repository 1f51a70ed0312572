"""Apply a robot's config to its model: servos, contacts and a floor."""

from collections.abc import Sequence
from xml.etree import ElementTree

import mujoco

from rl_ext.errors import require
from rl_ext.sim.contacts import add_inertia_box, meets_ground, set_ground_contact, solid_geoms
from rl_ext.sim.names import by_joint
from rl_ext.sim.reading.mjcf import parse_xml
from rl_ext.sim.robot_cfg import RobotCfg

NEW_ROOT = "floating_base"
_SCALAR = mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE


def assemble(spec: mujoco.MjSpec, cfg: RobotCfg) -> mujoco.MjSpec:
    """Edit `spec` in place, and return it."""
    names = [body.name for body in spec.bodies[1:]]
    require_bodies([*cfg.feet, *cfg.toes, *(name for pair in cfg.exclude for name in pair)], names, cfg)
    for item in (*spec.keys, *spec.sensors, *spec.actuators, *([] if cfg.scenery else spec.worldbody.geoms)):
        spec.delete(item)
    floor = spec.worldbody.add_geom(name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], group=0)
    floor.contype = floor.conaffinity = 1
    floor.condim = 3  # Knees and hands grip it too, though a model's own shapes may slide on each other.
    floor.margin = 0
    _add_servos(spec, cfg)
    _set_contacts(spec, cfg)
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    return spec


def with_new_root(xml: str, offset: Sequence[float], quat: Sequence[float]) -> str:
    """Return the model with its root fixed, at `offset` and `quat`, to a new one that has the free joint."""
    if not any(offset) and not any(quat[1:]):
        return xml
    model = parse_xml(xml)
    parent, old = next((parent, body) for parent in model.iter() for body in parent.findall("body"))
    new = ElementTree.Element("body", name=NEW_ROOT)
    ElementTree.SubElement(new, "freejoint")
    new.append(old)
    parent[list(parent).index(old)] = new
    old[:] = [item for item in old if item.tag not in ("joint", "freejoint")]
    for key in ("euler", "axisangle", "xyaxes", "zaxis"):
        old.attrib.pop(key, None)
    old.set("pos", " ".join(map(str, offset)))
    old.set("quat", " ".join(map(str, quat)))
    return ElementTree.tostring(model, encoding="unicode")


def scalar_joints(spec: mujoco.MjSpec) -> list[str]:
    """Return the names of the hinge and slide joints, in the compiled model's order."""
    return [joint.name for joint in spec.joints if joint.type in _SCALAR]


def sole_bodies(spec: mujoco.MjSpec, cfg: RobotCfg) -> list[list[str]]:
    """Return the bodies of each foot's sole: it and its toes or, if they meet no ground, all that is under it."""
    soles = []
    for foot in map(spec.body, cfg.feet):
        below = foot.find_all("body")
        sole = [foot, *(body for body in below if body.name in cfg.toes)]
        sole = sole if _meet_ground(sole) else below
        require(
            _meet_ground(sole),
            f"The foot {foot.name!r} has no geom that collides with the floor. If it is the right body, "
            'set ground_contact = "all" in the config.',
        )
        soles.append([body.name for body in sole])
    stray = [name for name in cfg.toes if not any(name in sole for sole in soles)]
    require(not stray, f"These toes are not under a foot: {', '.join(stray)}.")
    return soles


def require_bodies(names: Sequence[str], known: Sequence[str], cfg: RobotCfg) -> None:
    for name in names:
        require(name in known, f"{cfg.mjcf} has no body {name!r}. It has: {', '.join(known)}.")


def let_all_meet_ground(spec: mujoco.MjSpec) -> None:
    """Let each body's most solid geoms meet the ground. A limb's end that has none gets a box."""
    root = spec.worldbody.first_body()
    bodies = [root, *root.find_all("body")]
    for body in bodies:
        if body.joints and not body.find_all("geom") and len(body.find_all("joint")) == len(body.joints):
            add_inertia_box(max([body, *body.find_all("body")], key=lambda part: part.mass))
    solid = [geom for body in bodies for geom in solid_geoms(body)]
    geoms = root.find_all("geom")
    set_ground_contact(geoms, [geom in solid for geom in geoms])


def _add_servos(spec: mujoco.MjSpec, cfg: RobotCfg) -> None:
    joints = scalar_joints(spec)
    passive = by_joint(dict.fromkeys(cfg.passive), joints)
    servos = by_joint(cfg.servos, joints)
    driven = [name for name in joints if name not in passive]
    missing = ", ".join(name for name in driven if name not in servos)
    require(
        not missing, f"The robot's [servos] table has no entry for: {missing}. Add them, or list them in `passive`."
    )
    require(driven, f"{cfg.mjcf} has no hinge or slide joint to drive.")
    both = ", ".join(name for name in passive if name in cfg.servos)
    require(not both, f"These joints are both in [servos] and in `passive`: {both}. Remove one of the two.")
    for name in driven:
        settings = servos[name]
        servo = spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        servo.set_to_position(kp=settings.kp, kv=settings.kd)
        servo.gear[0] = 1
        servo.ctrllimited = False
        servo.forcelimited = True
        servo.forcerange = [-settings.torque_limit, settings.torque_limit]
        if settings.armature is not None:
            spec.joint(name).armature = settings.armature


def _set_contacts(spec: mujoco.MjSpec, cfg: RobotCfg) -> None:
    if cfg.ground_contact == "all":
        let_all_meet_ground(spec)
    geoms = spec.worldbody.first_body().find_all("geom")
    unknown = ", ".join(sorted(set(cfg.off_ground) - {geom.name for geom in geoms}))
    require(not unknown, f"`off_ground` names geoms that {cfg.mjcf} does not have: {unknown}.")
    set_ground_contact(geoms, [meets_ground(geom) and geom.name not in cfg.off_ground for geom in geoms])
    if not cfg.self_collision:
        for geom in geoms:
            geom.contype = int(meets_ground(geom))
            geom.conaffinity = 0
    excluded = set(map(frozenset, cfg.exclude))
    for pair in spec.pairs:
        bodies = frozenset(spec.geom(name).parent.name for name in (pair.geomname1, pair.geomname2))
        if bodies in excluded or not cfg.self_collision:
            spec.delete(pair)
    known = {frozenset((exclude.bodyname1, exclude.bodyname2)) for exclude in spec.excludes}
    for first, second in sorted(sorted(pair) for pair in excluded - known if len(pair) == 2):
        spec.add_exclude(bodyname1=first, bodyname2=second)
    for sole in sole_bodies(spec, cfg):
        for geom in (geom for name in sole for geom in spec.body(name).geoms if meets_ground(geom)):
            geom.priority = 1  # The sole alone then sets the friction.
            geom.condim = 3


def _meet_ground(bodies: Sequence[mujoco.MjsBody]) -> bool:
    return any(meets_ground(geom) for body in bodies for geom in body.geoms)
