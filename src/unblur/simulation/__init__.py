"""Synthetic degradations and sample images."""
