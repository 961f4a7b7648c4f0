"""Converting a developed RAW image, in the camera's colours and a pure gamma, to sRGB."""

from dataclasses import replace
from typing import Any

import numpy as np

from unblur.core.arrays import Array, cast_values
from unblur.io.image_data import ImageData

WHITE_LEVEL = 65535  # of a developed image, whatever its dtype
ROWS_PER_BLOCK = 64  # limits the temporary arrays


def encode_srgb(linear: Array) -> Array:
    """The transfer function of IEC 61966-2-1, for values from 0 to 1."""
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def render_srgb(image: ImageData, dtype: np.dtype[Any]) -> ImageData:
    """``image``, which has a ``camera_matrix``, with white at the maximum of ``dtype``, or at 1."""
    assert image.camera_matrix is not None
    white_level = 1 if dtype.kind == "f" else np.iinfo(dtype).max
    pixels = np.empty(image.pixels.shape, dtype)
    for start in range(0, len(pixels), ROWS_PER_BLOCK):
        rows = slice(start, start + ROWS_PER_BLOCK)
        # Clipping first keeps a highlight neutral: above white its colour is not measured.
        encoded = (image.pixels[rows].astype(np.float32) / WHITE_LEVEL).clip(0, 1)
        linear = np.atleast_3d(encoded ** (image.gamma or 1)) @ image.camera_matrix.T
        srgb = encode_srgb(linear.clip(0, 1)).reshape(encoded.shape)
        pixels[rows] = cast_values(srgb * float(white_level), dtype)
    return replace(image, pixels=pixels, gamma=None, camera_matrix=None)
