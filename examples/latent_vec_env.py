"""A shipped decoder and prior in a simulator of your own, under rsl_rl's own runner. The G1 learns to keep a speed.

python examples/latent_vec_env.py [pretrained:g1-general-prior | pretrained:g1-general-vae] [ITERATIONS]
"""

import sys
from importlib.resources import files

import mujoco
import numpy as np
import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from rl_ext.hosts.latent_agent import LatentAgent

SUBSTEPS = 4


def g1_on_a_floor(agent: LatentAgent) -> mujoco.MjModel:
    spec = mujoco.MjSpec.from_file(str(files("rl_ext.tasks.robots") / "g1.xml"))
    spec.option.timestep = 0.02 / SUBSTEPS
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    for joint, kp, kd in zip(agent.joint_names, agent.kp.tolist(), agent.kd.tolist(), strict=True):
        spec.add_actuator(target=joint, trntype=mujoco.mjtTrn.mjTRN_JOINT).set_to_position(kp=kp, kv=kd)
    return spec.compile()


class KeepASpeed(VecEnv):
    max_episode_length = 300

    def __init__(self, agent: LatentAgent, num_envs: int) -> None:
        self.cfg = {}
        self.device = "cpu"
        self.num_envs = num_envs
        self.num_actions = len(agent.joint_names)
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long)
        self.model = g1_on_a_floor(agent)
        self.worlds = [mujoco.MjData(self.model) for _ in range(num_envs)]
        self.standing = np.r_[0, 0, 0.76, 1, 0, 0, 0, agent.standing]
        self.adapter = agent.adapter(num_envs)
        self.speeds = torch.zeros(num_envs, 1)
        self.reset(torch.arange(num_envs))

    def get_observations(self) -> TensorDict:
        qpos, qvel = self.read("qpos"), self.read("qvel")
        goal = torch.cat([self.speeds, qvel[:, :2], qpos[:, 3:7]], 1)
        return TensorDict({"state": self.adapter.state(qpos, qvel), "goal": goal}, [self.num_envs])

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict]:
        for world, targets in zip(self.worlds, self.adapter.joint_targets(actions).numpy(), strict=True):
            world.ctrl = targets
            mujoco.mj_step(self.model, world, SUBSTEPS)
        self.episode_length_buf += 1
        rewards = (-2 * (self.read("qvel")[:, 0] - self.speeds[:, 0]).abs()).exp() / 10
        fell = self.read("qpos")[:, 2] < 0.4
        time_outs = (self.episode_length_buf >= self.max_episode_length) & ~fell
        self.reset((fell | time_outs).nonzero()[:, 0])
        return self.get_observations(), rewards, fell | time_outs, {"time_outs": time_outs}

    def reset(self, rows: torch.Tensor) -> None:
        for row in rows:
            mujoco.mj_resetData(self.model, self.worlds[row])
            self.worlds[row].qpos = self.standing
        self.speeds[rows] = torch.rand(len(rows), 1)
        self.episode_length_buf[rows] = 0
        self.adapter.reset(rows)

    def read(self, field: str) -> torch.Tensor:
        return torch.tensor(np.array([getattr(world, field) for world in self.worlds]), dtype=torch.float32)


def main(source: str = "pretrained:g1-general-prior", iterations: str = "300") -> None:
    agent = LatentAgent(source)
    cfg = {
        "num_steps_per_env": 32,
        "save_interval": 100,
        "obs_groups": {"actor": ["state", "goal"], "critic": ["state", "goal"]},
        "actor": agent.actor_cfg(),
        "critic": {"class_name": "MLPModel", "hidden_dims": [256, 128], "obs_normalization": True},
        "algorithm": agent.algorithm_cfg(),
    }
    runner = OnPolicyRunner(KeepASpeed(agent, 64), cfg, "runs/keep_a_speed")
    runner.learn(int(iterations), init_at_random_ep_len=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
