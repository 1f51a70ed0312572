"""Each built-in term against a case worked by hand."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from term_bench import BALL, UPRIGHT, glide, quat, rows, scene_of, state_of, value

from rl_ext import terms
from rl_ext.envs.actions import target_function
from rl_ext.envs.episodes import Episodes

FACING_Y = quat("z", 90)
AT_FRAME_10 = {"variables": {"frame": torch.tensor([10])}}  # The clip is at x = 0.2, with its left hip at 0.1.
WINDOW = {"commands": {"reference": torch.from_numpy(glide().qpos[[10, 12, 16, 22, 34]])[None]}}


def near(expected):
    return pytest.approx(expected, abs=1e-5)


def test_every_built_in_term_has_a_case():
    kinds = (terms.Reward, terms.Termination, terms.Observation, terms.Command, terms.Start, terms.Randomization)
    classes = {name: getattr(terms, name) for name in terms.__all__}
    built_in = {name for name, cls in classes.items() if issubclass(cls, kinds) and cls not in kinds}
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    assert built_in - set(re.findall(r"terms\.(\w+)\(", tests)) == set()


MOVING = {"rotation": FACING_Y, "qvel": (-0.4, 1.3, 0.7, 0, 0, 0.9, 2, 3), "commands": {"command": rows(1, 0, 0.2)}}
SMOOTHED = MOVING | {"variables": {"mean_velocity": rows(0.4, 0.8, -0.1)}}
ACTED = {"action": rows(1, 2), "memory": {"last_action": rows(0, -1), "last_target_offset": rows(0.3, 0.4)}}


@pytest.mark.parametrize(
    ("term", "state", "expected"),
    [
        # Facing y, that velocity is 1.3 forward and 0.4 to the left.
        (terms.FollowVelocity(), MOVING, 0.5),
        (terms.FollowVelocity(smoothed=True), SMOOTHED, 1.0),
        (terms.FollowYawRate(), MOVING, 0.7),
        (terms.FollowYawRate(smoothed=True), SMOOTHED, 0.3),
        (terms.Upright(), {"rotation": quat("x", 30)}, 0.5),
        (terms.StandingHeight(), {"pos": (5, 5, 0.75)}, 0.25),
        (terms.ActionRate(), ACTED | {"steps": torch.tensor([2])}, (1 + 9) / 2),
        (terms.ActionRate(), ACTED | {"steps": torch.tensor([1])}, 0),
        # Half a stride on, at 2 m/s, the left hip should be at -0.4.
        (
            terms.Posture(),
            {"joints": (-0.3, 0.7), "commands": {"command": rows(2, 0, 0)}, "memory": {"gait_phase": rows(0.5)}},
            0.5,
        ),
        (terms.Posture(), {"joints": (0.1, 0.7)}, 0.5),
        (terms.TooLow(share=0.5), {"pos": (0, 0, 0.49)}, True),
        (terms.TooLow(share=0.5), {"pos": (0, 0, 0.51)}, False),
        (terms.Tilted(limit=math.radians(40)), {"rotation": quat("y", 41)}, True),
        (terms.Tilted(limit=math.radians(40)), {"rotation": quat("y", -39)}, False),
        (terms.Touches(bodies=("trunk", "left"), force=4.9), {"contact_force_w": rows([0, 0, 0], [3, 0, 4])}, True),
        (terms.Touches(bodies=("trunk", "left"), force=5.1), {"contact_force_w": rows([0, 0, 4], [3, 0, 4])}, False),
        (terms.Up(), {"rotation": quat("y", 90)}, [-1, 0, 0]),
        (terms.JointPos(), {"joints": (0.1, 0.2)}, [0.1, 0.2]),
        (terms.JointVel(), MOVING, [2, 3]),
        (terms.RootAngVel(), MOVING, [0, 0, 0.9]),
        (terms.RootLinVel(), MOVING, [1.3, 0.4, 0.7]),
        (terms.RootHeight(), {"pos": (1, 2, 0.8)}, [0.8]),
        (terms.LastAction(), ACTED, [0, -1]),
        (terms.LastTargetOffset(), ACTED, [0.3, 0.4]),
        (terms.GaitClock(), {"memory": {"gait_phase": rows(0.25)}}, [1, 0]),
        (terms.CommandValues(command="goal"), {"commands": {"goal": rows([1, 2], [3, 4])}}, [1, 2, 3, 4]),
        (terms.MeanVelocityError(), SMOOTHED, [-0.6, 0.8, -0.3]),
    ],
    ids=lambda part: type(part).__name__ if isinstance(part, terms.Term) else "",
)
def test_a_term_on_the_robot_alone(term, state, expected):
    assert value(term, scene_of(), **state) == near(expected)


def test_the_mean_velocity_moves_a_tenth_of_the_way_at_each_step():
    scene = scene_of()
    terms.FollowVelocity(smoothed=True).build(scene)
    stepped = scene.variables["mean_velocity"].step(state_of(scene, **MOVING), rows(0.3, 0.4, -0.1))
    assert stepped[0].tolist() == near([0.4, 0.4, 0.0])


def legs(left_pos, right_pos, left_rotation=UPRIGHT, phase=0.21, command=(1, 0, 0)):
    """At phase 0.21 the left foot is at the top of its swing, and the right one is on the ground."""
    return {
        "body_pos_w": rows([0, 0, 0], [0, 0, 1], left_pos, right_pos),
        "body_quat_w": rows(UPRIGHT, UPRIGHT, left_rotation, UPRIGHT),
        "memory": {"gait_phase": rows(phase)},
        "commands": {"command": rows(*command)},
    }


def test_a_foots_height_is_taken_at_its_point_and_not_at_its_body():
    # Swung by 60 degrees, the left foot is 0.9 x (1 - cos 60) = 0.45 m up, where 0.05 is wanted. The right is 0.3 up.
    swung = legs([0, 0.2, 1], [0, -0.2, 1.3], quat("y", 60))
    assert value(terms.FootHeight(step_height=0.05), scene_of(), **swung) == near(0.5 / math.sqrt(2))


def test_no_foot_lifts_at_a_command_of_zero():
    standing = legs([0, 0.2, 1], [0, -0.2, 1], command=(0, 0, 0))
    assert value(terms.FootHeight(step_height=0.05), scene_of(), **standing) == near(0)


def test_a_foots_place_follows_the_stride():
    # The left foot is halfway through its swing, and the right one halfway through its stance.
    assert value(terms.FootPlace(), scene_of(), **legs([0.3, 0.2, 1], [0, -0.6, 1])) == near(0.5 / math.sqrt(2))
    # As it lifts, the left foot is half a stance of 0.58 s behind. Turning left at 1 rad/s slows it by 0.2 m/s.
    right = (0.5 - 0.08 / 0.58) * 0.58 * 1.2
    lifting = legs([-0.29 * 0.8, 0.2, 1], [right, -0.2, 1], phase=0.0, command=(1, 0, 1))
    assert value(terms.FootPlace(), scene_of(), **lifting) == near(0)


def test_a_moving_start_goes_the_way_of_its_command():
    torch.manual_seed(0)
    scene = scene_of()
    state = state_of(scene, rotation=FACING_Y, count=2000, commands={"command": rows(1, 0, 0.5).repeat(2000, 1)})
    terms.MovingStart().build(scene)(state)
    assert state.qvel.amax(0).tolist() == pytest.approx([0, 1, 0, 0, 0, 0, 0, 0], abs=2e-3)
    assert state.qvel[:, 1].mean() == pytest.approx(0.5, abs=0.02)


def test_only_a_planted_foot_slips():
    scene = scene_of()
    slip = terms.FootSlip().build(scene)
    places = scene.variables["foot_places"]
    kept = places.start(state_of(scene))
    for step, moved in ((1, legs([0, 0.2, 1], [0, -0.2, 1])), (2, legs([0.5, 0.2, 1], [0.006, -0.192, 1]))):
        kept = places.step(state_of(scene, **moved), kept)
        speed = slip(state_of(scene, **moved, variables={"foot_places": kept}, steps=torch.tensor([step]))).item()
        assert speed == near({1: 0, 2: 0.5 / math.sqrt(2)}[step])  # 1 cm in 20 ms, for one foot of two.


def test_a_clips_soles_rise_as_its_hip_swings():
    window = rows(*[[0, 0, 1, *UPRIGHT, angle, 0] for angle in (0, 0, 0, 0, math.acos(0.9))])
    seen = value(terms.ReferenceSoles(), scene_of(), commands={"reference": window})
    assert seen == near([0] * 16 + [math.tanh(0.09 / 0.15)] * 2 + [0, 0])


def bodies(trunk, left, right, rotation=UPRIGHT):
    return {"body_pos_w": rows([0, 0, 0], trunk, left, right), "body_quat_w": rows(UPRIGHT, *[rotation] * 3)}


# Far away and facing y, with the left hip 0.3 m too high and the right 0.4 m too far forward.
ASTRAY = AT_FRAME_10 | bodies([7, 7, 1], [6.8, 7, 1.3], [7.2, 7.4, 1], FACING_Y) | {"steps": torch.tensor([1])}
OFF_THE_CLIP = AT_FRAME_10 | {"pos": (0.5, 0, 1.4), "rotation": quat("z", 20), "joints": (0.2, 0.7)}
OFF_THE_CLIP["qvel"] = (1.3, 0.4, 0, 0, 1.2, 0.5, 0, 0)
SEEN = WINDOW | {"pos": (0.1, -3, 1), "rotation": FACING_Y, "joints": (0.3, 0.2), "qvel": (0.25, 0, 0)}


@pytest.mark.parametrize(
    ("term", "state", "expected"),
    [
        (terms.TrackBodies(), ASTRAY, 0.5 / math.sqrt(3)),
        (terms.EndErrors(), ASTRAY, [0, 0, 0, 0, 0, 0.3, 0.4, 0, 0]),
        (terms.EndErrors(), ASTRAY | {"steps": torch.tensor([0])}, [0] * 9),
        (terms.HeightError(limit=0.29), ASTRAY, True),
        (terms.HeightError(limit=0.31), ASTRAY, False),
        (terms.TrackRootPosition(), OFF_THE_CLIP, 0.5),
        (terms.TrackRootPosition(horizontal=False), OFF_THE_CLIP, 0.4),
        (terms.TrackRootRotation(), OFF_THE_CLIP, 4 * math.sin(math.radians(5))),  # The chord of 20 degrees.
        (terms.TrackJoints(), OFF_THE_CLIP, 0.5),
        (terms.TrackRootVelocity(), OFF_THE_CLIP, 0.5),
        (terms.TrackRootSpin(), OFF_THE_CLIP, 1.3),
        (terms.Drift(limit=0.45), OFF_THE_CLIP, True),
        (terms.Drift(limit=0.45, horizontal=False), OFF_THE_CLIP, False),
        (terms.RotationError(limit=0.34), OFF_THE_CLIP, True),
        (terms.RotationError(limit=0.36), OFF_THE_CLIP, False),
        (terms.ClipVelocity(), AT_FRAME_10, [1, 0, 0]),
        # Facing y, the world's x is to the robot's right, and 3 m of drift are seen as 0.5.
        (terms.ReferenceDrift(), SEEN, [0.5, -0.1, 0]),
        (terms.ReferenceSlip(), SEEN, [0, -0.75, 0]),
        (terms.ReferenceRootMoves(), SEEN, [0, -0.04, 0, 0, -0.08, 0, 0, -0.12, 0, 0, -0.24, 0]),
        (terms.ReferenceTurns(), SEEN, [-1, -1, 0] + [0] * 27),
        (terms.ReferenceJointMoves(), SEEN, [-0.2, -0.2, 0.02, 0, 0.04, 0, 0.06, 0]),
        (terms.ReferenceHeight(), SEEN, [1]),
        # The servo trails by 0.01 + 0.01 s, in which the hip moves from 0.1 to 0.11. An action is 0.5 rad.
        (terms.ReplayActions(), SEEN, [0.22, 0]),
    ],
    ids=lambda part: type(part).__name__ if isinstance(part, terms.Term) else "",
)
def test_a_term_on_a_clip(term, state, expected):
    assert value(term, scene_of(glide()), **state) == near(expected)


@pytest.mark.parametrize("pitch", [0, 90, 170, 180])
def test_the_bodies_error_is_true_at_any_pitch(pitch):
    """The robot is rolled by 0.1 rad about the world's x, which lifts one hip and lowers the other by 2 cm."""
    rolled = Rotation.from_euler("x", 0.1) * Rotation.from_euler("y", pitch, degrees=True)
    hips = (rolled.apply([[0, 0.2, 0], [0, -0.2, 0]]) + np.array([0, 0, 1])).tolist()
    state = AT_FRAME_10 | bodies([0, 0, 1], *hips, rolled.as_quat(scalar_first=True).tolist())
    error = value(terms.TrackBodies(), scene_of(glide(quat("y", pitch))), **state)
    assert error == pytest.approx(0.02 * math.sqrt(2 / 3), rel=1e-2)


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (terms.JointTargets(), [0.5, -1.5]),
        (terms.JointTargets(clamp=True), [0.5, -1]),
        (terms.JointTargets(base="reference"), [0.61, -1.5]),
    ],
)
def test_joint_targets(action, expected):
    scene = scene_of()
    assert target_function(scene, action)(state_of(scene, **WINDOW), rows(1, -3))[0].tolist() == near(expected)


def test_the_reference_is_a_window_that_holds_the_clips_last_frame():
    scene = scene_of()
    scene._motions = (glide(),)
    window = value(terms.MotionReference(), scene, variables={"frame": torch.tensor([50])})
    assert [pose[0] for pose in window] == near([1.0, 1.04, 1.12, 1.18, 1.18])


def test_a_velocity_command_is_uniform_in_its_range_and_holds_for_its_mean_time():
    torch.manual_seed(0)
    scene = scene_of()
    command = terms.VelocityCommand(low=(1, -1, 0), high=(2, 0, 0), seconds=0.2, standing_share=0.25).build(scene)
    state = state_of(scene, count=20_000)
    first = command(state)
    moving = first[first.any(1)]
    assert len(moving) == pytest.approx(15_000, rel=0.02)
    assert [*moving.amin(0), *moving.amax(0)] == pytest.approx([1, -1, 0, 2, 0, 0], abs=0.01)
    (variable,) = scene.variables.values()
    assert (variable.step(state, first) != first)[first.any(1), 0].float().mean() == pytest.approx(0.1, abs=0.01)


def test_an_objects_position_is_in_the_heading_frame_of_a_leaning_robot():
    leaning = (Rotation.from_euler("z", 90, degrees=True) * Rotation.from_euler("y", 0.5)).as_quat(scalar_first=True)
    state = {"pos": (1, 1, 1), "rotation": leaning, "objects": (0.5, 3, 0.1, *UPRIGHT)}
    assert value(terms.ObjectPosition(object="ball"), scene_of(objects=BALL), **state) == near([2, 0.5, -0.9])


def stepped_scene():
    """The ground is 0.25 m high wherever y is above 0.3."""
    scene = scene_of(terrain=terms.Terrain(kinds=("flat",), levels=3))
    ground = scene.world.ground
    scene._heights[:, round((0.3 - ground.origin[1]) / ground.resolution) :] = 0.25
    return scene


def test_heights_are_taken_over_the_ground():
    scan = terms.HeightScan(size=(1.0, 0.2), points=(2, 2))
    assert value(scan, stepped_scene(), rotation=FACING_Y) == near([1, 1, 0.75, 0.75])
    assert value(terms.RootHeight(group="privileged"), stepped_scene(), pos=(0, 1, 1)) == near([0.75])
    assert value(terms.TooLow(share=0.8), stepped_scene(), pos=(0, 1, 1))


def test_a_reference_start_is_the_clips_state_lifted_out_of_the_floor():
    scene = scene_of(glide(height=0.9))
    state = state_of(scene, **AT_FRAME_10)
    terms.ReferenceStart().build(scene)(state)
    assert state.qpos[0].tolist() == near([0.2, 0, 1, *UPRIGHT, 0.1, 0])
    assert state.qvel[0].tolist() == near([1, 0, 0, 0, 0, 0, 0.5, 0])


def test_a_disturbance_has_its_spreads_and_keeps_the_joint_limits():
    torch.manual_seed(0)
    scene = scene_of()
    state = state_of(scene, joints=(0, 0.95), count=5000)
    terms.Disturb(scale=2).build(scene)(state)
    assert state.qpos.amax(0)[[0, 1, 2, 7, 8]].tolist() == pytest.approx([0.1, 0.1, 1, 0.1, 1], abs=1e-3)
    assert state.qvel.amin(0).tolist() == pytest.approx([-0.4, -0.4, -0.2, -0.6, -0.6, -0.6, 0, 0], abs=2e-3)
    assert state.root_quat_w.norm(dim=1).tolist() == near([1] * 5000)


def test_an_object_is_placed_in_a_box_ahead_of_the_robot():
    torch.manual_seed(0)
    scene = scene_of(objects=BALL)
    state = state_of(scene, pos=(10, 20, 1), rotation=FACING_Y, objects=(0, 0, 0, *UPRIGHT), count=5000)
    terms.PlaceObject(object="ball", low=(1, 0, 0.1), high=(2, 0.5, 0.1)).build(scene)(state)
    places = state.object_pos_w[:, 0]
    assert [*places.amin(0), *places.amax(0)] == pytest.approx([9.5, 21, 0.1, 10, 22, 0.1], abs=2e-3)


def test_a_curriculum_opens_a_level_once_the_one_before_is_mastered():
    torch.manual_seed(0)
    scene = scene_of(terrain=terms.Terrain(kinds=("slope",), levels=3))
    episodes = Episodes(scene, terms.TaskCfg(starts={"terrain": terms.TerrainCurriculum(seconds=10)}))
    counts, update = scene.statistics["terrain_counts"]
    for seconds_and_failures, levels in (([[0, 0]] * 3, {0}), ([[25, 1], [25, 2], [99, 0]], {0, 1})):
        counts[:] = torch.tensor(seconds_and_failures)
        episode = episodes.draw(200, torch.zeros(()))
        assert set(episode.variables["terrain_level"].tolist()) == levels
        spawns = torch.tensor(scene.world.ground.spawns)[episode.variables["terrain_level"]] + torch.tensor([0, 0, 1])
        assert (episode.qpos[:, None, :3] - spawns).norm(dim=2).amin(1).max() < 1e-4
    state = state_of(scene, count=3, variables={"terrain_level": torch.tensor([0, 2, 2])})
    counted = update(state, torch.zeros(3, 2), None, torch.tensor([False, True, False]))
    assert counted.flatten().tolist() == near([0.02, 0, 0, 0, 0.04, 1])


@pytest.mark.parametrize(
    ("term", "draws", "field", "index", "expected"),
    [
        (terms.Friction(range=(0.2, 1.0)), [0.5], "geom_friction", np.s_[-2:, 0], [0.8, 0.8]),
        (terms.AddedMass(spread=2), [-0.5], "body_mass", np.s_[1:], [9, 1, 1]),
        (terms.AddedMass(), [1], "body_mass", np.s_[1:], [11, 1, 1]),
        (terms.AddedMass(body="left"), [-1], "body_mass", np.s_[1:], [10, 0.8, 1]),
        (terms.ComShift(spread=0.1), [1, -0.5, 0], "body_ipos", np.s_[1], [0.1, -0.05, 0]),
        (terms.Latency(seconds=(0.01, 0.03)), [-0.5], "actuator_delay", np.s_[:], [0.015, 0.015]),
    ],
    ids=lambda part: type(part).__name__ if isinstance(part, terms.Term) else "",
)
def test_a_randomization_of_the_model(term, draws, field, index, expected):
    scene = scene_of()
    model = {field: scene.constant(getattr(scene.model, field))[None].clone()}
    term.build(scene)(model, rows(draws))
    assert model[field][0][index].tolist() == near(expected)


def test_a_lagging_servo_gets_a_blend_of_two_targets():
    drive = terms.ActionLag(share=0.5).hooks(scene_of()).drive
    assert drive(rows(1, 2), rows(5, -2), rows([0]))[0].tolist() == near([2, 1])


def test_pushes_come_at_their_rate_and_within_their_spread():
    torch.manual_seed(0)
    pushes = terms.Pushes(seconds=2, speed=0.5).hooks(scene_of()).push(0.5, torch.zeros(20_000, 0))
    assert pushes.any(1).float().mean() == pytest.approx(0.25, abs=0.01)
    assert pushes.amax(0).tolist() == pytest.approx([0.5, 0.5, 0.2, 0.5, 0.5, 0.5], abs=2e-3)


def test_sensor_noise_has_its_spreads_and_leaves_the_roots_place_and_velocity():
    torch.manual_seed(0)
    sense = terms.SensorNoise(scale=2, joint_pos=0.05).hooks(scene_of()).sense
    qpos, qvel = sense(torch.zeros(5000, 9), torch.zeros(5000, 8), None)
    assert qpos.amax(0).tolist() == pytest.approx([0, 0, 0, 0.02, 0.02, 0.02, 0.02, 0.1, 0.1], abs=1e-3)
    assert qvel.amax(0).tolist() == pytest.approx([0, 0, 0, 0.4, 0.4, 0.4, 1, 1], abs=2e-3)


def test_a_reward_can_be_differentiated_by_a_predicted_state():
    scene = scene_of()
    qpos = rows(0, 0, 0.75, *UPRIGHT, 0, 0).requires_grad_()
    terms.StandingHeight().build(scene)(terms.State(scene, qpos=qpos, qvel=torch.zeros(1, 8))).sum().backward()
    assert qpos.grad[0].tolist() == [0, 0, -1, 0, 0, 0, 0, 0, 0]
