"""TIFF, BigTIFF, ImageJ, OME-TIFF and GeoTIFF, through tifffile."""

from unblur.io.codecs.tiff.reader import read, read_provenance
from unblur.io.codecs.tiff.writer import write

__all__ = ["read", "read_provenance", "write"]
