"""Crops and uncertainty maps, which keep the coordinates, axes and pixel size of their source."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from unblur.core.arrays import Array
from unblur.io.formats import get_suffix_format
from unblur.io.image_data import Colour, ImageData, Margins
from unblur.io.registry import can_store_dtype

DISPLAY_WHITE_PERCENTILE = 99.5


def crop_image(image: ImageData, crop: tuple[int, int, int, int]) -> ImageData:
    """The rectangle ``crop = (left, top, width, height)`` of every plane, in display orientation.

    WCS, GeoTIFF, OME and ImageJ coordinates are shifted when the result is written.
    """
    (left, top, width, height), (row_count, column_count) = crop, image.size
    right, bottom = column_count - left - width, row_count - top - height
    if min(left, top, right, bottom) < 0 or min(width, height) < 1:
        raise ValueError(
            f"crop {left},{top},{width},{height} is not within the {column_count}×{row_count} image"
        )
    stack_slices = (slice(None),) * image.axes.index("Y")
    pixels = image.pixels[(*stack_slices, slice(top, top + height), slice(left, left + width))]
    margins = Margins(*map(sum, zip(image.margins, (left, top, right, bottom), strict=True)))
    return replace(image, pixels=pixels, margins=margins)


def make_uncertainty_image(path: Path, image: ImageData, uncertainty: Array) -> ImageData:
    """The ``uncertainty`` of ``image``, without alpha, for the format that ``path`` names.

    It is in the image's units if the format stores floats, and otherwise scaled for display.
    """
    colour: Colour = image.colour if image.colour in ("grey", "rgb") else "separate"
    if image.colour == "premultiplied":
        colour = "rgb" if image.samples > 2 else "grey"
    result = ImageData(
        uncertainty[..., :-1] if image.has_alpha else uncertainty,
        image.axes,
        colour,
        dpi=image.dpi,
        pixel_size=image.pixel_size,
        margins=image.margins,
        is_uncertainty=True,
        is_dtype_requested=True,
    )
    if image.format in ("TIFF", "FITS"):  # the formats that store coordinates
        result = replace(
            result, format=image.format, native=image.native, orientation=image.orientation
        )
    if can_store_dtype(path, result, np.float32):
        return result
    values = np.nan_to_num(result.pixels.mean(-1) if "S" in image.axes else result.pixels)
    white_level = max(float(np.percentile(values, DISPLAY_WHITE_PERCENTILE)), 1e-30)
    pixels = (255 * values.clip(0, white_level) / white_level).astype(np.uint8)
    return replace(result, pixels=pixels, axes=image.axes.removesuffix("S"), colour="grey")


def get_write_notices(path: Path, images: list[ImageData]) -> list[str]:
    """For the user: how writing ``images`` to ``path`` departs from their source's storage."""
    file_format = get_suffix_format(path)
    if file_format is None or file_format.name != "FITS":
        return []
    from unblur.io.codecs.fits import exceeds_scaled_range

    return [
        f"written as {image.pixels.dtype}, since the range of BSCALE and BZERO would clip"
        for image in images
        if exceeds_scaled_range(image)
    ]
