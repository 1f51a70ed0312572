"""The half of compare_mjlab.py that runs in mjlab's environment. Usage: time_mjlab.py FOLDER DEVICE NUM_ENVS ..."""

import json
import sys
import time
from dataclasses import asdict
from pathlib import Path

from mjlab.asset_zoo.robots.unitree_g1.g1_constants import G1_XML, get_g1_robot_cfg
from mjlab.entity import Entity
from mjlab.envs import ManagerBasedRlEnv
from mjlab.rl import MjlabOnPolicyRunner, RslRlVecEnvWrapper
from mjlab.tasks.registry import load_env_cfg, load_rl_cfg

TASK = "Mjlab-Tracking-Flat-Unitree-G1"
SECONDS = 15  # Whole iterations are timed until this has passed.


def steps_per_second(clip: Path, device: str, num_envs: int) -> float:
    env_cfg, agent = load_env_cfg(TASK), load_rl_cfg(TASK)
    env_cfg.scene.num_envs, env_cfg.commands["motion"].motion_file = num_envs, str(clip)
    env = RslRlVecEnvWrapper(ManagerBasedRlEnv(env_cfg, device), agent.clip_actions)
    runner = MjlabOnPolicyRunner(env, asdict(agent), None, device)
    for _ in range(3):  # Loads the kernels.
        env.step(runner.get_inference_policy(device)(env.get_observations()).detach())
    began, steps = time.perf_counter(), 0
    while time.perf_counter() - began < SECONDS:
        runner.learn(1)
        steps += num_envs * agent.num_steps_per_env
    return steps / (time.perf_counter() - began)


if __name__ == "__main__":
    folder, device, *counts = sys.argv[1:]
    spec = Entity(get_g1_robot_cfg()).spec
    spec.meshdir = str(G1_XML.parent / spec.meshdir)
    Path(folder, "g1.xml").write_text(spec.to_xml())
    print(json.dumps({count: steps_per_second(Path(folder, "clip.npz"), device, int(count)) for count in counts}))
