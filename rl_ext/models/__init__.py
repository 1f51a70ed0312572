"""Actors and distributions for rsl_rl."""
