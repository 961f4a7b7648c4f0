"""Choosing the dtype of an output file, so that measurements are not clipped unnoticed."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unblur.core.arrays import Array, cast_values, is_lazy, measure_clipped_flux
from unblur.core.options import RestoreOptions
from unblur.io.image_data import ImageData
from unblur.io.registry import can_store_dtype, get_writable_format
from unblur.io.rendering import render_srgb

if TYPE_CHECKING:
    from unblur.api import Result

MAX_SILENT_CLIPPED_FLUX = 0.001  # fraction of the total
MAX_PEAK_OVERFLOW = 1.01  # one clipped source can be a tiny fraction of a large image's flux
MAX_SCIENTIFIC_MEDIAN = 1 / 8  # of full scale; images that are encoded for display are brighter
MAX_UNIT_RANGE_PEAK = 2  # a float image below this has its white at 1
ARRAY_FORMATS = ("FITS", "NumPy", "OME-Zarr")  # viewers ignore the dtype's range
MICROSCOPE_FORMATS = ("CZI", "ND2", "LIF", "OME-Zarr")
MEDIAN_SAMPLE_COUNT = 100_003


@dataclass(frozen=True)
class DtypePlan:
    """How one image's values get from the solver to the output file."""

    dtype: np.dtype[Any]  # of the output, unless it is promoted
    float_dtype: np.dtype[Any] | None = None  # to restore in, if the cast is deferred
    scale: float = 1.0  # from the input's units to the output's
    can_promote: bool = False  # to float_dtype, if dtype would clip


def is_scientific(image: ImageData) -> bool:
    """Whether the values of ``image`` are measurements, as opposed to a photograph or a scan."""
    pixels = image.pixels
    if image.format == "FITS":
        return True
    if image.colour not in ("grey", "separate") or image.has_alpha or image.icc:
        return False
    if image.format in MICROSCOPE_FORMATS:
        return True
    if image.format not in ("TIFF", "NumPy") and pixels.itemsize == 1:
        return False
    if pixels.dtype.kind != "u" or image.colour == "separate" or set(image.axes) & set("CZT"):
        return True
    sample = pixels.flat[:: pixels.size // MEDIAN_SAMPLE_COUNT + 1]
    return bool(np.median(sample) < MAX_SCIENTIFIC_MEDIAN * np.iinfo(pixels.dtype).max)


def plan_dtype(image: ImageData, target: Path, options: RestoreOptions) -> DtypePlan:
    """Apply ``options.dtype``, or else allow promotion where ``target`` can store floats."""
    input_dtype = image.pixels.dtype
    float_dtype = np.result_type(input_dtype, np.float32)
    if image.camera_matrix is not None:
        default = input_dtype if can_store_dtype(target, image, input_dtype) else np.uint8
        return DtypePlan(np.dtype(options.dtype or default), float_dtype)
    if options.dtype is None:
        can_promote = (
            input_dtype.kind in "iu"
            and input_dtype.itemsize <= 4  # no float holds every 64-bit integer
            and is_scientific(image)
            and can_store_dtype(target, image, float_dtype)
        )
        return DtypePlan(input_dtype, float_dtype if can_promote else None, 1.0, can_promote)
    dtype = np.dtype(options.dtype)
    if dtype != input_dtype and image.colour == "lab":
        raise ValueError(f"--dtype {dtype} cannot convert a Lab image of {input_dtype}")
    scale = 1.0
    if dtype.kind in "iu" and dtype != input_dtype and options.nodata is None:
        scale = _get_display_scale(image, target, dtype)
    return DtypePlan(dtype, None if scale == 1 else float_dtype, scale)


def _get_display_scale(image: ImageData, target: Path, dtype: np.dtype[Any]) -> float:
    """The factor that takes white to the maximum of ``dtype``; 1 where the units are kept."""
    file_format = get_writable_format(target, [make_placeholder(image, dtype)])
    if image.nodata is not None or file_format.name in ARRAY_FORMATS:
        return 1.0
    max_value = int(np.iinfo(dtype).max)
    if image.pixels.dtype.kind not in "iu":  # rounding would leave only 0 and 1
        return float(max_value) if np.nanmax(image.pixels) < MAX_UNIT_RANGE_PEAK else 1.0
    return 1.0 if is_scientific(image) else max_value / _get_max_value(image, image.pixels.dtype)


def _get_max_value(image: ImageData, dtype: np.dtype[Any]) -> int:
    has_fewer_bits = image.bits and dtype == image.pixels.dtype
    return (1 << (image.bits or 0)) - 1 if has_fewer_bits else int(np.iinfo(dtype).max)


def make_placeholder(image: ImageData, dtype: np.dtype[Any]) -> ImageData:
    """``image`` as zeros of ``dtype`` that take no memory, for checking an output format."""
    return _replace_pixels(image, np.broadcast_to(np.zeros((), dtype), image.pixels.shape))


def _replace_pixels(image: ImageData, pixels: Array) -> ImageData:
    if pixels.dtype == image.pixels.dtype:
        return replace(image, pixels=pixels)
    return replace(image, pixels=pixels, bits=None, is_dtype_requested=True)


def needs_promotion(image: ImageData, result: "Result", plan: DtypePlan) -> bool:
    """Whether ``result`` is linear data that ``plan.dtype`` would clip significantly."""
    if not plan.can_promote or result.gamma != 1:
        return False
    if is_lazy(result.image):  # the dtype is fixed before any value is known
        return True
    overflows = np.nanmax(result.image) > MAX_PEAK_OVERFLOW * _get_max_value(image, plan.dtype)
    return bool(overflows) or (
        _measure_clipped_fraction(image, result.image, plan.dtype) > MAX_SILENT_CLIPPED_FLUX
    )


def convert_result(
    image: ImageData, result: "Result", plan: DtypePlan, promote: bool, nodata: float | None
) -> tuple[ImageData, float]:
    """The image to write in place of ``image``, and the fraction of its flux that is clipped."""
    values, clipped_flux = result.image, result.clipped_flux or 0.0
    if image.camera_matrix is not None:
        return render_srgb(replace(image, pixels=values), plan.dtype), 0.0
    if promote and plan.can_promote:
        return _replace_pixels(image, values), 0.0
    if plan.float_dtype is not None and is_lazy(values):
        values = values.map_blocks(cast_values, plan.dtype, dtype=plan.dtype)
    elif plan.float_dtype is not None:
        values = values if plan.scale == 1 else values * plan.scale
        clipped_flux = _measure_clipped_fraction(image, values, plan.dtype)
        values = cast_values(values, plan.dtype)
        if nodata is not None:  # rounding must not turn a valid pixel into nodata
            values[(values == nodata) & (image.pixels > nodata)] += 1
            values[(values == nodata) & (image.pixels < nodata)] -= 1
    elif image.bits and not image.is_dtype_requested:  # the writer clips further than the dtype did
        clipped_flux += _measure_clipped_fraction(image, values, plan.dtype)
    return _replace_pixels(image, values), clipped_flux


def _measure_clipped_fraction(image: ImageData, values: Array, dtype: np.dtype[Any]) -> float:
    clipped, total = measure_clipped_flux(values, dtype)
    if image.bits and dtype == image.pixels.dtype:
        max_value = _get_max_value(image, dtype)
        clipped += float((values.clip(max_value, np.iinfo(dtype).max) - max_value).sum(dtype=float))
    return clipped / total if total else 0.0
