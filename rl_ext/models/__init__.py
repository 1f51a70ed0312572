"""Actors and distributions for rsl_rl."""

# While it learns, a recurrent actor finds the actions that it took under this key of its padded observations.
TAKEN_ACTIONS = "taken_actions"
