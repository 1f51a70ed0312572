import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode

from rl_ext.envs.gym_env import GymEnv, make_gym_env
from rl_ext.errors import UsageError


class Counter(gym.Env):
    """Shows its step count. It ends by termination at `limit` if that is odd, and by truncation if even."""

    observation_space = gym.spaces.Dict({"count": gym.spaces.Box(0, 99, (1,))})
    action_space = gym.spaces.Box(2, 6, (1,))

    def __init__(self, limit):
        self.limit = limit

    def reset(self, seed=None, options=None):
        self.count = 0
        return {"count": np.float32([0])}, {}

    def step(self, action):
        self.count += 1
        over, odd = self.count == self.limit, self.limit % 2 == 1
        return {"count": np.float32([self.count])}, float(action[0]), over and odd, over and not odd, {}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_the_same_real_transitions(mode):
    env = GymEnv(gym.vector.SyncVectorEnv([lambda: Counter(2), lambda: Counter(3)], autoreset_mode=mode))
    for step in range(1, 8):
        obs, rewards, dones, extras = env.step(torch.tensor([[0.5], [-9.0]]))
        assert obs["obs"].flatten().tolist() == [step % 2, step % 3]
        assert extras["final_obs"]["obs"].flatten().tolist() == [(step - 1) % 2 + 1, (step - 1) % 3 + 1]
        assert rewards.tolist() == [5, 2]  # Scaled to the range, and clipped.
        assert dones.tolist() == [step % 2 == 0, step % 3 == 0]
        assert extras["time_outs"].tolist() == [step % 2 == 0, False]


@pytest.mark.parametrize(("env_id", "action"), [("CartPole-v1", [1]), ("HalfCheetah-v5", [0.3] * 6)])
def test_clones_go_on_from_their_sources_state(env_id, action):
    env, untouched = make_gym_env(env_id, 2, seed=0), make_gym_env(env_id, 2, seed=0)
    actions = torch.tensor([action] * 2)
    for step in range(4):
        if step == 2:
            env.clone_states(torch.tensor([0, 0]))
        obs, expected = env.step(actions)[0]["obs"], untouched.step(actions)[0]["obs"]
    assert not torch.allclose(expected[0], expected[1])
    torch.testing.assert_close(obs, expected[[0, 0]])


def test_an_environments_action_mask_becomes_a_group():
    env = make_gym_env("Taxi-v4" if "Taxi-v4" in gym.registry else "Taxi-v3", 3, seed=0)
    obs, *_ = env.step(torch.zeros(3, 1, dtype=torch.long))
    taxis = [taxi.unwrapped for taxi in env.envs.envs]
    assert obs["action_mask"].tolist() == [taxi.action_mask(taxi.s).tolist() for taxi in taxis]


def test_an_unknown_id_is_a_usage_error():
    with pytest.raises(UsageError, match="CartPole"):
        make_gym_env("CartPol-v1", 1, 0)
