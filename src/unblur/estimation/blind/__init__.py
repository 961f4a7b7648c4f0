"""Estimating the PSF from the image alone."""
