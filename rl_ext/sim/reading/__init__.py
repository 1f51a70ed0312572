"""From a model as its maker publishes it to one MJCF text, with a floating root, and its assets."""

from rl_ext.sim.reading.model_file import ModelFile, read_model

__all__ = ["ModelFile", "read_model"]
