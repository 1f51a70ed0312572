"""Guess a robot's config from its model."""

from rl_ext.sim.guessing.guess import Guess, guess_config
from rl_ext.sim.guessing.writing import config_text

__all__ = ["Guess", "config_text", "guess_config"]
