"""Regions of an image, and the field that confines a PSF to one."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from unblur.core.arrays import Array
from unblur.io.masks import load_mask
from unblur.psf.field import PsfField
from unblur.psf.geometry import pad_psf, trim_psf

MAX_NODE_SPACING = 8  # pixels over which a restored region blends into the rest


def load_region(region: Any, shape: tuple[int, ...]) -> Array:
    """A boolean mask of the H×W ``shape``, from a mask, its path, or a box."""
    size = f"{shape[1]}×{shape[0]}"
    if not isinstance(region, str | os.PathLike) and np.shape(region) == (4,):
        left, top, width, height = (round(float(number)) for number in region)
        mask = np.zeros(shape, bool)
        if width > 0 and height > 0:
            mask[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)] = True
        if not mask.any():
            raise ValueError(
                f"region {left},{top},{width},{height} (left, top, width, height) holds no pixel "
                f"of the {size} image"
            )
        return mask
    mask = np.asarray(load_mask(region))
    if mask.shape != tuple(shape):
        raise ValueError(
            f"region must be (left, top, width, height) or a mask of the image's shape "
            f"{tuple(shape)}, not of shape {mask.shape}"
        )
    if not mask.any():
        raise ValueError("region is an empty mask; mark the subject with white or True")
    return mask


def confine_psfs(psfs: Sequence[Array], labels: Array) -> PsfField:
    """The field with ``psfs[n - 1]`` where the H×W ``labels`` are ``n``, and no blur at 0.

    Nodes are close enough that no PSF applies beyond its own radius from its pixels.
    """
    psfs = [trim_psf(psf) for psf in psfs]
    radius = min(max(psf.shape) for psf in psfs) // 2
    spacing = int(np.clip((radius - 0.5) / 1.5, 1, MAX_NODE_SPACING))
    counts = (-(-length // spacing) for length in labels.shape)
    rows, columns = (
        ((np.arange(count) + 0.5) * length / count).astype(int)
        for count, length in zip(counts, labels.shape, strict=True)
    )
    psf_shape = tuple(np.max([psf.shape for psf in psfs], 0))
    stack = np.stack([pad_psf(psf, psf_shape) for psf in (np.ones((1, 1)), *psfs)])
    height, width = labels.shape
    return PsfField(stack, labels[np.ix_(rows, columns)].astype(np.uint8), (height, width))
