"""Both back ends against a plain `mj_step` loop. Warp compiles kernels for each model size, so there are only two."""

import copy
import functools

import mujoco
import numpy as np
import pytest
import torch

from rl_ext.errors import UsageError
from rl_ext.sim.engine import quiet_engine
from rl_ext.sim.objects import FreeObject
from rl_ext.sim.placement import Placement
from rl_ext.sim.protocol import SimCfg
from rl_ext.sim.room import measure_room
from rl_ext.sim.terrain import Terrain
from rl_ext.sim.world import World

CONVERGED = SimCfg(solver="newton", iterations=50)  # Two solvers that are cut short stop at different points.
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
NO_CPU_WARP = pytest.mark.skipif(torch.cuda.is_available(), reason="Warp is tested on the GPU here")
NATIVE = ("cpu", "native")
WARP = [
    pytest.param(("cpu", "warp"), marks=NO_CPU_WARP, id="warp"),
    pytest.param(("cuda", "warp"), marks=NO_GPU, id="gpu"),
]
EVERY = [pytest.param(NATIVE, id="native"), *WARP]

# World 0 is plain, and world i + 1 differs from it by change i alone.
CHANGES = {
    "geom_friction": lambda values: values * 0.05,
    "body_mass": lambda values: values * 1.5,
    "body_ipos": lambda values: values + 0.03,
    "body_inertia": lambda values: values * 5,
    "dof_armature": lambda values: values * 5,
    "dof_damping": lambda values: values + 2,
    "dof_frictionloss": lambda values: values + 2,
    "actuator_gainprm": lambda values: values * 0.8,
    "actuator_biasprm": lambda values: values * 1.3,
    "actuator_forcerange": lambda values: values * 0.1,
    "actuator_delay": lambda values: values + 0.05,
}
WORLDS = 1 + len(CHANGES)
CRATE = """<mujoco><worldbody><body><geom type="box" size=".1 .2 .1" mass="2"/><site name="corner" pos=".1 .2 .1"/>
</body></worldbody></mujoco>"""


def varied_fields(model):
    fields = {}
    for index, (name, change) in enumerate(CHANGES.items()):
        values = np.stack([getattr(model, name)] * WORLDS)
        values[index + 1] = change(values[index + 1])
        fields[name] = torch.tensor(values, dtype=torch.float32)
    fields["body_ipos"][:, 0] = 0
    return fields


def start(sim, qpos, mask=None):
    """Reset to `qpos`, at rest, with the servos holding it."""
    qpos = sim.qpos.new_tensor(qpos).expand_as(sim.qpos)
    mask = torch.tensor(mask or [True] * len(qpos), device=qpos.device)
    sim.reset(mask, qpos, torch.zeros_like(sim.qvel), qpos[:, 7 : 7 + sim.model.nu])


@functools.cache
def build(robot, place):
    world = World(robot)
    contacts = [(robot.feet[0], 0), (robot.feet[1], None), (0, robot.feet[1]), (robot.anchor, None)]
    fields = varied_fields(world.physics_model(CONVERGED.substeps))
    return Placement.choose(*place, threads=2).make_sim(world, CONVERGED, WORLDS, contacts, fields), contacts


@functools.cache
def build_scene(robot, place):
    objects = {"ball": FreeObject(shape="sphere", size=(0.11,), mass=0.4), "crate": FreeObject(mjcf="crate.xml")}
    world = World(robot, objects, Terrain(levels=2), {"crate": {"xml": CRATE, "assets": {}}})
    contacts = [(world.model.body("crate").id, 0), (world.model.body("ball").id, 0), (robot.feet[0], 0)]
    return world, Placement.choose(*place, threads=1).make_sim(world, CONVERGED, 24, contacts), contacts


def standing(robot, place):
    sim, _ = build(robot, place)
    sim.vary(varied_fields(sim.model))
    start(sim, robot.standing)
    return sim


def net_force(model, data, body, other):
    total = np.zeros(3)
    for index, contact in enumerate(data.contact):
        local = np.zeros(6)
        mujoco.mj_contactForce(model, data, index, local)
        on_second = local[:3] @ contact.frame.reshape(3, 3)
        first, second = model.geom_bodyid[contact.geom]
        total += on_second * (second == body and other in (None, first))
        total -= on_second * (first == body and other in (None, second))
    return total


def plain_rollout(model, qpos, qvel, targets, contacts, delay_steps=0):
    """Return what a sim should hold after `targets` [T, J]. The delay is a queue, and not the engine's history."""
    model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
    data = mujoco.MjData(model)
    mujoco.mj_setConst(model, data)
    data.qpos = qpos
    data.qvel = qvel
    sent = np.repeat(targets, CONVERGED.substeps, 0)
    for data.ctrl in [*[qpos[7 : 7 + model.nu]] * delay_steps, *sent][: len(sent)]:
        mujoco.mj_step(model, data)
    return {
        "qpos": data.qpos,
        "body_pos_w": data.xpos,
        "body_quat_w": data.xquat,
        "site_pos_w": data.site_xpos,
        "joint_torque": data.actuator_force,
        "contact_force_w": np.array([net_force(model, data, *contact) for contact in contacts]),
    }


def assert_holds(sim, world, expected, tolerance=1e-3):
    for name, values in expected.items():
        actual = (sim.qpos if name == "qpos" else sim.read(name))[world]
        assert actual.dtype == torch.float32
        scale = {"joint_torque": 100, "contact_force_w": 1000}.get(name, 1)
        np.testing.assert_allclose(actual.cpu(), values, atol=tolerance * scale, err_msg=f"{name} of world {world}")


@pytest.mark.parametrize("place", EVERY)
def test_each_varied_world_matches_mj_step_on_its_own_model(g1, place):
    sim = standing(g1, place)
    contacts = build(g1, place)[1]
    qvel = np.r_[0.5, 0.2, 0, 0, 0, 0.5, np.zeros(29)]
    targets = g1.standing[7:] + np.random.default_rng(0).normal(0, 0.1, (10, 29))
    sim.push(sim.qpos.new_tensor(qvel[:6]).expand(WORLDS, -1))
    for target in targets:
        sim.ctrl[:] = sim.ctrl.new_tensor(target)
        sim.step()

    nominal = World(g1).physics_model(CONVERGED.substeps)
    plain = plain_rollout(copy.copy(nominal), g1.standing, qvel, targets, contacts)
    assert plain["contact_force_w"][:2, 2].sum() > 100
    assert_holds(sim, 0, plain)
    for world, (name, values) in enumerate(varied_fields(nominal).items(), 1):
        model = copy.copy(nominal)
        if name != "actuator_delay":
            getattr(model, name)[:] = values[world]
        expected = plain_rollout(model, g1.standing, qvel, targets, contacts, 5 * (name == "actuator_delay"))
        assert np.abs(expected["qpos"] - plain["qpos"]).max() > 0.01, name
        assert_holds(sim, world, expected)


@pytest.mark.parametrize("place", EVERY)
def test_the_feet_carry_the_weight(g1, place):
    sim = standing(g1, place)
    forces = []
    for _ in range(30):
        sim.step()
        forces.append(sim.read("contact_force_w")[0].cpu())
    left, right, on_floor, torso = torch.stack(forces).mean(0)
    assert left[2] + right[2] == pytest.approx(9.81 * g1.model.body_mass.sum(), rel=0.03)
    torch.testing.assert_close(on_floor, -right)
    assert not torso.any()


@pytest.mark.parametrize("place", EVERY)
@pytest.mark.parametrize(("seconds", "late_actions"), [(0.0, 0), (0.01, 0), (0.015, 1), (0.02, 1), (0.06, 3)])
def test_a_target_arrives_after_its_delay_and_a_reset_forgets_older_ones(g1, place, seconds, late_actions):
    sim = standing(g1, place)
    delays = torch.zeros(WORLDS, 29)
    delays[0] = seconds
    sim.vary({"actuator_delay": delays})
    sim.ctrl[:, -1] = -1.0
    sim.step()
    start(sim, g1.standing)
    sim.ctrl[:, -1] += 1.0
    wrist_torques = []
    for _ in range(4):
        sim.step()
        wrist_torques.append(float(sim.read("joint_torque")[0, -1]))
    assert wrist_torques[:late_actions] == pytest.approx([0] * late_actions, abs=0.3)
    assert wrist_torques[late_actions] > 2


@pytest.mark.parametrize("place", EVERY)
def test_torque_limits_hold_for_the_next_step(g1, place):
    sim = standing(g1, place)
    limits = sim.qpos.new_tensor([-0.5, 0.25]) * torch.arange(1, WORLDS + 1).to(sim.qpos)[:, None]
    sim.limit_torques(limits[:, None].expand(-1, 29, -1))
    sim.ctrl[:, 0] -= 2
    sim.ctrl[:, 1] += 2
    sim.step()
    torch.testing.assert_close(sim.read("joint_torque")[:-1, :2], limits[:-1])  # The last world's targets come late.


@pytest.mark.parametrize("place", EVERY)
def test_objects_and_sites_on_terrain_match_mj_step(g1, place):
    world, sim, contacts = build_scene(g1, place)
    qpos = np.r_[g1.standing, world.resting.ravel()]
    qpos[:3] += world.ground.spawns[1, 4]  # On top of the stairs.
    qpos[36:39] += world.ground.spawns[1, 3] + [2.0, 0.23, 0]  # On the side of a pit.
    qpos[38] = world.ground.height_at(qpos[36:38]) + 0.14
    qpos[43:46] += [-10, 0, 0]  # Beyond the patches.
    start(sim, qpos)
    for _ in range(20):
        sim.step()

    expected = plain_rollout(world.physics_model(2), qpos, 0, np.tile(g1.standing[7:], (20, 1)), contacts)
    assert expected["qpos"][36] < qpos[36] - 0.05
    assert expected["contact_force_w"][0, 2] == pytest.approx(2 * 9.81, rel=0.02)
    # The two engines find slightly different points on a height field.
    assert_holds(sim, 1, expected, 1e-3 if place == NATIVE else 1e-2)
    assert not torch.stack(sim.faults()).any()


@pytest.mark.parametrize("place", EVERY)
def test_the_seams_between_cells_of_level_terrain_disturb_nothing(g1, place):
    world, sim, _ = build_scene(g1, place)
    qpos = np.tile(np.r_[g1.standing, world.resting.ravel()], (24, 1))
    qpos[:, [0, 1, 36, 37, 43, 44]] += np.tile(np.random.default_rng(0).uniform(-2, 2, (24, 2)), 3)
    start(sim, qpos)
    for _ in range(15):
        sim.step()
    moved = sim.qpos.cpu().numpy() - qpos
    assert np.ptp(moved[:, :3], axis=0).max() < 0.005
    assert np.abs(moved[:, [36, 37, 38, 43, 44, 45]]).max() < 0.005


@pytest.mark.parametrize("place", EVERY)
def test_a_partial_reset_leaves_the_other_worlds_unchanged(g1, place):
    def run(mask):
        sim = standing(g1, place)
        for step in range(6):
            if step == 3:
                halfway = sim.qpos.cpu().clone()
                start(sim, g1.standing, mask)
            sim.ctrl[:] = sim.ctrl.new_tensor(g1.standing[7:] + 0.1)
            sim.step()
        return halfway, sim.qpos.cpu().clone()

    mask = [False] * (WORLDS - 1) + [True]  # The world with a delay.
    halfway, undisturbed = run([False] * WORLDS)
    _, partly_reset = run(mask)
    tolerance = 1e-5 if place[0] == "cuda" else 0  # A GPU sums in no fixed order.
    torch.testing.assert_close(partly_reset[:-1], undisturbed[:-1], atol=tolerance, rtol=0)
    torch.testing.assert_close(partly_reset[-1], halfway[-1], atol=1e-5, rtol=0)
    assert (partly_reset[-1] - undisturbed[-1]).abs().max() > 1e-3


@pytest.mark.parametrize("place", EVERY)
def test_a_diverged_world_is_reported_until_its_reset_and_only_so(g1, place, tmp_path, monkeypatch, capfd):
    sim = standing(g1, place)
    monkeypatch.chdir(tmp_path)
    capfd.readouterr()
    kick = sim.qpos.new_zeros(WORLDS, 6)
    kick[1::2] = torch.nan
    sim.push(kick)
    sim.step()
    diverged, _ = sim.faults()
    assert diverged.tolist() == [False, True] * (WORLDS // 2)
    start(sim, g1.standing, diverged.tolist())
    sim.step()
    assert not sim.faults()[0].any()
    assert sim.qpos.isfinite().all()
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


def test_the_hosts_log_settings_come_back():
    before = mujoco.MjLogConfig.get()
    with quiet_engine:
        with quiet_engine:
            pass
        assert not mujoco.MjLogConfig.get().logto_file
    after = mujoco.MjLogConfig.get()
    assert before.logto_file
    assert (after.logto_file, after.logto_console) == (before.logto_file, before.logto_console)


@pytest.mark.parametrize("place", EVERY)
@pytest.mark.parametrize("name", ["geom_type", "body_invweight0", "body_masses", "key_qpos"])
def test_a_field_that_cannot_vary_is_named(g1, place, name):
    with pytest.raises(UsageError, match=name):
        Placement.choose(*place).make_sim(World(g1), SimCfg(), 2, fields={name: torch.zeros(2, 1)})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"jnt_range": torch.zeros(WORLDS, 30, 2)}, "jnt_range.*built with it"),
        ({"body_mass": torch.ones(WORLDS, 3)}, "body_mass.*shape"),
        ({"dof_damping": torch.full((WORLDS, 35), torch.nan)}, "dof_damping.*NaN"),
        ({"actuator_delay": torch.full((WORLDS, 29), 0.5)}, "up to 0.07 s"),
        ({"actuator_delay": torch.full((WORLDS, 29), -0.01)}, "from 0 to 1 s"),
    ],
)
def test_wrong_values_of_a_field_are_refused(g1, fields, message):
    with pytest.raises(UsageError, match=message):
        standing(g1, NATIVE).vary(fields)


@pytest.mark.parametrize("name", ["substeps", "iterations", "max_contacts", "max_constraints"])
@pytest.mark.parametrize("value", [0, 10**6])
def test_settings_have_limits(name, value):
    with pytest.raises(UsageError, match=f"sim.{name} must be at least 1 and at most"):
        SimCfg(**{name: value})


@pytest.mark.parametrize("place", WARP)
def test_warp_reports_too_little_room_for_contacts(g1, place):
    sim = standing(g1, place)
    sim.step()
    assert not sim.faults()[1].any()
    sunk = g1.standing.copy()
    sunk[2] = -1  # Every geom is under the floor.
    sunk[7:] = 3  # And most joints are past their limits.
    start(sim, sunk)
    sim.step()
    assert sim.faults()[1].any()


@pytest.mark.parametrize("place", WARP)
def test_warp_has_room_for_falls_on_every_kind_of_terrain(g1, place):
    world, sim, _ = build_scene(g1, place)
    qpos = np.tile(np.r_[g1.standing, world.resting.ravel()], (24, 1))
    qpos[:, :3] += np.tile(world.ground.spawns[-1], (4, 1))
    qpos[:, 0] -= 0.7  # By the platform's edge, and clear of the objects.
    start(sim, qpos)
    sim.push(sim.qpos.new_tensor(np.random.default_rng(0).normal(0, 1, (24, 6))))
    for _ in range(50):
        sim.step()
    assert (sim.qpos[:, 2].cpu().numpy() < qpos[:, 2] - 0.4).mean() > 0.5
    assert not torch.stack(sim.faults()).any()


@pytest.mark.parametrize("crates", [0, 6])
def test_the_measured_room_holds_a_flailing_robot(g1, crates):
    crate = FreeObject(shape="box", size=(0.1, 0.1, 0.1), mass=1)
    world = World(g1, {f"crate_{index}": crate for index in range(crates)})
    model = world.physics_model(2)
    contacts, rows = measure_room(world, model)
    rng = np.random.default_rng(1)
    used = []
    for _ in range(8):
        data = mujoco.MjData(model)
        data.qpos[:36] = g1.standing
        data.qvel[:6] = rng.normal(0, 1, 6)
        for _ in range(20):
            data.ctrl = g1.standing[7:] + rng.normal(0, 0.3, 29)
            mujoco.mj_step(model, data, 10)
            used.append([data.ncon, data.nefc])
    assert (np.max(used, 0) <= [contacts, rows]).all()
    assert (4 * np.max(used, 0) >= [contacts, rows]).all()
