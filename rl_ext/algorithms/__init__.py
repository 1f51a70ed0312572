"""Algorithms for rsl_rl's runners."""
