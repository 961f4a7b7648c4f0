"""Restoring files: one file, a directory tree, or a directory tree on a cluster."""
