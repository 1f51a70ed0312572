"""rsl_rl environments."""
