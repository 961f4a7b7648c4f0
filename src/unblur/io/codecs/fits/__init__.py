"""FITS, through Astropy. Science images are restored, error planes dropped, the rest copied."""

from unblur.core.errors import require_extra

with require_extra("fits", "FITS"):
    from unblur.io.codecs.fits.reader import read, read_provenance
    from unblur.io.codecs.fits.writer import exceeds_scaled_range, write

__all__ = ["exceeds_scaled_range", "read", "read_provenance", "write"]
