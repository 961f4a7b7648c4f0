"""Reading a volume's voxels: which are measurements, and a sample for the noise estimate.

A volume is a ``Plane`` whose arrays are 1×Z×Y×X.
"""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from unblur.core.arrays import Array, is_lazy, to_float
from unblur.core.planes import Plane

BLOCK_SHAPE = (24, 96, 96)
MAX_BLOCK_COUNTS = (2, 3, 3)
MIN_CLIPPED_COUNT = 8
CLIPPING_FRACTION = 0.99  # of the value range


def classify_voxels(volume: Plane) -> tuple[Array, Array]:
    """``Plane.classify_pixels`` for each slice of a volume in memory, as two Z×Y×X masks."""
    missing, preserved = np.empty((2, *volume.pixels.shape[1:]), bool)
    for z in range(len(missing)):
        section = volume.map_arrays(lambda array, z=z: array[:, z])  # type: ignore[misc]
        missing[z], preserved[z] = (mask[0] for mask in section.classify_pixels())
    return missing, preserved


def find_clipped_voxels(values: Array) -> Array:
    """Mask of the saturated ``values``, which are NaN where missing: they pile up at the peak."""
    low, peak = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    is_peak = values == peak
    peak_count = np.count_nonzero(is_peak)
    if peak_count >= MIN_CLIPPED_COUNT and peak > low:
        next_level = values.max(where=values < peak, initial=low)
        threshold = min(next_level, low + CLIPPING_FRACTION * (peak - low))
        if 2 * peak_count > np.count_nonzero(values >= threshold):
            return np.asarray(is_peak)
    return np.zeros(values.shape, bool)


def sample_blocks(volume: Plane) -> tuple[Array, Array | None]:
    """N×Z×Y×X evenly spaced blocks, NaN where missing or saturated, and any given variance.

    Of a Dask array, only these blocks are computed.
    """
    axes = zip(volume.pixels.shape[1:], BLOCK_SHAPE, MAX_BLOCK_COUNTS, strict=True)
    windows = list(product(*(_space_slices(*axis) for axis in axes)))
    stacks = volume.map_arrays(lambda a: np.stack([a[(..., *w)] for w in windows])).arrays
    if any(map(is_lazy, stacks.values())):
        import dask

        (stacks,) = dask.compute(stacks)
    values = to_float(stacks["pixels"])[:, 0]
    for index, block in enumerate(values):
        arrays = {name: stack[index] for name, stack in stacks.items()}
        block[classify_voxels(replace(volume, **arrays))[0]] = np.nan
    values[find_clipped_voxels(values)] = np.nan
    return values, stacks["variance"][:, 0] if "variance" in stacks else None


def _space_slices(length: int, size: int, max_count: int) -> list[slice]:
    """Disjoint slices of at most ``size``, each centred in an equal part of ``length``."""
    count = min(math.ceil(length / size), max_count)
    size = min(size, length // count)
    starts = ((length * (2 * n + 1) // count - size) // 2 for n in range(count))
    return [slice(start, start + size) for start in starts]
