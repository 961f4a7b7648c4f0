"""Overlapping tiles, which bound memory, for arrays whose first axis holds channels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from unblur.core.arrays import Array, cast_values

TILE_SIZE = 800  # of a square, without margins; 1100 would save a sixth of the time for 0.6 GB
MAX_ELONGATION = 2  # of one side beyond that
PRIOR_RADIUS = 24  # context that the prior needs beyond the PSF's radius
BLEND_RADIUS = 8  # pixels on each side of a seam over which two tiles are blended


@dataclass(frozen=True)
class Span:
    """One axis of a tile: the indices that it reads, and the subset that it writes."""

    read: range  # outside the image only if that is periodic
    write: range

    @property
    def blend_weights(self) -> Array:
        """The weight of each written index against the preceding tile."""
        ramp = (np.arange(len(self.write), dtype=np.float32) + 0.5) / (2 * BLEND_RADIUS)
        return np.minimum(ramp, 1) if self.write.start else np.ones_like(ramp)


Tile: TypeAlias = tuple[Span, ...]


def split_axis(length: int, count: int, margin: int, alignment: int, wrap: bool) -> list[Span]:
    """``count`` spans that each read ``margin`` indices beyond their seams."""
    seams = (round(length * n / count / alignment) * alignment for n in range(1, count))
    low, high = (-margin, length + margin) if wrap else (0, length)
    return [
        Span(
            range(max(low, start - margin), min(high, stop + margin)),
            range(max(0, start - BLEND_RADIUS), min(length, stop + BLEND_RADIUS)),
        )
        for start, stop in pairwise([0, *seams, length])
    ]


def plan_tiles(
    shape: Sequence[int],
    psf_shape: Sequence[int],
    alignment: int,
    periodic: bool,
    reduction: float = 1,
) -> list[list[Span]]:
    """Each axis' spans; their product is the tiles. Those of a periodic image wrap around.

    Seams are multiples of ``alignment``, so that all tiles share one stride grid.
    """
    radii = 0.75 * np.array(psf_shape) + reduction * PRIOR_RADIUS
    margins = np.ceil(radii / alignment).astype(int) * alignment
    max_lengths = np.maximum(reduction * TILE_SIZE, 4 * margins) + 2 * margins
    counts, lengths = np.ones_like(margins), np.array(shape)
    # Memory depends only on a tile's area, so one side may be longer if another is shorter.
    while (ratios := lengths / max_lengths).clip(1 / MAX_ELONGATION).prod() > 1:
        counts[ratios.argmax()] += 1
        lengths = (shape - 2 * margins) / counts + 2 * margins
    wrap = periodic and bool(counts.max() > 1)
    axes = zip(shape, counts.tolist(), margins.tolist(), strict=True)
    return [split_axis(*axis, alignment, wrap) for axis in axes]


def extract_tile(array: Any, tile: Tile) -> Any:
    """The part of a NumPy or Dask array that ``tile`` reads."""
    for axis, span in enumerate(tile, 1):
        length, index = array.shape[axis], slice(span.read.start, span.read.stop)
        wraps = span.read.start < 0 or span.read.stop > length
        array = array[(*[slice(None)] * axis, np.array(span.read) % length if wraps else index)]
    return array


def get_overlap(tile: Tile, origin: Sequence[int], shape: Sequence[int]) -> tuple[Any, Any, Array]:
    """Where ``tile`` writes into a block of spatial ``shape`` that starts at ``origin``.

    Returns the index into the tile's array, the index into the block, and the blend weights.
    """
    source, target, weights = [], [], []
    for span, offset, length in zip(tile, origin, shape, strict=True):
        start, stop = max(span.write.start, offset), min(span.write.stop, offset + length)
        source.append(slice(start - span.read.start, stop - span.read.start))
        target.append(slice(start - offset, stop - offset))
        weights.append(span.blend_weights[start - span.write.start : stop - span.write.start])
    return (..., *source), (..., *target), reduce(np.multiply.outer, weights)


def blend_tile(target: Array, values: Array, weights: Array) -> None:
    """Blend ``values`` into what the preceding tiles have written to ``target``."""
    seam: Any = (..., *np.unravel_index(np.flatnonzero(weights < 1), weights.shape))
    blended = values[seam] * weights[seam] + target[seam] * (1 - weights[seam])
    target[...] = cast_values(values, target.dtype)
    target[seam] = cast_values(blended, target.dtype)
