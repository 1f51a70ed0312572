"""rsl_rl's `VecEnv` over a Gymnasium vector environment."""

import copy
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate
from rsl_rl.env import VecEnv
from tensordict import TensorDict
from torch import Tensor

from rl_ext.errors import UsageError, require


class GymEnv(VecEnv):
    """The group "obs" is the flattened observation, and "action_mask" is `info["action_mask"]` where there is one.

    Continuous actions run from -1 to 1 over each bounded range. Whatever the autoreset mode, every step is a real
    transition, and `extras["final_obs"]` holds the observation before a reset.
    """

    def __init__(self, envs: VectorEnv, seed: int = 0) -> None:
        self.envs, self.num_envs, self.device, self.cfg = envs, envs.num_envs, torch.device("cpu"), {}
        self._mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        require(
            self._mode is AutoresetMode.SAME_STEP
            or isinstance(envs.unwrapped, SyncVectorEnv | gym.vector.AsyncVectorEnv),
            f"{envs} resets a step late and cannot reset one world. Build it with vectorization_mode='sync'.",
        )
        space = envs.single_action_space
        _check_spaces(envs.single_observation_space, space)
        self.num_actions = spaces.flatdim(space)
        if isinstance(space, spaces.Box):
            bounded = space.bounded_below & space.bounded_above
            low, high = np.where(bounded, space.low, -1).ravel(), np.where(bounded, space.high, 1).ravel()
            self.action_centre, self.action_scale = (high + low) / 2, (high - low) / 2
        self.max_episode_length = (envs.spec and envs.spec.max_episode_steps) or 1000
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long)
        self._running, self._returns = np.zeros(self.num_envs), deque[float](maxlen=32)
        self._obs = self._groups(*envs.reset(seed=seed))

    def get_observations(self) -> TensorDict:
        return self._obs

    def step(self, actions: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict[str, Any]]:
        obs, rewards, terminated, truncated, info = self.envs.step(self._to_gym(actions.cpu().numpy()))
        dones = terminated | truncated
        final = self._obs = self._groups(obs, info)
        self._running += rewards
        if dones.any():
            self._returns.extend(self._running[dones])
            self._running[dones] = 0
            final, rows = final.clone(), torch.from_numpy(dones)
            if self._mode is AutoresetMode.SAME_STEP:
                final["obs"][rows] = self._flatten(info["final_obs"][dones])
            else:  # Resetting now also cancels the idle step that NEXT_STEP would take.
                self._obs[rows] = self._groups(*self.envs.reset(options={"reset_mask": dones.copy()}))[rows]
        extras = {"time_outs": torch.from_numpy(truncated & ~terminated), "final_obs": final}
        return self._obs, torch.tensor(rewards, dtype=torch.float32), torch.from_numpy(dones), extras

    def clone_states(self, sources: Tensor) -> TensorDict:
        """Give environment i a deep copy of environment `sources[i]`, and return the new observations."""
        envs = self.envs.unwrapped
        require(isinstance(envs, SyncVectorEnv), "Only a SyncVectorEnv can clone its environments.")
        assert isinstance(envs, SyncVectorEnv)
        rows = sources.tolist()
        envs.envs = [envs.envs[i] if source == i else _clone(envs.envs[source]) for i, source in enumerate(rows)]
        envs._env_obs = [envs._env_obs[source] for source in rows]  # A partial reset returns these again.
        self._obs, self._running = self._obs[sources], self._running[rows]
        return self._obs

    def report(self) -> dict[str, float]:
        """Return the mean return of the latest episodes, once there are any."""
        return {"Task/reward": float(np.mean(self._returns))} if self._returns else {}

    def _to_gym(self, actions: np.ndarray) -> np.ndarray:
        space = self.envs.single_action_space
        if isinstance(space, spaces.Discrete):
            return actions[:, 0].astype(np.int64) + space.start
        assert isinstance(space, spaces.Box)
        scaled = (self.action_centre + self.action_scale * actions).reshape(-1, *space.shape)
        return scaled.clip(space.low, space.high).astype(space.dtype)

    def _groups(self, obs: Any, info: dict[str, Any]) -> TensorDict:
        if isinstance(self.envs.single_observation_space, spaces.Box):
            groups = {"obs": torch.tensor(obs, dtype=torch.float32).reshape(self.num_envs, -1)}
        else:
            groups = {"obs": self._flatten(iterate(self.envs.observation_space, obs))}
        if "action_mask" in info:
            groups["action_mask"] = torch.tensor(info["action_mask"], dtype=torch.float32)
        return TensorDict(groups, batch_size=[self.num_envs])

    def _flatten(self, observations: Any) -> Tensor:
        rows = [spaces.flatten(self.envs.single_observation_space, obs) for obs in observations]
        return torch.from_numpy(np.array(rows, dtype=np.float32))


def make_gym_env(env_id: str, num_envs: int, seed: int, render_mode: str | None = None) -> GymEnv:
    """Return `num_envs` copies of a registered environment."""
    options: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
    try:
        envs = gym.make_vec(env_id, num_envs, "sync", {"autoreset_mode": AutoresetMode.SAME_STEP}, **options)
    except (gym.error.Error, ImportError) as error:
        raise UsageError(f"Gymnasium cannot make {env_id!r}: {error}") from None
    return GymEnv(envs, seed * 10_000)  # Environment i is seeded with this plus i.


def describe(env_id: str) -> tuple[bool, bool]:
    """Return whether an environment's actions are discrete, and whether it masks them."""
    env = make_gym_env(env_id, 1, 0)
    env.envs.close()
    return isinstance(env.envs.single_action_space, spaces.Discrete), "action_mask" in env.get_observations()


def _check_spaces(observations: gym.Space, actions: gym.Space) -> None:
    require(isinstance(actions, spaces.Box | spaces.Discrete), f"Actions must be a Box or Discrete, not {actions}.")
    require(observations.is_np_flattenable, f"The observations {observations} have no fixed size.")


def _clone(env: gym.Env) -> gym.Env:
    """Copy an environment in mid-episode, with a random stream of its own."""
    core = env.unwrapped
    # EzPickle, which the MuJoCo and Box2D tasks use, would copy by building a new environment at its start.
    twin = object.__new__(type(core))
    memo: dict[int, Any] = {id(core): twin}
    try:
        vars(twin).update(copy.deepcopy(vars(core), memo))
    except TypeError as error:
        raise UsageError(f"The group estimator cannot copy {core}: {error}. Use another estimator.") from None
    twin.np_random = core.np_random.spawn(1)[0]
    return copy.deepcopy(env, memo)
