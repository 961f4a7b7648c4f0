"""Conversion of any image to 8-bit RGB for display."""

from dataclasses import replace

import numpy as np

from unblur.core.arrays import Array
from unblur.io.image_data import ImageData
from unblur.io.rendering import render_srgb


def to_display_rgb(image: ImageData, pixels: Array | None = None) -> Array:
    """The first plane, or the middle one along Z, as H×W×3 uint8.

    If given, ``pixels`` are shown on the scale of ``image``.
    """
    if image.camera_matrix is not None:
        image = image if pixels is None else replace(image, pixels=pixels)
        image, pixels = render_srgb(image, np.dtype(np.uint8)), None
    lengths = zip(image.axes[: image.axes.index("Y")], image.pixels.shape, strict=False)
    index = tuple(length // 2 if axis == "Z" else 0 for axis, length in lengths)

    def get_plane(array: Array) -> Array:
        array = np.atleast_3d(array[index])
        return array[..., :3] if array.shape[2] > 2 else array[..., :1]

    reference = get_plane(image.pixels)
    plane = reference if pixels is None else get_plane(pixels)
    if reference.dtype != np.uint8:
        is_data = image.nodata is None or reference != image.nodata
        valid = reference[np.isfinite(reference) & is_data].astype(np.float32)
        low, high = np.percentile(valid, (0, 99.9)) if valid.size else (0, 1)
        low = low if low < 0 or low > high / 2 else 0
        plane = 255 * ((plane.clip(low, high) - np.float32(low)) / np.float32(high - low or 1))
    if plane.dtype != np.uint8:
        plane = np.rint(np.nan_to_num(plane).clip(0, 255)).astype(np.uint8)
    if image.colour == "cmyk":
        plane = 255 - plane
    return np.ascontiguousarray(np.broadcast_to(plane, (*plane.shape[:2], 3)))
