"""A grey or RGB plane together with everything that marks its pixels as not being data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from unblur.core.arrays import Array, is_lazy, split_masked_array, to_float
from unblur.core.axes import AxisLayout
from unblur.core.validity import find_constant_fill, find_outliers

Window: TypeAlias = tuple[slice, slice]  # rows, columns


@dataclass(frozen=True)
class Plane:
    """C×H×W pixels, as a NumPy or Dask array, that are restored together."""

    pixels: Any
    mask: Any = None  # C×H×W, true where pixels are to be inpainted
    alpha: Any = None  # 1×H×W
    nodata: float | None = None
    channel: int = 0  # the image's channel at which this plane starts
    index: tuple[Any, ...] = ()  # of this plane in the image's canonical array
    variance: Any = None  # like pixels; unknown unless positive, and infinite where missing

    @property
    def shape(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[2]

    @property
    def arrays(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in ("pixels", "mask", "alpha", "variance")}
        return {name: array for name, array in arrays.items() if array is not None}

    def map_arrays(self, function: Callable[[Any], Any]) -> "Plane":
        return replace(self, **{name: function(array) for name, array in self.arrays.items()})

    def classify_pixels(self) -> tuple[Array, Array]:
        """Two C×H×W masks for a plane in memory: ``missing``, and its subset ``preserved``.

        Missing pixels are not measurements. NaN and masked ones are inpainted. The preserved ones
        (nodata, transparent, fill and outliers) are returned unchanged.
        """
        values = to_float(self.pixels)
        preserved = np.zeros(values.shape, bool)
        if self.nodata is not None:
            with np.errstate(over="ignore"):
                nodata = values.dtype.type(self.nodata)
            preserved |= np.isnan(values) if np.isnan(nodata) else values == nodata
        if self.alpha is not None:
            preserved |= self.alpha == 0
        missing = preserved | ~np.isfinite(values)
        if self.mask is not None:
            missing |= self.mask
        if self.variance is not None:
            missing |= np.isposinf(self.variance)
        for find_invalid in (find_constant_fill, find_outliers):
            values[missing] = np.nan
            invalid = find_invalid(values) & ~missing
            preserved |= invalid
            missing |= invalid
        return missing, preserved if self.mask is None else preserved & ~self.mask

    def read_patches(self, windows: Sequence[Window]) -> Tensor:
        """N×C×H×W floats, NaN where missing. Of a Dask array, only ``windows`` are computed."""
        stacks = self.map_arrays(lambda a: np.stack([a[(..., *w)] for w in windows])).arrays
        if any(map(is_lazy, stacks.values())):
            import dask

            (stacks,) = dask.compute(stacks)
        values = stacks["pixels"] = to_float(stacks["pixels"])  # transposed only once
        for n, patch in enumerate(values):
            plane = replace(self, **{name: stack[n] for name, stack in stacks.items()})
            np.copyto(patch, np.nan, where=plane.classify_pixels()[0])
        return torch.from_numpy(values)


def get_bounding_box(mask: Array, margin: int, alignment: int = 1) -> Window:
    """Of an H×W ``mask``, starting at multiples of ``alignment``. Empty if ``mask`` is."""

    def get_slice(indices: Array) -> slice:
        if not indices.size:
            return slice(0, 0)
        start = max(int(indices[0]) - margin, 0) // alignment * alignment
        return slice(start, int(indices[-1]) + 1 + margin)

    return get_slice(np.flatnonzero(mask.any(1))), get_slice(np.flatnonzero(mask.any(0)))


def split_planes(
    image: Any, layout: AxisLayout, mask: Any, nodata: float | None, separate: bool = False
) -> list[Plane]:
    """The planes of a NumPy, masked or Dask array; with ``separate``, one for each channel."""
    pixels, own_mask = split_masked_array(image)
    masks = [layout.mask_to_canonical(m, pixels.shape) for m in (mask, own_mask) if m is not None]
    mask = masks[0] | masks[1] if len(masks) == 2 else masks[0] if masks else None
    canonical = layout.to_canonical(pixels)
    return [
        Plane(
            canonical[index],
            None if mask is None else mask[index],
            canonical[(*index[:-1], slice(-1, None))] if layout.has_alpha else None,
            nodata,
            channel,
            index,
        )
        for channel, index in layout.iterate_groups(separate)
    ]
