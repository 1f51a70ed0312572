"""A servo environment, and the five stages on it under rsl_rl's stock runner."""

import contextlib
import copy
import functools
import io

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

SIZES = {"hidden_dims": [32, 32], "decoder_dims": [32]}
TOKENS = {**SIZES, "num_tokens": 2, "levels": 5, "scalars_per_token": 2}
TEACHER = {"class_name": "MLPModel", "hidden_dims": [2], "activation": "identity"}
TRACKER = {"class_name": "rl_ext:TokenTracker", **TOKENS}
PRIOR = {"class_name": "rl_ext:TokenActor", **TOKENS}
VAE_PRIOR = {"class_name": "rl_ext:VAEActor", **SIZES, "latent_dim": 3}
VAE = {**VAE_PRIOR, "posterior_groups": ["state", "goal"]}
CRITIC = {"class_name": "MLPModel", "hidden_dims": [32], "obs_normalization": True}


class ServoEnv(VecEnv):
    """Actions are whole position targets of two servos, and pay for lying `goal` away from the position.

    While tracking, "command" is half of that goal: its sign. While steering, only "goal" is given, a sign too, and
    the first servo must move the other way. With `hide`, "goal" shows only at an episode's first step.
    """

    num_actions, device = 2, "cpu"

    def __init__(self, num_envs=64, steer=False, hide=False, length=5):
        self.num_envs, self.steer, self.hide, self.max_episode_length, self.cfg = num_envs, steer, hide, length, {}
        self.rng = torch.Generator().manual_seed(0)
        self.position, self.goal = self.draw()
        self.episode_length_buf = torch.arange(num_envs) % length

    def draw(self):
        position, goal = 2 * torch.rand(2, self.num_envs, 2, generator=self.rng) - 1
        return 8 * position, goal.sign() / 2 if self.steer else goal

    def get_observations(self):
        goal = self.goal * (self.episode_length_buf == 0)[:, None] if self.hide else self.goal
        obs = {"state": self.position, "goal": goal}
        if not self.steer:
            obs |= {"command": self.goal.sign() / 2, "replay": self.position}
        return TensorDict(obs, [self.num_envs]).clone()

    def step(self, actions):
        wanted = self.goal * torch.tensor([-1, 1]) if self.steer else self.goal
        rewards = -(actions - self.position - wanted).square().mean(1)
        self.episode_length_buf = (self.episode_length_buf + 1) % self.max_episode_length
        dones = self.episode_length_buf == 0
        position, goal = self.draw()
        self.position = torch.where(dones[:, None], position, self.position.lerp(actions, 0.1))
        self.goal = torch.where(dones[:, None], goal, self.goal)
        return self.get_observations(), rewards, dones.long(), {"time_outs": dones}

    def clone_states(self, sources):
        self.position, self.goal = self.position[sources], self.goal[sources]
        self.episode_length_buf = self.episode_length_buf[sources]
        return self.get_observations()


def teacher_weights():
    """The perfect teacher, as a linear MLPModel on state and goal: its residual is the goal."""
    weights = {"mlp.0.weight": torch.eye(4)[2:], "mlp.2.weight": torch.eye(2)}
    return {**weights, "mlp.0.bias": torch.zeros(2), "mlp.2.bias": torch.zeros(2)}


def runner_of(env, cfg, start, seed=0, log_dir=None, device="cpu"):
    torch.manual_seed(seed)
    cfg = copy.deepcopy({"num_steps_per_env": 8, "save_interval": 1000, **cfg})
    with contextlib.redirect_stdout(io.StringIO()):
        runner = OnPolicyRunner(env, cfg, log_dir, device)
    if start is not None:
        runner.alg.start_from(start)
    return runner


def distiller(actor, teacher=TEACHER, start=None, device="cpu", **algorithm):
    groups = [["state", "goal" if model in (TRACKER, TEACHER) else "command"] for model in (actor, teacher)]
    defaults = {"learning_rate": 5e-3, "schedule_iterations": 40, "num_mini_batches": 4}
    if teacher == TEACHER:
        defaults["teacher_offset"] = "replay"
    cfg = {
        "obs_groups": dict(zip(("actor", "teacher"), groups, strict=True)),
        "actor": actor,
        "teacher": teacher,
        "algorithm": {"class_name": "rl_ext:LatentDistillation", **defaults, **algorithm},
    }
    return runner_of(ServoEnv(), cfg, start, device=device)


def steerer(actor, start, env=None, critic=CRITIC, seed=0, device="cpu", **algorithm):
    name = "rl_ext:LatentVAEPPO" if actor["class_name"] == VAE["class_name"] else "rl_ext:LatentTokenPPO"
    defaults = {"class_name": name, "num_learning_epochs": 2, "num_mini_batches": 2, "gamma": 0.5, "entropy_coef": 0.0}
    cfg = {
        "obs_groups": {"actor": ["state", "goal"], "critic": ["state", "goal"]},
        "actor": actor,
        "critic": critic,
        "algorithm": {**defaults, **algorithm},
    }
    return runner_of(env or ServoEnv(steer=True), cfg, start, seed, device=device)


@torch.inference_mode()
def collect(runner):
    """Collect one rollout as the runner does, and return its mean reward."""
    alg, obs, total = runner.alg, runner.env.get_observations(), 0.0
    for _ in range(runner.cfg["num_steps_per_env"]):
        obs, rewards, dones, extras = runner.env.step(alg.act(obs))
        alg.process_env_step(obs, rewards, dones, extras)
        total += rewards.mean().item()
    alg.compute_returns(obs)
    return total / runner.cfg["num_steps_per_env"]


def train(runner, iterations):
    """Return each iteration's reward and metrics in one dict, on every version of rsl_rl."""
    history = []
    for _ in range(iterations):
        reward, result = collect(runner), runner.alg.update()
        history.append({"reward": reward, **({**result[0], **result[1]} if isinstance(result, tuple) else result)})
    return history


def weights(runner):
    return copy.deepcopy(runner.alg.save()["actor_state_dict"])


@functools.cache
def trained(stage):
    """Return the actor's weights and the history of the stage "tokens", "prior" or "vae"."""
    if stage == "prior":
        runner = distiller(PRIOR, TRACKER, trained("tokens")[0], teacher_share=(1, 0.5, 0.5))
    else:
        runner = distiller(TRACKER if stage == "tokens" else VAE, start=teacher_weights())
    history = train(runner, 40)
    return weights(runner), history
