"""Restoring a NumPy array, one tile of one plane or volume at a time."""

import math
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from unblur.core.arrays import Array, cast_values
from unblur.pipeline.plan import RestorationPlan
from unblur.pipeline.tile import report_clipped_flux
from unblur.pipeline.tiling import extract_tile


def restore_eagerly(
    pixels: Array,
    restoration: RestorationPlan,
    dtype: np.dtype[Any],
    progress: Callable[[float], object],
) -> tuple[Array, Array | None, float]:
    """The restored array, its uncertainty if requested, and the clipped fraction of its flux."""
    layout, planes = restoration.layout, restoration.tasks
    first_restorer = planes[0][1]
    image = np.zeros(pixels.shape, dtype)
    uncertainty = np.zeros(pixels.shape, np.float32) if first_restorer.options.uncertainty else None
    alpha = layout.alpha_index
    layout.to_canonical(image)[alpha] = cast_values(layout.to_canonical(pixels)[alpha], dtype)
    plans = [restorer.plan_tiles(plane) for plane, restorer in planes]
    tile_count = sum(math.prod(map(len, plan)) for plan in plans)
    tile_number, flux = 0, np.zeros(2)

    def report_progress(fraction_complete: float) -> None:
        progress((tile_number + fraction_complete) / tile_count)

    for (plane, restorer), plan in zip(planes, plans, strict=True):
        plane_image = layout.to_canonical(image)[plane.index]
        plane_std = None if uncertainty is None else layout.to_canonical(uncertainty)[plane.index]
        for tile in product(*plan):
            source = plane.map_arrays(partial(extract_tile, tile=tile))
            result = restorer.restore_tile(source, tile, tile_number, report_progress)
            result.write_into(plane_image, plane_std, [0] * len(tile))
            flux += result.measure_clipped_flux(dtype)
            tile_number += 1
    clipped, total = flux.tolist()
    gamma = first_restorer.parameters.gamma
    return image, uncertainty, report_clipped_flux(clipped, total, dtype, gamma)
