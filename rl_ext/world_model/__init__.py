"""Learning by back-propagating the return through a learned model of the physics."""
