"""Lengthens the discount's horizon where episodes fail beyond it.

From an episode's start such a failure is all but invisible. So the better a policy is at the discounted return, the
more readily it trades the rest of its episode for a fast start.
"""

import torch
from torch import Tensor


class Horizon:
    """Follows the episodes of `num_envs` environments through consecutive rollouts."""

    def __init__(self, num_envs: int, device: str) -> None:
        self.latest_failure = 0  # The length of the longest episode that has failed, in steps.
        self._ages = torch.zeros(num_envs, dtype=torch.long, device=device)

    def follow(self, dones: Tensor, time_outs: Tensor, is_multi_gpu: bool = False) -> None:
        """Take the episode ends [T, N] of the next rollout."""
        clock = torch.arange(1, len(dones) + 1, device=dones.device)[:, None]
        starts = torch.cat([-self._ages[None], clock.where(dones, -self._ages)]).cummax(0).values  # [T + 1, N]
        self._ages = len(dones) - starts[-1]
        latest = ((clock - starts[:-1]) * (dones & ~time_outs)).max()
        if is_multi_gpu:  # The ranks train one critic, so they need one discount.
            torch.distributed.all_reduce(latest, torch.distributed.ReduceOp.MAX)
        self.latest_failure = max(self.latest_failure, int(latest))

    def discount(self, gamma: float, most_stretch: float) -> float:
        """Return the discount whose horizon reaches the latest failure, within 1 to `most_stretch` times `gamma`'s."""
        stretch = min(max(self.latest_failure * (1 - gamma), 1), most_stretch)
        return gamma ** (1 / stretch)
