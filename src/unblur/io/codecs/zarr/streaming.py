"""Storing a Dask array block by block, in bounded memory.

Dask's schedulers choose their own order, and for overlapping tiles they hold a fixed fraction of
all results. In raster order, only one row of tiles is needed at a time.
"""

from collections.abc import Hashable
from typing import Any

import dask
import numpy as np
from dask.array.core import slices_from_chunks
from dask.core import flatten, get_deps, literal


def store_in_order(array: Any, target: Any, spatial_ndim: int) -> None:
    """Copy ``array`` to ``target`` in this thread, running each task once.

    Tasks may overlap along the last ``spatial_ndim`` axes.
    """
    (array,) = dask.optimize(array)
    graph = dict(array.__dask_graph__())
    dependencies, pending_dependents = get_deps(graph)
    regions = dict(
        zip(flatten(array.__dask_keys__()), slices_from_chunks(array.chunks), strict=True)
    )
    cache: dict[Hashable, Any] = {}
    for key in _sort_blocks(list(regions), array.shape, spatial_ndim):
        tasks, stack = {}, [key]
        while stack:
            if (current := stack.pop()) in cache:
                tasks[current] = (literal(cache[current]),)
            elif current not in tasks:
                tasks[current] = graph[current]
                stack += dependencies[current]
        for current in tasks.keys() - cache.keys():
            for dependency in dependencies[current]:
                pending_dependents[dependency].discard(current)
        retained = [current for current in tasks if pending_dependents[current]]
        target[regions[key]], *values = dask.get(tasks, [key, *retained])
        cache = {k: value for k, value in cache.items() if k not in tasks}
        cache.update(zip(retained, values, strict=True))


def _sort_blocks(keys: list[Any], shape: tuple[int, ...], spatial_ndim: int) -> list[Any]:
    """By stack axes, then from the longest spatial axis, for the smallest front."""
    first_spatial = len(shape) - spatial_ndim
    spatial_axes = first_spatial + np.argsort(shape[first_spatial:], kind="stable")[::-1]
    axes = [*range(first_spatial), *spatial_axes]
    return sorted(keys, key=lambda key: [key[1 + axis] for axis in axes])
