"""Token PPO on the G1 with each choice of nucleus, at equal steps. Usage: compare_g1_supports.py FOLDER SEED ...

The commands are half as wide again as those that g1-prior learned, so that there is something to learn.
"""

import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

from rl_ext import LatentTokenPPO, api

WIDER = {"command": {"low": (-0.6, -0.6, -1.5), "high": (1.6, 0.6, 1.5)}}
ITERATIONS = 110
ARMS = {"stored": ("policy", True), "recomputed": ("policy", False), "prior": ("prior", True)}


def train(out: Path, seed: int, nucleus: str, is_stored: bool) -> api.Run:
    recipe = api.recipe("g1-steer", init="pretrained:g1-prior", nucleus=nucleus, iterations=ITERATIONS, seed=seed)
    with nullcontext() if is_stored else patch.object(LatentTokenPPO, "_support", return_value=None):
        return api.train(recipe.with_terms(commands=WIDER), out=out, threads=1)


if __name__ == "__main__":
    for seed in map(int, sys.argv[2:]):
        for name, arm in ARMS.items():
            metrics = train(Path(sys.argv[1]) / f"{name}_{seed}", seed, *arm).metrics
            print(f"{name}, seed {seed}: reward {metrics['Task/reward']:.3f}, KL {metrics['Policy/kl']:.3g}")
