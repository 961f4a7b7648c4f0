"""Iterative solvers for a ``Problem``."""
