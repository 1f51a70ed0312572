import json

import numpy as np
import pytest
import torch

from rl_ext import terms
from rl_ext.policy.controller import Controller
from rl_ext.policy.imperfect import ImperfectRollout, Strain
from rl_ext.runs.run_folder import open_run


def test_an_untrained_tracker_is_not_ready(rl_ext, hardware_run):
    report = json.loads(rl_ext("eval", hardware_run("g1-track", learner="ppo"), "--hardware", "--trials", 2, "--json"))
    assert (report["ready"], report["falls"], report["success"]) == (False, 2, 0)
    assert report["latency_survived"] is report["trunk_payload_survived"] is None
    assert len(report["joints"]) == 29


def test_a_policy_with_odometry_is_told_its_flag_and_then_the_verdict(rl_ext):
    *_, problem, verdict = rl_ext("eval", "pretrained:g1-velocity", "--hardware", "--trials", 1).splitlines()
    assert "Train it with --hardware" in problem
    assert verdict.startswith("Verdict: NOT READY")


def test_a_run_with_no_robot_is_refused(refusal, tiny_run):
    assert "Drop --hardware" in refusal("eval", tiny_run("gym"), "--hardware")


def test_strain_is_that_of_the_recorded_steps(hardware_run, g1):
    controller = Controller.load(open_run(hardware_run("g1-velocity")))
    torch.manual_seed(0)
    faults = {"curve": terms.TorqueCurve(), "payloads": terms.Payloads()}
    rollout = ImperfectRollout(controller, 2, 0, faults, at_most="payloads")
    rollout.start()
    strain = Strain(g1)
    records = []
    for step in range(20):
        rollout.step()
        strain.add(rollout, np.array([True, False]), first=step == 0)
        records.append(
            [rollout.sim.read("joint_torque")[0], rollout.sim.qpos[0, 7:].clone(), rollout.sim.qvel[0, 6:].clone()]
        )
    torques, angles, speeds = np.array(records).transpose(1, 0, 2)

    knee = strain.by_joint()["left_knee_joint"]
    assert knee["heat"] == pytest.approx(np.sqrt(np.mean(torques[:, 3] ** 2)) / 139)
    assert knee["torque_margin"] == pytest.approx(1 - np.abs(torques[:, 3]).max() / 131)
    assert knee["speed_margin"] == pytest.approx(1 - np.abs(speeds[:, 3]).max() / 22.7)
    assert knee["range_margin"] == pytest.approx(min(angles[:, 3].min() + 0.087267, 2.8798 - angles[:, 3].max()))
    assert strain.torque_change == pytest.approx(np.sqrt(np.sum(np.diff(torques, axis=0) ** 2) / 20 / 29))
    assert not rollout.inputs()[0][:, :3].any()
