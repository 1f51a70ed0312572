"""A user's faulty term is named as the task is built."""

import pytest
import torch
from term_bench import BALL, CFG, XML

from rl_ext import api, terms
from rl_ext.envs.checks import OnMeta
from rl_ext.envs.env_cfg import EnvCfg
from rl_ext.envs.robot_env import RobotEnv
from rl_ext.errors import UsageError
from rl_ext.sim.placement import Placement
from rl_ext.sim.robot import Robot
from rl_ext.sim.world import World

BASES = {
    "rewards": terms.Reward,
    "terminations": terms.Termination,
    "observations": terms.Observation,
    "commands": terms.Command,
    "starts": terms.Start,
    "randomizations": terms.Randomization,
}


def env_with(part, build):
    class Mine(BASES[part]):
        def build(self, scene):
            return build(scene)

    parts = {"rewards": {"up": terms.Upright()}, "observations": {"up": terms.Up()}}
    parts[part] = parts.get(part, {}) | {"mine": Mine()}
    world = World(Robot(CFG, XML, {}), BALL)
    return RobotEnv(EnvCfg(), terms.TaskCfg(**parts), world, (), Placement.choose("cpu", threads=1), 2)


@pytest.mark.parametrize(
    ("part", "build", "message"),
    [
        ("rewards", lambda scene: scene.body("trnk"), "Did you mean 'trunk'"),
        ("rewards", lambda scene: scene.site("tail"), "Choose from: nose"),
        ("rewards", lambda scene: scene.object("cube"), "Choose from: ball"),
        ("rewards", lambda scene: scene.joints("*knee"), "left_hip, right_hip"),
        ("rewards", lambda scene: scene.contact("left", "wall"), "no body 'wall'"),
        ("rewards", lambda scene: None, "must return a function"),
        ("rewards", lambda scene: lambda s: s.joint_pos, r"shape \[N\], but gave \[11, 2\]"),
        ("rewards", lambda scene: lambda s: 1.0, "must return a tensor"),
        ("rewards", lambda scene: lambda s: s.commands["goal"], "no command 'goal'"),
        ("rewards", lambda scene: lambda s: s.variables["count"], "no variable 'count'"),
        ("rewards", lambda scene: lambda s: s.seconds + s.qpos.sum().item(), "waits for the host"),
        ("rewards", lambda scene: lambda s: s.seconds if s.qpos.any() else s.seconds, "waits for the host"),  # noqa: RUF034
        ("rewards", lambda scene: lambda s: torch.tensor(s.seconds.numpy()), "waits for the host"),
        ("rewards", lambda scene: lambda s: s.joint_vel.mul_(2).sum(1), "edits the state in place"),
        ("rewards", lambda scene: lambda s: s.seconds / s.seconds, "NaN"),
        ("terminations", lambda scene: lambda s: s.seconds, "booleans"),
        ("observations", lambda scene: lambda s: s.qpos[:, 0], r"shape \[N, K\]"),
        ("observations", lambda scene: lambda s: s.joint_torque, 'group="privileged"'),
        ("observations", lambda scene: lambda s: s.object_pos_w[:, 0], "through a Command"),
        ("commands", lambda scene: lambda s: s.site_pos_w[:, 0], "engine has not computed"),
        ("commands", lambda scene: lambda s: s.seconds, r"such as \[N, 1\]"),
        ("starts", lambda scene: lambda s: s.body_pos_w, "engine has not computed"),
        ("starts", lambda scene: lambda s: s.qpos[s.seconds > 0].zero_(), "waits for the host"),
        ("randomizations", lambda scene: lambda m, d: m["body_mass"][:, 1].mul_(1 + d[:, 0]), "'trunk', of 10 kg"),
        ("randomizations", lambda scene: lambda m, d: m["body_mas"], "Did you mean 'body_mass'"),
        ("randomizations", lambda scene: lambda m, d: m["dof_damping"].div_(0), "infinite or NaN"),
    ],
)
def test_a_fault_names_its_term_and_its_cause(part, build, message):
    with pytest.raises(UsageError, match=f"{part[:-1]} 'mine'.*{message}"):
        env_with(part, build)


def test_a_users_own_error_keeps_its_type_and_gains_the_terms_name():
    with pytest.raises(ZeroDivisionError, match="reward 'mine'"):
        env_with("rewards", lambda scene: lambda state: 1 / 0)


def test_a_start_edits_objects_in_place_and_a_statistic_outlives_episodes():
    def build(scene):
        scene.variable("torques", lambda state: torch.zeros_like(state.joint_torque))
        scene.statistic("ends", 0.0, lambda state, count, ended, failed: count + ended.sum())

        def start(state):
            state.object_pos_w[:, 0, 0] = 5
            state.object_lin_vel_w = scene.constant([0.0, 0, 3])

        return start

    env = env_with("starts", build)
    env.max_episode_length = 2
    for _ in range(6):
        env.step(torch.zeros(2, 2))
    assert env.statistics["ends"] == 6
    assert env.sim.qpos[:, 9].tolist() == [5, 5] and env.sim.qvel[:, 10].tolist() == [3, 3]


def test_a_new_default_needs_no_annotation_and_a_field_must_be_plain_data():
    class Heavy(terms.Reward):
        weight = 3.0
        table: object = None

    assert Heavy().weight == 3 and Heavy(weight=1).weight == 1
    with pytest.raises(UsageError, match=r"task\.rewards\.heavy\.table is a Tensor"):
        api.recipe("velocity", presets=()).with_terms(rewards={"heavy": Heavy(table=torch.ones(2))}).to_config()


def test_a_randomization_that_edits_a_copy_is_named(capsys):
    env_with("randomizations", lambda scene: lambda m, d: m["dof_armature"][:, scene.joints("*")].add_(1))
    assert "'mine' changes nothing" in capsys.readouterr().err


@pytest.mark.parametrize(
    "copying", [lambda x: x[:, [0, 1]], lambda x: x + torch.tensor([1.0]), lambda x: x.new_tensor(1)]
)
def test_for_a_cuda_graph_a_copy_from_the_host_is_refused(copying):
    values = torch.ones(2, 2)
    with OnMeta(strict=True), pytest.raises(RuntimeError, match=r"scene\.constant"):
        copying(values)
