"""Locating the valid data of a plane that is mostly nodata, transparent or fill."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unblur.core.planes import Window

PatchReader: TypeAlias = Callable[[Sequence[Window]], Tensor]

CELL_SIZE = 16  # pixels; scattered missing pixels leave a cell covered
BLOCK_SIZE = 1024  # pixels that are read at once, on each axis
MIN_REGION_CELLS = 16  # the scan continues past a smaller region
MAX_REGION_CELLS = 4096  # enough for all patches
MIN_WINDOW_SIZE = 48
MIN_WINDOW_COVERAGE = 0.9


def map_valid_cells(patches: Tensor) -> Tensor:
    """N×rows×columns: which cells of N×C×H×W ``patches`` hold a finite value."""
    return _pool_cells(patches.isfinite().any(1, keepdim=True).float())[:, 0] > 0


def scan_coverage(
    read_patches: PatchReader, shape: tuple[int, int], seeds: Sequence[Window]
) -> Tensor:
    """A mask of the cells in which finite values vary, for one or more regions of a plane.

    Blocks are read one at a time: first at ``seeds`` and next to data already found, otherwise in
    a fixed pseudo-random order. The scan ends once a region is complete or large enough.
    """
    cells = torch.zeros([math.ceil(length / CELL_SIZE) for length in shape], dtype=torch.bool)
    origins = list(product(*(range(0, length, BLOCK_SIZE) for length in shape)))
    unread = dict.fromkeys(origins[n] for n in np.random.default_rng(0).permutation(len(origins)))
    queue = [origin for seed in seeds for origin in _get_block_origins(seed)]
    cell_count = 0
    while unread and cell_count < (MAX_REGION_CELLS if queue else MIN_REGION_CELLS):
        top, left = origin = queue.pop(0) if queue else next(iter(unread))
        if origin not in unread:
            continue
        del unread[origin]
        block = read_patches([(slice(top, top + BLOCK_SIZE), slice(left, left + BLOCK_SIZE))])
        maxima, negated_minima = (_pool_cells(x.nan_to_num(-torch.inf)) for x in (block, -block))
        varies = (maxima > -negated_minima).any(1)[0]
        cells[top // CELL_SIZE :, left // CELL_SIZE :][: len(varies), : varies.shape[1]] = varies
        if varies.any():
            cell_count += int(varies.sum())
            rows, columns = (slice(start - 1, start + BLOCK_SIZE + 1) for start in origin)
            queue += _get_block_origins((rows, columns))
    return cells


def find_covered_windows(
    cells: Tensor, shape: tuple[int, int], max_size: int, min_size: int, max_count: int
) -> list[Window]:
    """Up to ``max_count`` equal, disjoint windows on the true ``cells`` of a plane of ``shape``.

    They take the largest size between the bounds at which one is almost fully covered.
    """
    if not cells.any():
        return []
    smallest = min(max_size, max(min_size, MIN_WINDOW_SIZE)) // CELL_SIZE
    integral = F.pad(cells.cumsum(0).cumsum(1), (1, 0, 1, 0))
    for size in range(max_size // CELL_SIZE, smallest - 1, -1):
        height, width = (min(size, length) for length in cells.shape)
        row_sums = integral[height:] - integral[:-height]
        coverage = (row_sums[:, width:] - row_sums[:, :-width]) / (height * width)
        if coverage.max() >= MIN_WINDOW_COVERAGE:
            break
    min_coverage = MIN_WINDOW_COVERAGE * float(coverage.max())
    windows: list[Window] = []
    while len(windows) < max_count and coverage.max() >= min_coverage:
        row, column = divmod(int(coverage.argmax()), coverage.shape[1])
        windows.append((_to_pixels(row, height, shape[0]), _to_pixels(column, width, shape[1])))
        top, left = max(0, row - height + 1), max(0, column - width + 1)
        coverage[top : row + height, left : column + width] = 0
    return windows


def _pool_cells(x: Tensor) -> Tensor:
    return F.max_pool2d(x, CELL_SIZE, ceil_mode=True)


def _get_block_origins(window: Window) -> list[tuple[int, int]]:
    """Of the blocks that overlap ``window``."""
    rows, columns = (range(s.start // BLOCK_SIZE * BLOCK_SIZE, s.stop, BLOCK_SIZE) for s in window)
    return list(product(rows, columns))


def _to_pixels(first_cell: int, cell_count: int, length: int) -> slice:
    extent = min(cell_count * CELL_SIZE, length)
    start = min(first_cell * CELL_SIZE, length - extent)
    return slice(start, start + extent)
