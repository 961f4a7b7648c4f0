"""Restoring a Dask array: a task graph over the same tiles that a NumPy array gets."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise, product
from typing import Any

import dask
import dask.array as da
import numpy as np

from unblur.core.arrays import Array, cast_values
from unblur.core.planes import Plane
from unblur.pipeline.plan import RestorationPlan, Restorer
from unblur.pipeline.tile import TileResult, report_clipped_flux
from unblur.pipeline.tiling import Span, Tile


@dataclass
class _ProgressTracker:
    """Sums the progress of tiles that run in any order."""

    callback: Callable[[float], object]
    tile_count: int
    fractions: dict[int, float] = field(default_factory=dict)

    def report_progress(self, tile_number: int, fraction_complete: float) -> None:
        self.fractions[tile_number] = fraction_complete
        self.callback(sum(self.fractions.copy().values()) / self.tile_count)


def restore_lazily(
    pixels: Any,
    restoration: RestorationPlan,
    dtype: np.dtype[Any],
    progress: Callable[[float], object],
) -> tuple[Any, Any, None]:
    """The restored array and its uncertainty, chunked like ``pixels``; no clipped flux is known."""
    layout, planes = restoration.layout, restoration.tasks
    plans = [restorer.plan_tiles(plane) for plane, restorer in planes]
    first_numbers = np.cumsum([0, *(math.prod(map(len, plan)) for plan in plans)]).tolist()
    tracker = _ProgressTracker(progress, first_numbers.pop())
    outputs = []
    for (plane, restorer), plan, first_number in zip(planes, plans, first_numbers, strict=True):
        results = _schedule_tiles(plane, restorer, plan, first_number, dtype, tracker)
        outputs.append(_schedule_blending(results, plan, len(plane.pixels), dtype))
    canonical = layout.to_canonical(pixels)

    def assemble_planes(arrays: tuple[Any, ...], alpha: Any) -> Any:
        stack = da.concatenate(arrays).reshape(*layout.stack_shape, -1, *layout.spatial_shape)
        stack = da.concatenate([stack, alpha], layout.canonical_channel_axis)
        return layout.from_canonical(stack.rechunk(canonical.chunks))

    images, uncertainties = zip(*outputs, strict=True)
    alpha = canonical[layout.alpha_index]
    alpha = alpha.map_blocks(partial(cast_values, dtype=dtype), meta=np.empty((0,), dtype))
    uncertainty = assemble_planes(uncertainties, da.zeros_like(alpha, np.float32))
    has_uncertainty = planes[0][1].options.uncertainty
    return assemble_planes(images, alpha), uncertainty if has_uncertainty else None, None


def _schedule_tiles(
    plane: Plane,
    restorer: Restorer,
    plan: list[list[Span]],
    first_number: int,
    dtype: np.dtype[Any],
    tracker: _ProgressTracker,
) -> dict[tuple[int, ...], Any]:
    """A delayed ``TileResult`` for each position in the grid of tiles."""
    blocks = {name: _gather_tiles(da.asarray(a), plan) for name, a in plane.arrays.items()}
    template = plane.map_arrays(lambda _: None)

    def restore_tile(tile: Tile, number: int, **arrays: Any) -> TileResult:
        progress = partial(tracker.report_progress, number)
        result = restorer.restore_tile(replace(template, **arrays), tile, number, progress)
        report_clipped_flux(*result.measure_clipped_flux(dtype), dtype, restorer.parameters.gamma)
        return result

    positions = zip(np.ndindex(*map(len, plan)), product(*plan), strict=True)
    return {
        position: dask.delayed(partial(restore_tile, tile, number), name="restore_tile")(
            **{name: grid[(0, *position)] for name, grid in blocks.items()}
        )
        for number, (position, tile) in enumerate(positions, first_number)
    }


def _gather_tiles(array: Any, plan: list[list[Span]]) -> Any:
    """A grid of delayed arrays, each the region that one tile reads."""
    for axis, spans in enumerate(plan, 1):
        length, prefix = array.shape[axis], [slice(None)] * axis
        # A region that wraps around is up to three slices, one in each period.
        pieces = [
            array[(*prefix, slice(max(0, span.read.start - shift), span.read.stop - shift))]
            for span in spans
            for shift in range(span.read.start // length * length, span.read.stop, length)
        ]
        chunks = tuple(len(span.read) for span in spans)
        array = da.concatenate(pieces, axis).rechunk({0: -1, axis: chunks})
    return array.to_delayed(optimize_graph=False)


def _schedule_blending(
    results: dict[tuple[int, ...], Any],
    plan: list[list[Span]],
    channel_count: int,
    dtype: np.dtype[Any],
) -> list[Any]:
    """The plane's image and uncertainty. A block starts where its tile starts to write."""
    bounds = [
        list(pairwise([*(s.write.start for s in spans), spans[-1].write.stop])) for spans in plan
    ]
    grids = [np.empty([len(spans) for spans in plan], object) for _ in range(2)]
    for position, extents in zip(results, product(*bounds), strict=True):
        origin = [start for start, _ in extents]
        shape = (channel_count, *(stop - start for start, stop in extents))
        overlapping = [
            results[p] for p in product(*(range(max(0, n - 1), n + 1) for n in position))
        ]
        pair = dask.delayed(_blend_block, nout=2)(overlapping, origin, shape, dtype)
        for grid, block, block_dtype in zip(grids, pair, (dtype, np.float32), strict=True):
            grid[position] = da.from_delayed(block, shape, block_dtype)
    return [da.block(grid.tolist()) for grid in grids]


def _blend_block(
    results: list[TileResult], origin: list[int], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[Array, Array]:
    image, uncertainty = np.zeros(shape, dtype), np.zeros(shape, np.float32)
    for result in results:
        result.write_into(image, uncertainty, origin)
    return image, uncertainty
