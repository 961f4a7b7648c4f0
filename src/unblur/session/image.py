"""Restoring one image in memory repeatedly, without repeating the blur search."""

from collections.abc import Callable, Hashable
from hashlib import sha256
from typing import Any

import numpy as np

from unblur import api
from unblur.batch.options import Crop, JobOptions
from unblur.batch.restoration import find_volume_layout, restore_image_data
from unblur.core.options import RestoreOptions
from unblur.io.image_data import ImageData
from unblur.psf.loading import NamedPsf

ProgressCallback = Callable[[float], object]  # receives the fraction complete; raises to cancel


class ImageSession:
    """An image and its blind estimates. Call its methods from one thread at a time."""

    def __init__(self, image: ImageData) -> None:
        self.image = image
        self._estimates: dict[Hashable, NamedPsf] = {}

    def estimate_psf(self, options: RestoreOptions, progress: ProgressCallback) -> NamedPsf | None:
        """The blind estimate from the whole image, cached by ``get_estimate_key``.

        None if the PSF is given, or is computed from a z-stack's optics.
        """
        if options.psf is not None or find_volume_layout(self.image, options):
            return None
        key = get_estimate_key(options)
        if key not in self._estimates:
            self._estimates[key] = api.estimate_named_psf(
                self.image.pixels, self.image.apply_to_options(options), progress
            )
        return self._estimates[key]

    def restore_pixels(
        self, options: RestoreOptions, progress: ProgressCallback, crop: Crop | None = None
    ) -> api.Result:
        """Restore the image, or its ``crop``."""
        estimate = self.estimate_psf(options, progress)
        job_options = JobOptions(options, crop=crop, estimated_psf=estimate)
        return restore_image_data(self.image, job_options, progress)


def get_estimate_key(options: RestoreOptions) -> Hashable:
    """Equal for options that give the same blind estimate."""
    return get_content_key(options.mask), get_content_key(options.region), options.blur


def get_content_key(value: Any) -> Any:
    """A digest of an array's contents; any other ``value`` unchanged."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.str, sha256(np.ascontiguousarray(value).data).digest()
    return value
