"""Small environments and runner configs for the learning tests."""

import contextlib
import copy
import io

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

STOCK = {"replay_rollouts": 1, "refresh_targets": False}
REPLAY = {"replay_rollouts": 3, "refresh_targets": False}
GAUSSIAN = {"class_name": "GaussianDistribution", "init_std": 0.7}
GRU = {"class_name": "RNNModel", "rnn_type": "gru", "rnn_hidden_dim": 8}
LSTM = {"class_name": "RNNModel", "rnn_type": "lstm", "rnn_hidden_dim": 8, "rnn_num_layers": 2}


class PointEnv(VecEnv):
    """Push a point to the origin. Leaving the box ends the episode; so does the clock, as a time-out."""

    num_actions, max_episode_length, device, step_dt = 2, 7, "cpu", 0.1

    def __init__(self, num_envs=12, final_obs=False, image=False, seed=0, box=1.2, pay=1.0):
        self.num_envs, self.cfg, self.unwrapped = num_envs, {}, self
        self.final_obs, self.image, self.box = final_obs, image, box
        self.pay = pay
        self.rng = torch.Generator().manual_seed(seed)
        self.position = self.draw()
        self.episode_length_buf = torch.arange(num_envs) % self.max_episode_length

    def draw(self):
        return 2 * torch.rand(self.num_envs, 2, generator=self.rng) - 1

    def get_observations(self):
        obs = {"policy": self.position.clone(), "extra": self.position.square()}
        if self.image:
            obs["image"] = self.position[:, :, None, None] * torch.linspace(-1, 1, 25).view(5, 5)
        return TensorDict(obs, batch_size=[self.num_envs])

    def step(self, actions):
        self.position = self.position + 0.3 * actions.clamp(-2, 2)
        self.episode_length_buf = self.episode_length_buf + 1
        rewards = self.pay * (1 - self.position.square().sum(1))
        fell = self.position.abs().amax(1) > self.box
        extras = {"time_outs": (self.episode_length_buf >= self.max_episode_length) & ~fell}
        if self.final_obs:
            extras["final_obs"] = self.get_observations()
        dones = fell | extras["time_outs"]
        self.position = torch.where(dones[:, None], self.draw(), self.position)
        self.episode_length_buf = self.episode_length_buf * ~dones
        return self.get_observations(), rewards, dones.long(), extras

    def clone_states(self, sources):
        self.position, self.episode_length_buf = self.position[sources], self.episode_length_buf[sources]
        return self.get_observations()


def mirror(env, obs, actions):
    if obs is not None:
        image = obs.clone()
        image["policy"] = -image["policy"]
        obs = torch.cat([obs, image])
    return obs, None if actions is None else torch.cat([actions, -actions])


def make_runner(env=None, *, actor=None, critic=None, steps=8, seed=0, top=None, log_dir=None, **algorithm):
    """Return rsl_rl's stock runner. Keyword arguments go to the algorithm."""
    env = env or PointEnv()
    model = {"class_name": "MLPModel", "hidden_dims": [16], "obs_normalization": True}
    groups = list(env.get_observations().keys())
    cfg = {
        "num_steps_per_env": steps,
        "save_interval": 1000,
        "obs_groups": {"actor": [g for g in groups if g in ("policy", "image")], "critic": groups},
        "actor": {**model, "distribution_cfg": GAUSSIAN, **(actor or {})},
        "critic": {**model, **(critic or {})},
        "algorithm": {"class_name": "rl_ext:PPOVtrace", "num_learning_epochs": 3, "num_mini_batches": 2, **algorithm},
        **(top or {}),
    }
    torch.manual_seed(seed)
    with contextlib.redirect_stdout(io.StringIO()):
        return OnPolicyRunner(env, copy.deepcopy(cfg), log_dir=log_dir)


def set_on_host(runner, on_host):
    """With False, take the paths that a GPU takes."""
    runner.alg.learner.on_host = runner.alg._targets.on_host = on_host


@torch.inference_mode()
def collect(runner, finish=True):
    """Collect one rollout as the runner does. Return its steps as the environment saw them."""
    alg, obs, steps = runner.alg, runner.env.get_observations(), []
    for _ in range(runner.cfg["num_steps_per_env"]):
        actions = alg.act(obs)
        next_obs, rewards, dones, extras = runner.env.step(actions)
        alg.process_env_step(next_obs, rewards, dones, extras)
        steps.append({"obs": obs, "actions": actions, "rewards": rewards, "dones": dones, "next": next_obs, **extras})
        obs = next_obs
    if finish:
        alg.compute_returns(obs)
    return steps


def update(runner):
    """Update, and return losses and statistics in one dict on every version of rsl_rl."""
    result = runner.alg.update()
    return {**result[0], **result[1]} if isinstance(result, tuple) else result


def train(runner, iterations):
    """Return the mean reward of each rollout, and the last update's metrics."""
    rewards = []
    for _ in range(iterations):
        rewards.append(torch.stack([step["rewards"] for step in collect(runner)]).float().mean().item())
        metrics = update(runner)
    return rewards, metrics


def weights(runner):
    saved = runner.alg.save()
    return copy.deepcopy(
        {name: state for name, state in saved.items() if name.endswith("state_dict") and "optim" not in name}
    )


def flat_weights(runner):
    return torch.cat([tensor.flatten().float() for state in weights(runner).values() for tensor in state.values()])


class ChoiceEnv(VecEnv):
    """Three choices, in episodes of four steps.

    "match": say the cue that is shown. "recall": say at the last step the cue that was shown at the first.
    "echo": repeat your last action, where the mask forces the first one. "masked": the mask allows two of three.
    """

    num_actions, max_episode_length, device = 3, 4, "cpu"

    def __init__(self, task, num_envs=64, stagger=True):
        self.task, self.num_envs, self.cfg = task, num_envs, {}
        self.rng = torch.Generator().manual_seed(0)
        self.episode_length_buf = torch.arange(num_envs) % 4 * stagger
        self.cue = self.draw()

    def draw(self):
        return torch.randint(3, (self.num_envs,), generator=self.rng)

    def get_observations(self):
        cue, first = torch.eye(3)[self.cue], self.episode_length_buf[:, None] == 0
        shown = {"match": cue, "masked": cue, "recall": cue * first, "echo": cue * 0}[self.task]
        mask = {"masked": cue == 0, "echo": (cue == 1) | ~first}.get(self.task, cue >= 0)
        clock = self.episode_length_buf[:, None] / 4
        return TensorDict({"policy": torch.cat([shown, clock], 1), "mask": mask}, batch_size=[self.num_envs])

    def step(self, actions):
        assert actions.dtype == torch.int64 and actions.shape == (self.num_envs, 1)
        assert self.get_observations()["mask"].gather(1, actions).all(), "A masked action was taken."
        self.episode_length_buf = self.episode_length_buf + 1
        dones = self.episode_length_buf == 4
        right = actions[:, 0] == ((self.cue + 1) % 3 if self.task == "masked" else self.cue)
        rewards = 4.0 * (right & dones) if self.task == "recall" else right.float()
        self.cue = torch.where(dones, self.draw(), self.cue)
        self.episode_length_buf = self.episode_length_buf * ~dones
        return self.get_observations(), rewards, dones, {}

    def clone_states(self, sources):
        self.cue, self.episode_length_buf = self.cue[sources], self.episode_length_buf[sources]
        return self.get_observations()
