"""Robots and batched physics."""
