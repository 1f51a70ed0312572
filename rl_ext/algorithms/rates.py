"""The rules that move the learning rate."""

from dataclasses import dataclass

from rl_ext.algorithms.settings import RateSettings, Settings

_ADAPTIVE_STEP, _LOWEST_RATE, _HIGHEST_RATE = 1.5, 1e-5, 1e-2  # rsl_rl's.
_KL_LIMIT_STEP, _LOWEST_KL_FACTOR = 1.03, 0.02
_BOOST_UPDATES = 130  # A fast critic speeds up the start, and after that costs accuracy.
# In squared clips. Half is the KL of ratios that deviate by the clip. The looser one is the adaptive rate's.
_TIGHT_GUARD, _LOOSE_GUARD = 0.5, 1.5


def adapted_rate(rate: float, kl: float, desired_kl: float) -> float:
    """Apply rsl_rl's adaptive rule to one minibatch."""
    if kl > 2 * desired_kl:
        return max(rate / _ADAPTIVE_STEP, _LOWEST_RATE)
    if 0 < kl < desired_kl / 2:
        return min(rate * _ADAPTIVE_STEP, _HIGHEST_RATE)
    return rate


def guarded_kl(clip_param: float, settings: Settings) -> float:
    """Return the most KL that `guard_kl` allows a rollout's updates in sum."""
    is_as_in_ppo = settings.updates_per_rollout == 1 and not settings.kl_penalty
    return clip_param**2 * (_LOOSE_GUARD if is_as_in_ppo else _TIGHT_GUARD)


def annealed_share(final_rate: float, progress: float) -> float:
    """Return 1 over the first half of a run, and then a straight line down to `final_rate`."""
    return min(1, final_rate + (1 - final_rate) * 2 * max(0, 1 - progress))


@dataclass
class RateState:
    """What the rules of `RateSettings` remember, and checkpoints hold."""

    updates: int = 0
    kl_factor: float = 1.0
    """The share of the rate that `max_kl` leaves, or of the actor's steps that `guard_kl` does."""
    last_kl: float | None = None
    """Of the latest update."""

    def limit_kl(self, max_kl: float, progress: float) -> None:
        """As weights grow and exploration shrinks, one rate moves the policy ever further, until it learns no more."""
        if self.last_kl is None:
            return
        if self.last_kl > max_kl:
            self.kl_factor = max(self.kl_factor / _KL_LIMIT_STEP, _LOWEST_KL_FACTOR)
        elif progress < 0.5:  # Later it would undo the annealing.
            self.kl_factor = min(self.kl_factor * _KL_LIMIT_STEP, 1.0)

    def critic_factor(self, settings: RateSettings) -> float:
        """Return what is left of the critic's boost."""
        return settings.critic_boost ** max(0, 1 - self.updates / _BOOST_UPDATES)
