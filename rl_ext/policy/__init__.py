"""A trained controller and its scores."""
