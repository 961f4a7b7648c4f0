"""A restoration as the page shows it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from unblur.batch.options import Crop
from unblur.batch.restoration import find_volume_layout
from unblur.core.arrays import Array
from unblur.core.options import RestoreOptions
from unblur.io.display import to_display_rgb
from unblur.io.image_data import ImageData
from unblur.psf.loading import NamedPsf, load_psfs
from unblur.psf.region import confine_psfs, load_region
from unblur.psf.volume import load_volume_psfs

MAX_SAMPLE_COUNT = 100_003
MIN_UNSTRETCHED_PEAK = 0.5  # of full scale


@dataclass(frozen=True, eq=False)
class SessionOutput:
    """A preview or a full result, with its first plane prepared for display."""

    options: RestoreOptions
    crop: Crop | None  # None for the whole image
    pixels: Array  # H×W×3 uint8
    uncertainty: Array | None  # H×W uint8
    psf: NamedPsf  # as given or estimated, with any field and confidence
    blur: str
    noise: float
    paths: tuple[Path, ...] = ()  # the restored file or archive, then masks and the uncertainty
    notices: tuple[str, ...] = ()  # what the restored files omit, clip or convert
    errors: tuple[str, ...] = ()  # one for each file that the archive lacks


def load_display_psf(
    image: ImageData, options: RestoreOptions, estimate: NamedPsf | None
) -> NamedPsf:
    """The first channel's PSF, or its focal plane. A PSF with a region becomes a field."""
    if estimate:
        return estimate
    layout, options = find_volume_layout(image, options), image.apply_to_options(options)
    if layout is None:
        psf = load_psfs(options.psf, None, options.pixel_size)[0]
        if options.region is None:
            return psf
        region = load_region(options.region, image.size)
        return replace(psf, field=confine_psfs([psf.values], region))
    psf, *_ = load_volume_psfs(
        options.psf, layout.channel_count, layout.spatial_shape, options.voxel_size, options.optics
    )
    return replace(psf, values=psf.values[psf.values.max((1, 2)).argmax()])


def is_display_stretched(image: ImageData) -> bool:
    """Whether ``to_display_rgb`` shows ``image`` much brighter than its dtype's range would."""
    pixels = image.pixels
    if pixels.itemsize == 1 or image.camera_matrix is not None:
        return False
    pixels = pixels[..., :-1] if image.has_alpha else pixels
    sample = pixels.flat[:: pixels.size // MAX_SAMPLE_COUNT + 1]
    sample = sample[np.isfinite(sample) & (sample != image.nodata)]
    full_scale = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
    return bool(sample.size and np.percentile(sample, 99.9) < MIN_UNSTRETCHED_PEAK * full_scale)


def to_display_result(image: ImageData, output: ImageData) -> Array:
    """``output`` on the scale of its input ``image``; but a RAW's is sRGB, on its own scale."""
    if image.camera_matrix is None:
        return to_display_rgb(image, output.pixels)
    pixels = np.rint(output.pixels / np.float32(257)).astype(np.uint8)
    return to_display_rgb(replace(output, pixels=pixels))


def to_display_grey(image: ImageData) -> Array:
    rgb = to_display_rgb(replace(image, colour="separate", camera_matrix=None))
    return np.asarray(rgb.mean(-1), np.uint8)
