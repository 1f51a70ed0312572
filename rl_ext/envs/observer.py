"""Observation terms with their noise, delay and history."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from rl_ext.envs.scene import Scene
from rl_ext.envs.state import Sensed
from rl_ext.envs.term import PRIVILEGED, Observation, build_all

Past = dict[str, Tensor]
"""What N worlds keep of their earlier frames."""


class Observer:
    """The terms of `groups`, built, in the order of their columns."""

    def __init__(self, scene: Scene, observations: Mapping[str, Observation], groups: Sequence[str]) -> None:
        self.terms = {name: term for group in groups for name, term in observations.items() if term.group == group}
        self.functions = build_all(self.terms, "observation", scene)
        self._training = scene.training

    def frames(self, sensed: Sensed, state: Sensed | None = None) -> dict[str, Tensor]:
        """Return each term's present value, [N, K]. The privileged ones read `state`."""
        return {
            name: self.functions[name](state if term.group == PRIVILEGED else sensed).float()
            for name, term in self.terms.items()
        }

    def columns(self, frames: Mapping[str, Tensor], past: Past | None) -> tuple[dict[str, Tensor], Past]:
        """Return what is seen of each term, [N, history x K], and the next past. An episode's first step has none."""
        seen: dict[str, Tensor] = {}
        kept: Past = {}
        for name, term in self.terms.items():
            frame = frames[name]
            if self._training and term.noise:
                frame = frame + torch.empty_like(frame).uniform_(-term.noise, term.noise)
            if self._training and term.delay[1]:
                frame = _delayed(frame, term.delay, name, past, kept)
            if term.history > 1:
                frame = _window(frame, term.history, f"history/{name}", past, kept).flatten(1)
            seen[name] = frame
        return seen, kept


def _window(frame: Tensor, length: int, key: str, past: Past | None, kept: Past) -> Tensor:
    """Return the latest frames, [N, length, K], oldest first. The first frame of an episode fills them all."""
    newest = frame[:, None]
    window = newest.expand(-1, length, -1) if past is None else torch.cat([past[key], newest], 1)
    kept[key] = window[:, 1:]
    return window


def _delayed(frame: Tensor, delay: tuple[int, int], name: str, past: Past | None, kept: Past) -> Tensor:
    least, most = delay
    key = f"lag/{name}"
    kept[key] = torch.randint(least, most + 1, (len(frame), 1, 1), device=frame.device) if past is None else past[key]
    window = _window(frame, most + 1, f"delay/{name}", past, kept)
    return window.gather(1, (most - kept[key]).expand(-1, -1, frame.shape[1]))[:, 0]
