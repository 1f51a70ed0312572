"""A clip as the tokens by which a tracker performed it, and back."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rl_ext.errors import require
from rl_ext.models.token_actor import TokenActor
from rl_ext.models.token_tracker import TokenTracker
from rl_ext.motion.clip import Clip
from rl_ext.motion.options import ReadOptions
from rl_ext.motion.readers.containers import as_array, open_file
from rl_ext.motion.reference import Reference
from rl_ext.policy.controller import Controller
from rl_ext.policy.rollout import Rollout, on_the_floor
from rl_ext.runs.checkpoint import Checkpoint, replacing
from rl_ext.runs.motions import load_motions
from rl_ext.sim.robot import CONTROL_DT
from rl_ext.threads import torch_threads

_FIELDS = ("tokens", "pose", "velocity", "decoder")


@dataclass(frozen=True, eq=False)
class TokenClip:
    """Tokens say how to go on from the state that the robot is in, so they come with the state that they start from."""

    tokens: np.ndarray
    """[T, K] integers, a row every 20 ms."""
    pose: np.ndarray
    """[7 + J]."""
    velocity: np.ndarray
    """[6 + J]."""
    decoder: int
    """A fingerprint of the decoder that they are for."""

    def save(self, path: str | Path) -> None:
        with replacing(Path(path)) as draft, draft.open("wb") as file:
            np.savez(file, **{name: getattr(self, name) for name in _FIELDS})

    @classmethod
    def load(cls, path: str | Path) -> Self:
        require(Path(path).is_file(), f"There is no file {path}.")
        content = open_file(Path(path))
        is_ours = isinstance(content, Mapping) and set(_FIELDS) <= set(content)
        require(is_ours, f"{path} holds no tokens. Make them with `rl-ext tokens encode`.")
        tokens, pose, velocity, decoder = (as_array(content[name], name) for name in _FIELDS)  # type: ignore[index]
        is_numeric = all(array.dtype.kind in "fiu" for array in (tokens, pose, velocity, decoder))
        require(is_numeric and decoder.size == 1, f"{path} must hold numbers, and one alone as its decoder.")
        return cls(tokens, pose, velocity, decoder.item())


def encode(checkpoint: Checkpoint, motion: Sequence[str], reading: ReadOptions) -> TokenClip:
    """Let a token tracker perform the one clip of `motion`, and return the tokens that it chose."""
    require(checkpoint.recipe.agent == "tokens", "Only a g1-tokens run encodes, such as pretrained:g1-general-tokens.")
    controller = Controller.load(checkpoint)
    clips = load_motions(motion, checkpoint.robot, reading)
    require(len(clips) == 1, f"Tokens are of one clip, and this motion holds {len(clips)}. Name one.")
    reference = Reference.of(clips[0])
    rollout = Rollout(controller, 1)
    pose = on_the_floor(rollout.world.robot, reference.qpos[:1])[0]
    rollout.follow(reference)
    rollout.start(pose, reference.qvel[0])
    tokens = []
    with torch_threads(1):
        for frame in range(len(reference.qpos) - 1):
            rollout.step(reference=reference.window(frame))
            assert rollout.latent is not None
            tokens.append(rollout.latent[0].numpy())
    return TokenClip(np.array(tokens, np.int16), pose, reference.qvel[0], _fingerprint(controller.actor))


def decode(checkpoint: Checkpoint, encoded: TokenClip) -> Clip:
    """Return what the robot does when the decoder of any token run gets these tokens, with no encoder and no clip."""
    controller = _Scripted.load(checkpoint)
    _require_fit(controller, encoded)
    rollout = Rollout(controller, 1)
    rollout.start(encoded.pose, encoded.velocity)
    poses = [rollout.poses[0]]
    with torch_threads(1):
        for tokens in torch.from_numpy(encoded.tokens.astype(np.int64)):
            controller.tokens = tokens[None]
            rollout.step()
            poses.append(rollout.poses[0])
    return Clip("tokens", np.array(poses, np.float32), 1 / CONTROL_DT, tuple(controller.robot.joint_names))


class _Scripted(Controller):
    tokens: Tensor

    def act(self, obs: Any, noise: Tensor | None) -> tuple[Tensor, ...]:
        return self.actor.decode(obs, self.tokens), self.tokens


def _require_fit(controller: Controller, encoded: TokenClip) -> None:
    actor = controller.actor
    require(isinstance(actor, TokenTracker | TokenActor), f"A {controller.recipe.name} policy has no tokens.")
    require(encoded.decoder == _fingerprint(actor), "These tokens are for another decoder. Use the run that made them.")
    tokens = encoded.tokens
    width, size = actor.quantizer.num_tokens, actor.quantizer.vocabulary_size
    fits = tokens.ndim == 2 and len(tokens) and tokens.shape[1] == width and np.isin(tokens, range(size)).all()
    require(fits, f"The tokens must be one or more rows of {width} whole numbers from 0 to {size - 1}.")
    joints = len(controller.robot.joint_names)
    for name, value, length in (("pose", encoded.pose, 7 + joints), ("velocity", encoded.velocity, 6 + joints)):
        require(value.shape == (length,) and np.isfinite(value).all(), f"The {name} must be {length} finite numbers.")


def _fingerprint(actor: Any) -> int:
    weights = torch.nn.utils.parameters_to_vector(actor.decoder.parameters()).numpy()
    return int.from_bytes(hashlib.sha256(weights.tobytes()).digest()[:3])  # Exact also as a float.
