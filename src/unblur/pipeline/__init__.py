"""Tiled restoration of NumPy and Dask arrays."""
