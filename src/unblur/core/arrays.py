"""Conversions between the callers' arrays and the floats that solvers compute in."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def to_numpy(value: Any) -> Any:
    """Convert a tensor or nested list. Dask arrays stay lazy, and masked arrays stay masked."""
    if hasattr(value, "detach"):
        tensor = value.detach().cpu()
        return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy()
    return value if is_lazy(value) else np.asanyarray(value)


def is_lazy(value: Any) -> bool:
    """Whether ``value`` is a Dask array, without importing Dask."""
    return hasattr(value, "map_overlap")


def split_masked_array(array: Any) -> tuple[Any, Any]:
    """The data and the boolean mask of a NumPy or Dask array; the mask is None if it has none."""
    if is_lazy(array):  # a Dask array's metadata need not say that its chunks are masked
        from dask.array import ma

        return ma.getdata(array), ma.getmaskarray(array)
    if isinstance(array, np.ma.MaskedArray):
        return array.data, np.ma.getmaskarray(array)
    return array, None


def to_float(pixels: Array) -> Array:
    """A C-ordered copy in float32, or in float64 where float32 would not be exact."""
    return pixels.astype(np.result_type(pixels.dtype, np.float32), order="C")


def cast_values(values: Array, dtype: np.dtype[Any]) -> Array:
    """Convert to ``dtype``. Integers are rounded and clipped to their range; floats are not."""
    if dtype.kind == "b":
        return values > 0.5
    if dtype.kind in "iu" and values.dtype != dtype:
        limits = np.iinfo(dtype)
        # The largest integers of 32 and 64 bits round up as floats, and would wrap around.
        values = values.astype(np.result_type(values.dtype, dtype, np.float32), copy=False)
        maximum = np.nextafter(float(limits.max), 0) if dtype.itemsize == 8 else limits.max
        is_nan, values = np.isnan(values), np.rint(values.clip(limits.min, maximum))
        values[is_nan] = 0
    return values.astype(dtype)


def measure_clipped_flux(values: Array, dtype: np.dtype[Any]) -> tuple[float, float]:
    """The absolute flux that ``cast_values`` would clip, and the total absolute flux."""
    if dtype.kind not in "iu":
        return 0.0, 0.0
    limits, finite = np.iinfo(dtype), np.where(np.isfinite(values), values, 0)
    excess = finite - finite.clip(float(limits.min), float(limits.max))
    return float(np.abs(excess).sum(dtype=float)), float(np.abs(finite).sum(dtype=float))
