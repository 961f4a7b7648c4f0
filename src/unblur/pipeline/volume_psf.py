"""Centring a 3-D PSF of even size, whose centre often lies between two voxels."""

import numpy as np
from scipy import ndimage

from unblur.psf.loading import NamedPsf

MIN_OFFSET, MAX_OFFSET = 0.05, 0.6  # voxels
MIN_SYMMETRY = 0.97  # the correlation of the centred PSF with its mirror image


def centre_psf(psf: NamedPsf) -> NamedPsf:
    """Move the centre of a symmetric PSF to ``n // 2`` along each axis of even length.

    Generators and binning leave it up to half a voxel before that index, which would displace the
    result from the input. An asymmetric PSF has no definite centre, and is returned unchanged.
    """
    shape = np.array(psf.values.shape)
    offsets = np.array(ndimage.center_of_mass(psf.values**2)) - shape // 2
    offsets *= (shape % 2 == 0) & (np.abs(offsets) > MIN_OFFSET) & (np.abs(offsets) < MAX_OFFSET)
    if not offsets.any():
        return psf
    values = ndimage.shift(psf.values, -offsets, mode="nearest").clip(0)
    odd = values[tuple(slice(1 - length % 2, None) for length in shape)]
    if np.vdot(odd, np.flip(odd, tuple(np.flatnonzero(offsets).tolist()))) < MIN_SYMMETRY * np.vdot(
        odd, odd
    ):
        return psf
    name = f"{psf.name}, centred by {np.linalg.norm(offsets):.2f} voxels"
    return NamedPsf(name, values / values.sum())
