"""Learning curves of token PPO with the stored support and with a recomputed nucleus, under the adaptive rate.

The task is a contextual bandit: choose 4 tokens of 27 whose codes match a fixed function of the context.
Prints a Markdown table of means over seeds.
"""

import argparse
import contextlib
import io
import math
from statistics import fmean
from typing import Any

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict
from torch import Tensor

from rl_ext import LatentTokenPPO


class RecomputedNucleus(LatentTokenPPO):
    """Forgets the support, so the loss takes the nucleus of the present logits."""

    def _support(self, batch: Any) -> None:
        return None


class Bandit(VecEnv):
    num_envs, num_actions, max_episode_length, device = 256, 12, 1, "cpu"

    def __init__(self) -> None:
        self.cfg, self.mixing, self.context = {}, torch.randn(4, self.num_actions), torch.randn(self.num_envs, 4)

    def get_observations(self) -> TensorDict:
        return TensorDict({"context": self.context}, [self.num_envs])

    def step(self, actions: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict]:
        rewards = -(actions - (self.context @ self.mixing).tanh()).square().mean(1)
        self.context = torch.randn_like(self.context)
        return self.get_observations(), rewards, torch.ones(self.num_envs), {}


def make_runner(algorithm: str, top_p: float) -> OnPolicyRunner:
    sizes = {"hidden_dims": [64, 64], "decoder_dims": [1], "levels": 3}
    cfg = {
        "num_steps_per_env": 4,
        "obs_groups": {"actor": ["context"], "critic": ["context"]},
        "actor": {"class_name": "rl_ext:TokenActor", "top_p": top_p, **sizes},
        "critic": {"class_name": "MLPModel", "hidden_dims": [32]},
        "algorithm": {"class_name": algorithm, "replay_rollouts": 1, "refresh_targets": False},
    }
    with contextlib.redirect_stdout(io.StringIO()):
        runner = OnPolicyRunner(Bandit(), cfg)
    decoder = runner.alg.actor.decoder  # Made to pass the codes through as the actions.
    for parameter in decoder.parameters():
        parameter.zero_()
    decoder.skip.weight[:, 4:] = torch.eye(Bandit.num_actions)
    decoder.calibrated.fill_(1)
    return runner


def learn(runner: OnPolicyRunner, iterations: int) -> list[tuple[float, float]]:
    """Return each iteration's reward and KL."""
    alg, obs, history = runner.alg, runner.env.get_observations(), []
    for _ in range(iterations):
        with torch.inference_mode():
            for _ in range(runner.cfg["num_steps_per_env"]):
                obs, rewards, dones, extras = runner.env.step(alg.act(obs))
                alg.process_env_step(obs, rewards, dones, extras)
            alg.compute_returns(obs)
        result = alg.update()
        stats = result[1] if isinstance(result, tuple) else result
        history.append((rewards.mean().item(), stats["Policy/kl"]))
    return history


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--iterations", type=int, default=40)
    args = parser.parse_args()
    marks = sorted({max(1, args.iterations * quarter // 4) for quarter in range(5)})
    header = ["nucleus", *(f"reward at {mark}" for mark in marks), "updates with infinite KL"]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    variants = {
        "stored": ("rl_ext:LatentTokenPPO", 0.9),
        "recomputed": (f"{__name__}:RecomputedNucleus", 0.9),
        "none (top-p 1)": ("rl_ext:LatentTokenPPO", 1.0),
    }
    for name, variant in variants.items():
        runs = []
        for seed in range(args.seeds):
            torch.manual_seed(seed)
            runs.append(learn(make_runner(*variant), args.iterations))
        kls = [kl for run in runs for _, kl in run]
        curve = [f"{fmean(run[mark - 1][0] for run in runs):.2f}" for mark in marks]
        print("|", " | ".join([name, *curve, f"{fmean(map(math.isinf, kls)):.0%}"]), "|")


if __name__ == "__main__":
    main()
