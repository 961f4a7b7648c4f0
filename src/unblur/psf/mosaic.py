"""A ``PsfField`` as one 2-D array of 16-bit integers, which every PSF format stores exactly.

The first row is a header: ``SIGNATURE``, then the PSFs' count, height and width, the grid's rows
and columns, the image's height and width, and the PSFs in a row of the mosaic. The labels follow,
and then the PSFs side by side, each with a peak of ``PEAK``.
"""

import numpy as np

from unblur.core.arrays import Array
from unblur.psf.field import PsfField

PEAK = 65535
SIGNATURE = (PEAK, 21_846, 1, 43_691, 7, 30_011)
HEADER_LENGTH = len(SIGNATURE) + 8


def quantize_psfs(psfs: Array) -> Array:
    """…×h×w ``psfs``, with the values that a 16-bit file holds and unit sum."""
    counts = _to_counts(psfs)
    return np.asarray(counts / counts.sum((-2, -1), keepdims=True))


def encode_field(field: PsfField) -> Array:
    (count, height, width), (rows, columns) = field.psfs.shape, field.labels.shape
    row_length = columns if count == field.labels.size else count
    psfs = _to_counts(field.psfs).reshape(-1, row_length, height, width)
    header = [*SIGNATURE, count, height, width, rows, columns, *field.shape, row_length]
    parts = [np.array([header]), field.labels, psfs.swapaxes(1, 2).reshape(-1, row_length * width)]
    total_width = max(part.shape[1] for part in parts)
    padded = [np.pad(part, ((0, 0), (0, total_width - part.shape[1]))) for part in parts]
    return np.concatenate(padded).astype(np.float64)


def decode_field(values: Array, name: str) -> PsfField | None:
    """The field that ``values`` encode, or None if they have no signature. Errors cite ``name``."""
    if values.ndim != 2 or values.shape[1] < HEADER_LENGTH or not values.size:
        return None
    if values[0, : len(SIGNATURE)].tolist() != list(SIGNATURE):
        return None
    try:
        header = values[0, len(SIGNATURE) : HEADER_LENGTH].astype(int).tolist()
        count, height, width, rows, columns, image_height, image_width, row_length = header
        labels = values[1 : 1 + rows, :columns].astype(int).reshape(rows, columns)
        tiles = values[1 + rows :, : row_length * width].reshape(-1, height, row_length, width)
        psfs = tiles.swapaxes(1, 2).reshape(count, height, width).astype(np.float64)
        is_valid = labels.min() >= 0 and labels.max() < count and psfs.min() >= 0
        if not (is_valid and (psfs.max((1, 2)) == PEAK).all()):
            raise ValueError("labels or PSFs are out of range")
    except ValueError as error:
        raise ValueError(f"{name} is a field of PSFs that was cropped or edited") from error
    return PsfField(quantize_psfs(psfs), labels, (image_height, image_width))


def _to_counts(psfs: Array) -> Array:
    psfs = psfs.astype(np.float64).clip(0)
    return np.asarray(np.rint(psfs * (PEAK / psfs.max((-2, -1), keepdims=True))))
