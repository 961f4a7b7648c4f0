"""Widefield and confocal PSFs from vectorial diffraction theory. Lengths are in nanometres.

The objective is aplanatic and free of aberration, the sample has the immersion medium's refractive
index, and the light is unpolarized (Richards and Wolf 1959).
"""

import math
from dataclasses import dataclass

import numpy as np

from unblur.core.arrays import Array
from unblur.core.optics import VoxelSize

# A widefield PSF has the same flux in every plane, so any support truncates it. The radii are in
# units of the distance to the first minimum: (axial, lateral).
SUPPORT_RADII = {"widefield": (20.0, 40.0), "confocal": (4.0, 6.0)}
MAX_RADII = (32, 100, 100)  # in voxels, which bounds the solver's padding
MIN_SUPPORT_RADIUS = 2.0  # in units of the first minimum, however small the volume is
SAMPLES_PER_RADIUS = 8  # of the integration over a voxel
PROFILE_SAMPLES_PER_RADIUS = 32  # of the radial profile, which is interpolated linearly
MAX_VOXEL_RADII = 40  # a larger voxel, or one as much smaller, has a wrong unit


@dataclass(frozen=True)
class Microscope:
    """Complete optics: the fields of ``Optics``, with none unknown."""

    model: str
    numerical_aperture: float
    wavelength: float
    refractive_index: float
    excitation_wavelength: float
    pinhole: float

    @property
    def aperture_angle(self) -> float:
        return math.asin(self.numerical_aperture / self.refractive_index)

    @property
    def lateral_radius(self) -> float:
        """The radius of the Airy disk."""
        return 0.61 * self.wavelength / self.numerical_aperture

    @property
    def axial_radius(self) -> float:
        """The defocus of the first minimum on the optical axis."""
        return self.wavelength / (self.refractive_index * (1 - math.cos(self.aperture_angle)))


def compute_intensity(microscope: Microscope, wavelength: float, z: Array, r: Array) -> Array:
    """``|I₀|² + 2 |I₁|² + |I₂|²`` of the Debye integrals, at defocus ``z`` and radius ``r``."""
    from scipy.special import j0, j1, roots_legendre

    k, alpha = 2 * np.pi * microscope.refractive_index / wavelength, microscope.aperture_angle
    max_phase = k * (r.max() * math.sin(alpha) + np.abs(z).max() * (1 - math.cos(alpha)))
    nodes, weights = roots_legendre(24 + int(0.6 * max_phase))
    theta = (nodes + 1) * alpha / 2
    sin, cos = np.sin(theta), np.cos(theta)
    defocus = np.exp(1j * k * z[:, None] * cos) * weights * np.sqrt(cos) * sin
    v = np.maximum(k * sin[:, None] * r, 1e-9)
    bessel0, bessel1 = j0(v), j1(v)
    terms = (1 + cos, bessel0), (2**0.5 * sin, bessel1), (1 - cos, 2 * bessel1 / v - bessel0)
    return np.asarray(sum(np.abs((defocus * factor) @ bessel) ** 2 for factor, bessel in terms))


def compute_profile(microscope: Microscope, z: Array, r: Array) -> Array:
    """The PSF at each ``z`` and ``r``, where ``r`` is uniform and starts at 0."""
    if microscope.model == "widefield":
        return compute_intensity(microscope, microscope.wavelength, z, r)
    # The pinhole passes the emission's integral over a disk, here a sum over annuli.
    step = r[1]
    pinhole_radius = max(microscope.pinhole * microscope.lateral_radius, step)
    edges = np.arange(0, r[-1] + pinhole_radius + step, step)
    areas = np.diff(_compute_overlap(edges[:, None], pinhole_radius, r), axis=0)
    detection = (
        compute_intensity(microscope, microscope.wavelength, z, edges[1:] - step / 2) @ areas
    )
    excitation = compute_intensity(microscope, microscope.excitation_wavelength, z, r)
    return np.asarray(excitation * detection)


def _compute_overlap(a: Array, b: float, distance: Array) -> Array:
    """The area common to two disks of radii ``a`` and ``b``: two circular segments."""
    area = np.zeros(())
    for own, other in ((a, b), (b, a)):
        cosine = (distance**2 + own**2 - other**2) / np.maximum(2 * distance * own, 1e-9)
        angle = np.arccos(cosine.clip(-1, 1))
        area = area + own**2 * (angle - np.sin(2 * angle) / 2)
    return area


def make_optical_psf(
    microscope: Microscope, voxel_size: VoxelSize, volume_shape: tuple[int, ...]
) -> Array:
    """The PSF integrated over each voxel, with odd sizes and unit sum, for a Z×Y×X volume."""
    scales = np.array([microscope.axial_radius, *[microscope.lateral_radius] * 2]) / voxel_size
    if scales.max() > MAX_VOXEL_RADII * 4 or scales.min() < 1 / MAX_VOXEL_RADII:
        raise ValueError(
            f"voxel_size {'×'.join(f'{length:g}' for length in voxel_size)} does not fit optics "
            f"that resolve {microscope.axial_radius:.0f} nm in depth and "
            f"{microscope.lateral_radius:.0f} nm across; give Z,Y,X in nanometres"
        )
    axial, lateral = SUPPORT_RADII[microscope.model]
    radii = np.minimum(scales * (axial, lateral, lateral), np.array(volume_shape) // 2)
    radii = np.ceil(np.maximum(np.minimum(radii, MAX_RADII), MIN_SUPPORT_RADIUS * scales)).astype(
        int
    )
    counts = np.ceil(SAMPLES_PER_RADIUS / scales).astype(int)
    # By symmetry one octant suffices. Each row holds the sample positions within one voxel.
    z, y, x = (
        np.abs(np.arange(radius + 1)[:, None] + (np.arange(count) + 0.5) / count - 0.5) * length
        for radius, count, length in zip(radii, counts, voxel_size, strict=True)
    )
    distance = np.hypot(y[:, :, None, None], x)
    step = microscope.lateral_radius / PROFILE_SAMPLES_PER_RADIUS
    r = np.arange(0, distance.max() + 2 * step, step)
    profiles = (compute_profile(microscope, z.ravel(), r)).reshape(*z.shape, -1).mean(1)
    octant = np.stack([np.interp(distance, r, profile).mean((1, 3)) for profile in profiles])
    psf = np.pad(octant, [(radius, 0) for radius in radii], "reflect")
    return np.asarray(psf / psf.sum())
