import functools

import pytest
import torch

from rl_ext.sim.placement import Placement
from rl_ext.sim.protocol import SimCfg, Variation

WORLDS = 4
CONVERGED = SimCfg(solver="newton", iterations=50)  # Two solvers that are cut short stop at different points.
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
NO_CPU_WARP = pytest.mark.skipif(torch.cuda.is_available(), reason="Warp is tested on the GPU here")
WARP = [pytest.param(("cpu", "warp"), marks=NO_CPU_WARP), pytest.param(("cuda", "warp"), marks=NO_GPU)]
EVERY = [("cpu", "native"), *WARP]


@functools.cache
def build(robot, place, cfg):
    return Placement.choose(*place, threads=1).make_sim(robot, cfg, WORLDS)


def standing(robot, place, variation=None, cfg=CONVERGED):
    sim = build(robot, place, cfg)
    variation = variation or Variation(torch.full((WORLDS,), 0.8), torch.zeros(WORLDS), torch.zeros(WORLDS, 3))
    sim.vary(Variation(*(part.to(sim.qpos) for part in variation)))
    qpos = sim.qpos.new_tensor(robot.standing).expand(WORLDS, -1)
    sim.reset(sim.qpos.new_ones(WORLDS, dtype=torch.bool), qpos, torch.zeros_like(sim.qvel))
    sim.ctrl.copy_(qpos[:, 7:])
    return sim


def shoved_rollout(robot, place, variation):
    sim = standing(robot, place, variation)
    sim.push(sim.qpos.new_tensor([0.5, 0.2, 0, 0, 0, 0.5]).expand(WORLDS, -1))
    for _ in range(12):
        sim.step()
    return sim.qpos.cpu().clone(), sim.body_pos.cpu().clone()


# World 0 is plain. Each of the others differs from it in one way.
VARIED = Variation(
    friction=torch.tensor([0.8, 0.05, 0.8, 0.8]),
    added_mass=torch.tensor([0.0, 0.0, 10.0, 0.0]),
    com_shift=torch.tensor([[0.0, 0, 0]] * 3 + [[0.1, 0, 0]]),
)


@pytest.mark.parametrize("place", WARP)
def test_the_back_ends_agree_with_pushes_and_varied_worlds(g1, place):
    expected = shoved_rollout(g1, ("cpu", "native"), VARIED)
    assert ((expected[0][1:] - expected[0][0]).abs().amax(1) > 0.01).all()
    assert expected[0][0, 0] > 0.05
    torch.testing.assert_close(shoved_rollout(g1, place, VARIED), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("place", EVERY)
def test_a_partial_reset_leaves_the_other_worlds_unchanged(g1, place):
    def run(mask):
        sim = standing(g1, place)
        start = sim.qpos.clone(), sim.qvel.clone()
        for step in range(6):
            if step == 3:
                halfway = sim.qpos.cpu().clone()
                sim.reset(torch.tensor(mask, device=sim.qpos.device), *start)
            sim.step()
        return halfway, sim.qpos.cpu().clone()

    (halfway, undisturbed), (_, partly_reset) = run([False] * 4), run([False, True, False, False])
    tolerance = 1e-5 if place[0] == "cuda" else 0  # A GPU sums in no fixed order.
    torch.testing.assert_close(partly_reset[[0, 2, 3]], undisturbed[[0, 2, 3]], atol=tolerance, rtol=0)
    torch.testing.assert_close(partly_reset[1], halfway[1], atol=1e-5, rtol=0)
    assert (partly_reset[1] - undisturbed[1]).abs().max() > 1e-3


@pytest.mark.parametrize("place", EVERY)
def test_a_diverged_world_is_reported_until_its_reset(g1, place):
    sim = standing(g1, place)
    start = sim.qpos.clone(), sim.qvel.clone()
    kick = sim.qpos.new_zeros(WORLDS, 6)
    kick[2] = torch.nan
    sim.push(kick)
    sim.step()
    diverged, _ = sim.faults()
    assert diverged.tolist() == [False, False, True, False]
    sim.reset(diverged, *start)
    sim.step()
    assert not sim.faults()[0].any() and sim.qpos.isfinite().all()


@pytest.mark.parametrize("place", WARP)
def test_warp_reports_too_little_room_for_contacts(g1, place):
    sim = standing(g1, place)
    sunk = sim.qpos.clone()
    sunk[:, 2] = -1  # Every geom is under the floor.
    sunk[:, 7:] = 3  # And most joints are past their limits.
    mask = torch.ones_like(sunk[:, 0], dtype=torch.bool)
    sim.step()
    assert not sim.faults()[1].any()
    sim.reset(mask, sunk, sim.qvel.clone())
    sim.step()
    assert sim.faults()[1].any()
