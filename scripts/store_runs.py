"""Write a tiny run of each recipe in the present format, for tests/stored. Run it once, when a format is new."""

import os
from pathlib import Path

import numpy as np

from rl_ext import api
from rl_ext.motion.sources import load_clips
from rl_ext.policy.controller import Controller
from rl_ext.policy.rollout import Rollout
from rl_ext.runs.migrations import FORMAT
from rl_ext.runs.run_folder import open_run
from rl_ext.tasks.robots import load_robot

TINY = {"hidden_dims": [4]}
CLIP = {"motion": "walk.npz"}
CHANGES = {
    "g1-track": {**CLIP, "actor": TINY, "critic": TINY, "task": {"observations": {"up": {"history": 2}}}},
    "g1-velocity": {"actor": TINY, "critic": TINY, "odometry": False},
    "g1-tokens": {**CLIP, "init": "g1-track", "tokens": {"encoder_dims": [4], "decoder_dims": [4]}},
    "g1-prior": {**CLIP, "init": "g1-tokens", "prior": {"hidden_dims": [4, 4]}},
    "g1-steer": {"init": "g1-prior", "critic": TINY},
    "g1-vae": {
        **CLIP,
        "init": "g1-track",
        "vae": {"latent_dim": 2, "posterior_dims": [4], "decoder_dims": [4], **TINY},
    },
    "g1-vae-steer": {"init": "g1-vae", "critic": TINY},
    "g1-track.world-model": {
        **CLIP,
        "actor": TINY,
        "critic": TINY,
        "task": {"observations": {"joint_moves": None, "turns": None}},  # SOAP's state grows with the square of these.
        "learner": "world-model",
        "algorithm": {"model_dims": [4], "warm_up": 1},
    },
    "g1-touch": {"actor": TINY, "critic": TINY},
    "g1-rise": {"actor": TINY, "critic": TINY},
    "gym": {"actor": TINY, "critic": TINY},
}


def store(name: str) -> None:
    changes = {"algorithm": {"optimizer": "adam"}} | CHANGES[name]
    recipe = api.recipe(name.partition(".")[0], device="cpu", num_envs=8, iterations=2, **changes)
    run = api.train(recipe, out=name, device="cpu", threads=1)
    for path in [*run.path.glob("events.*"), *run.path.glob(".lock"), *sorted(run.path.glob("checkpoints/*"))[:-1]]:
        path.unlink()
    if name != "gym":
        controller = Controller.load(open_run(name))
        rollout = Rollout(controller, 2)
        rollout.start()
        for _ in range(3):
            rollout.step()
        inputs = rollout.inputs()
        np.savez(run.path / "behaviour.npz", *inputs, *controller(*inputs))


if __name__ == "__main__":
    folder = Path(__file__).parents[1] / "tests" / "stored" / f"format-{FORMAT}"
    folder.mkdir()
    os.chdir(folder)  # So that the runs hold no path of this machine.
    walk = load_clips(["builtin:walk"], load_robot())[0]
    type(walk)(walk.name, walk.qpos[50:80], walk.fps, walk.joint_names).save(Path("walk.npz"))
    for name in CHANGES:
        store(name)
    Path("walk.npz").unlink()
