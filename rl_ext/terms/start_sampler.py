"""Where in the clips episodes begin."""

import numpy as np
import torch
from torch import Tensor

from rl_ext.envs.scene import Scene
from rl_ext.envs.state import State
from rl_ext.motion.library import Library
from rl_ext.sim.robot import CONTROL_DT

_BIN_FRAMES = 25
_DECAY = 0.98 ** (1 / 16)  # Of the counts, per step.
_FROM_THE_TOP = 0.05  # Share of episodes that begin at a clip's first frame, as playback does.

_ATTEMPTS_DECAY = 1 - 2e-5  # Per step. As the evidence fades, a half-second that was set aside gets another try.
_FIRST_ATTEMPT = 0.25  # Share of the run. Before it, failures say more about the policy than about the clip.
_LEAST_FAILURES = 20
_FAILURES_PER_PASS = 10


class StartSampler:
    """Draws frames, `failure_share` of them from the half-seconds in and before which episodes fail.

    Its `counts` [bins, 2] are the recent steps and failures in each half-second.
    """

    def __init__(self, scene: Scene, library: Library, failure_share: float) -> None:
        edges = [np.arange(a, b, _BIN_FRAMES) for a, b in zip(library.first, library.last, strict=True)]
        begin = np.concatenate(edges)
        clip_end = np.repeat(library.last, [len(edge) for edge in edges])
        self.no_counts = np.zeros((len(begin), 2))
        self._library = library
        self._failure_share = failure_share
        self._begin = scene.constant(begin)
        self._first = scene.constant(library.first)
        self._size = scene.constant(np.minimum(_BIN_FRAMES, clip_end - begin).astype(float))
        self._end = self._begin + self._size.long() - 1
        self._leads_on = scene.constant((begin + _BIN_FRAMES < clip_end).astype(float))
        self._bin_of_frame = scene.constant(np.searchsorted(begin, np.arange(len(library.qpos)), side="right") - 1)

    def counted(self, counts: Tensor, frames: Tensor, failed: Tensor) -> Tensor:
        """Return `counts` with one more step of each world."""
        step_and_failure = torch.nn.functional.pad(failed.float()[:, None], (1, 0), value=1)
        return (_DECAY * counts).index_add_(0, self._bin_of_frame.index_select(0, frames), step_and_failure)

    def attempted(self, attempts: Tensor, state: State, failed: Tensor) -> Tensor:
        """Return `attempts` [bins, 2], the passes through each half-second and the failures in it, one step on."""
        frames = state.variables["frame"]
        bins = self._bin_of_frame.index_select(0, frames)
        passed = (frames == self._end.index_select(0, bins)) & ~failed
        outcomes = torch.stack([passed, failed], 1) * (state.progress >= _FIRST_ATTEMPT).float()
        return (_ATTEMPTS_DECAY * attempts).index_add_(0, bins, outcomes)

    def set_aside(self, attempts: Tensor) -> dict[str, list[float]]:
        """Return the seconds at which each clip's hopeless half-seconds begin."""
        library = self._library
        seconds: dict[str, list[float]] = {}
        for frame in self._begin[_is_hopeless(attempts)].tolist():
            clip = np.searchsorted(library.first, frame, side="right") - 1
            seconds.setdefault(library.names[clip], []).append(float(frame - library.first[clip]) * CONTROL_DT)
        return seconds

    def draw(self, counts: Tensor, count: int, attempts: Tensor | None = None) -> Tensor:
        """Return `count` frames, none of them a clip's last. `attempts` rule out the hopeless half-seconds."""
        steps, failures = counts.unbind(1)
        sizes = self._size
        if attempts is not None:
            hopeless = _is_hopeless(attempts).float()
            sizes = sizes * (1 - hopeless.maximum(self._leads_on * hopeless.roll(-1)) + 1e-6)
        risk = failures / (steps + _BIN_FRAMES)
        risk = (risk + self._leads_on * risk.roll(-1) + 1e-6) * sizes
        chances = torch.lerp(sizes / sizes.sum(), risk / risk.sum(), self._failure_share)
        which, where, top = torch.rand(3, count, device=counts.device)
        bins = torch.searchsorted(chances.cumsum(0)[:-1], which)
        frames = self._begin[bins] + (where * self._size[bins]).long()
        return torch.where(top < _FROM_THE_TOP, self._first[(which * len(self._first)).long()], frames)


def _is_hopeless(attempts: Tensor) -> Tensor:
    passes, failures = attempts.unbind(1)
    return (failures >= _LEAST_FAILURES) & (failures > _FAILURES_PER_PASS * passes)
