"""Patches of one plane, and the kind of data that they hold: a photograph or photon counts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from unblur.core.arrays import Array
from unblur.core.colour import is_grey_rgb
from unblur.core.filters import compute_block_means
from unblur.core.normalization import Normalization
from unblur.core.options import RestoreOptions
from unblur.core.planes import Plane
from unblur.estimation.patches import NormalizedPatches, sample_valid_patches
from unblur.estimation.photon_noise import estimate_photon_noise
from unblur.estimation.photons import analyze_structure, has_flat_sky, has_shot_noise
from unblur.psf.geometry import measure_extent, trim_psf
from unblur.solvers.poisson_noise import PhotonNoise

# A power law needs its black level at zero. These bound the offset, as a fraction of the span.
MAX_GAMMA_OFFSET, MIN_PHOTO_OFFSET = 0.02, -0.1
MAX_UNIT_RANGE_PEAK = 2  # floats below this have their white at 1
MIN_NEGATIVE_FRACTION = 0.02  # of the pixels, where a sky was subtracted
MIN_PEAK_FRACTION = 0.5
MIN_PEAK_CONTRAST = 4  # below it, peaks are within the range that the network restores well
ASTRONOMY_STRICTNESS = 0.5  # scales both, to admit blended galaxies and bright nebulae


@dataclass(frozen=True)
class PlaneSample:
    """Each property is computed once, and only if a decision needs it."""

    values: Tensor  # N×C×H×W in the image's units, NaN where missing
    psf: Tensor  # of odd size
    options: RestoreOptions
    is_grey: bool  # three identical channels, of which ``values`` has one
    is_8_bit: bool
    median_variance: float | None  # of the plane's variance array

    @classmethod
    def from_plane(cls, plane: Plane, psf: Array, options: RestoreOptions) -> "PlaneSample":
        psf_size = max(measure_extent(psf > 1e-3 * psf.max()))
        windows, values = sample_valid_patches(plane.read_patches, plane.shape, psf_size)
        median_variance = None
        if plane.variance is not None:
            variance = np.asarray(np.stack([plane.variance[(..., *w)] for w in windows]))
            variance = variance[(variance > 0) & np.isfinite(variance)]
            median_variance = float(np.median(variance)) if variance.size else None
        is_grey = is_grey_rgb(values)
        return cls(
            values[:, :1] if is_grey else values,
            torch.tensor(trim_psf(psf), dtype=torch.float32),
            options,
            is_grey,
            plane.pixels.dtype.itemsize == 1,
            median_variance,
        )

    @cached_property
    def zero_based(self) -> Normalization:
        return Normalization.estimate(self.values, keep_black=True)

    @cached_property
    def normalization(self) -> Normalization:
        has_user_gamma = self.options.gamma not in (None, 1)
        return self.zero_based if has_user_gamma else Normalization.estimate(self.values)

    @cached_property
    def patches(self) -> NormalizedPatches:
        return NormalizedPatches.from_values(self.values, self.normalization)

    @property
    def is_photo(self) -> bool:
        return (
            self.values.shape[1] == 3
            and self.options.boundary == "open"
            and self.normalization.offset > MIN_PHOTO_OFFSET * self.normalization.span
            and self.zero_based.nominal_white is not None
        )

    @cached_property
    def has_display_range(self) -> bool:
        means = compute_block_means(self.values.nan_to_num(0), 4)  # noise may exceed white
        has_unit_range = float(means.max()) < MAX_UNIT_RANGE_PEAK
        has_unit_range = has_unit_range and self.zero_based.nominal_white is not None
        return self.is_8_bit or self.is_photo or has_unit_range

    @property
    def has_pedestal(self) -> bool:
        """In a photo, an offset comes from a bright scene or from noise instead."""
        offset = self.normalization.offset / self.normalization.span
        return abs(offset) > MAX_GAMMA_OFFSET and not self.is_photo

    @property
    def is_calibrated(self) -> bool:
        """Whether the user or the file has described the detector."""
        values = (self.options.gain, self.options.offset, self.median_variance)
        return any(value is not None for value in values)

    @property
    def is_astronomical(self) -> bool:
        """Whether the pixel size is an angle, or a sky has been subtracted."""
        if self.options.pixel_size is not None and self.options.pixel_size.unit == "deg":
            return True
        is_subtracted = float((self.values < 0).float().mean()) > MIN_NEGATIVE_FRACTION
        return is_subtracted and not self.has_display_range

    @cached_property
    def has_shot_noise(self) -> bool:
        return has_shot_noise(self.patches)

    @property
    def is_photon_data(self) -> bool:
        """Whether the values are a detector's counts, rather than scaled for display."""
        return self.is_calibrated or (not self.has_display_range and self.has_shot_noise)

    @cached_property
    def photon_noise(self) -> PhotonNoise:
        """In normalized units. ``noise``, ``variance``, ``gain`` and ``offset`` take precedence."""
        options, offset, span = self.options, self.normalization.offset, self.normalization.span
        variance = self.median_variance if options.noise is None else options.noise**2
        return estimate_photon_noise(
            self.normalization.normalize_values(self.values),
            black_level=((options.offset or 0) - offset) / span,
            slope=None if options.gain is None else 1 / (options.gain * span),
            sky_variance=None if variance is None else variance / span**2,
        )

    @property
    def needs_photometry(self) -> bool:
        """Whether the Poisson solver is requested, or is what ``auto`` selects."""
        options = self.options
        if options.method != "auto":
            return options.method == "poisson"
        if options.prior is not None or options.average or options.gamma not in (None, 1):
            return False
        if self.median_variance is not None:  # the network cannot weight pixels
            return True
        # Lamps at night are peaks too, but neither linear nor on an empty sky.
        may_be_encoded = self.has_display_range and not (self.is_calibrated or self.is_astronomical)
        if may_be_encoded and not (self.has_shot_noise or has_flat_sky(self.patches)):
            return False
        if self.psf.numel() == 1:
            return False
        # The network erases faint smooth light, shrinks faint peaks and rings around bright ones.
        structure = analyze_structure(self.patches, self.psf, self.photon_noise)
        if structure.is_featureless:
            return not may_be_encoded
        strictness = ASTRONOMY_STRICTNESS if self.is_astronomical else 1
        return (
            structure.peak_fraction > strictness * MIN_PEAK_FRACTION
            and structure.peak_contrast > strictness * MIN_PEAK_CONTRAST
        )
