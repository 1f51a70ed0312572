"""Where in a library the next episodes begin."""

import numpy as np
import torch
from torch import Tensor, nn

from rl_ext.envs.task import constant
from rl_ext.motion.library import Library

_BIN_FRAMES = 25
_DECAY = 0.98  # Of the counts, per draw.
_FROM_THE_TOP = 0.05  # Share of episodes that begin at a clip's first frame, as playback does.


class StartSampler(nn.Module):
    """Draws frames, `failure_share` of them from the half-seconds in and before which episodes fail."""

    def __init__(self, library: Library, failure_share: float) -> None:
        super().__init__()
        self.failure_share = failure_share
        edges = [np.arange(a, b, _BIN_FRAMES) for a, b in zip(library.first, library.last, strict=True)]
        begin = np.concatenate(edges)
        clip_end = np.repeat(library.last, [len(edge) for edge in edges])
        self._begin, self._first = constant(begin), constant(library.first)
        self._size = constant(np.minimum(_BIN_FRAMES, clip_end - begin).astype(float))
        self._leads_on = constant((begin + _BIN_FRAMES < clip_end).astype(float))
        self._bin_of_frame = constant(np.searchsorted(begin, np.arange(len(library.qpos)), side="right") - 1)
        self.counts = nn.Buffer(torch.zeros(len(begin), 2))  # Steps and failures in each bin.

    def record(self, frames: Tensor, failed: Tensor) -> None:
        """Count one step of each world."""
        self.counts.index_add_(
            0, self._bin_of_frame[frames], nn.functional.pad(failed.float()[:, None], (1, 0), value=1)
        )

    def probabilities(self) -> Tensor:
        """Return each bin's chance of being drawn."""
        steps, failures = self.counts.unbind(1)
        risk = failures / (steps + _BIN_FRAMES)
        risk = (risk + self._leads_on * risk.roll(-1) + 1e-6) * self._size
        return torch.lerp(self._size / self._size.sum(), risk / risk.sum(), self.failure_share)

    def draw(self, count: int) -> Tensor:
        """Return `count` frames, none of them a clip's last."""
        self.counts.mul_(_DECAY)
        which, where, top = torch.rand(3, count, device=self.counts.device)
        bins = torch.searchsorted(self.probabilities().cumsum(0)[:-1], which)
        frames = self._begin[bins] + (where * self._size[bins]).long()
        return torch.where(top < _FROM_THE_TOP, self._first[(which * len(self._first)).long()], frames)
