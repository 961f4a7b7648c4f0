"""EXIF orientation: images are restored as displayed, and written as their source stored them."""

import re
from dataclasses import replace

import numpy as np

from unblur.core.options import PixelSize
from unblur.io.image_data import ImageData, Margins

# For each EXIF orientation: whether to transpose, and then to flip the rows and the columns.
TRANSFORMS = {
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}
INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # every other one is its own inverse


def to_display_orientation(image: ImageData) -> ImageData:
    return _apply_orientation(image, image.orientation)


def to_stored_orientation(image: ImageData, format_name: str) -> ImageData:
    """Undo ``to_display_orientation`` for the source's format.

    Other formats get orientation 1, as their viewers may ignore the tag.
    """
    if image.orientation not in TRANSFORMS:
        return image
    if format_name == image.format:
        inverse = INVERSE_ORIENTATIONS.get(image.orientation, image.orientation)
        return _apply_orientation(image, inverse)
    xmp = image.xmp and re.sub(rb"""(tiff:Orientation(?:=["']|>))\d""", rb"\g<1>1", image.xmp)
    return replace(image, xmp=xmp, orientation=1)


def _apply_orientation(image: ImageData, orientation: int) -> ImageData:
    if orientation not in TRANSFORMS:
        return image
    transpose, flip_rows, flip_columns = TRANSFORMS[orientation]
    row_axis = image.axes.index("Y")
    pixels, dpi, pixel_size = image.pixels, image.dpi, image.pixel_size
    left, top, right, bottom = image.margins
    if transpose:
        pixels = pixels.swapaxes(row_axis, row_axis + 1)
        left, top, right, bottom = top, left, bottom, right
        dpi = dpi and (dpi[1], dpi[0])
        pixel_size = pixel_size and PixelSize(pixel_size.x, pixel_size.y, pixel_size.unit)
    if flip_rows:
        pixels, top, bottom = np.flip(pixels, row_axis), bottom, top
    if flip_columns:
        pixels, left, right = np.flip(pixels, row_axis + 1), right, left
    margins = Margins(left, top, right, bottom)
    return replace(image, pixels=pixels, dpi=dpi, pixel_size=pixel_size, margins=margins)
