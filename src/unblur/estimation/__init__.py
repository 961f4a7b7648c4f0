"""Estimating noise, gamma and blur from an image."""
