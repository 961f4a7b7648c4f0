"""Loading a mask, in which white or True marks the missing pixels."""

import os
from pathlib import Path
from typing import Any

from unblur.core.arrays import is_lazy, to_numpy

MAX_LABEL = 127  # an integer mask with no larger value is a label image: any label is True


def load_mask(mask: Any) -> Any:
    """A boolean array from a path, array or tensor. Dask arrays stay lazy."""
    if isinstance(mask, str | os.PathLike):
        from unblur.io.registry import read_plane

        mask = read_plane(Path(mask))
    mask = to_numpy(mask)
    if mask.dtype == bool or is_lazy(mask):
        return mask if mask.dtype == bool else mask != 0
    maximum = mask.max(initial=0)
    if mask.dtype.kind in "iu" and maximum <= MAX_LABEL:
        return mask > 0
    return mask > maximum / 2  # antialiasing and JPEG leave grey values along the edges
