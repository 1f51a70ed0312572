"""Learning: one run, from its inputs to its last checkpoint."""
