"""OME-Zarr 0.4 and 0.5, through zarr and Dask. The pixels that ``read`` returns are lazy."""

from unblur.core.errors import require_extra

with require_extra("microscopy", "OME-Zarr"):
    from unblur.io.codecs.zarr.reader import read, read_provenance
    from unblur.io.codecs.zarr.writer import write_directory

__all__ = ["read", "read_provenance", "write_directory"]
