"""Loading a PSF from an array, a file or a spec, as a validated array with unit sum."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from unblur.core.arrays import Array, to_numpy
from unblur.core.options import PixelSize
from unblur.psf.background import is_inverted, remove_background
from unblur.psf.field import PsfField
from unblur.psf.geometry import MAX_PSF_SIZE, measure_extent, trim_psf
from unblur.psf.mosaic import decode_field
from unblur.psf.optical_specs import is_optical_spec
from unblur.psf.origin import has_corner_origin
from unblur.psf.resampling import format_pixel_size, get_scale_factors, resample_psf
from unblur.psf.specs import FAMILIES, SPEC_SYNTAX, make_psf_from_spec

MIN_NET_FLUX_FRACTION = 0.05  # of the sum of absolute values


@dataclass(frozen=True)
class NamedPsf:
    """A normalized PSF with its description. Loading one returns it unchanged."""

    name: str
    values: Array  # the principal PSF, if there is a field
    field: PsfField | None = None  # unless the blur is uniform
    confidence: float | None = None  # from 0 to 1, if it was estimated


@dataclass(frozen=True)
class _RawPsf:
    name: str
    values: Array
    pixel_size: PixelSize | None = None


def load_psfs(
    psf: Any, channel_count: int | None, pixel_size: PixelSize | None = None
) -> list[NamedPsf]:
    """Load one PSF, or one for each channel.

    Parameters
    ----------
    psf
        An array, a path, a spec, a ``PsfField``, or a list of those.
    channel_count
        A C×h×w array is split into C PSFs if this is C or None.
    pixel_size
        The image's. A file that declares another one is resampled to it.
    """
    raw_psfs = [_read_psf(source) for source in list_sources(psf)]
    if len(raw_psfs) == 1:
        (cube,) = raw_psfs
        if cube.values.ndim == 3 and channel_count in (None, len(cube.values)):
            raw_psfs = [replace(cube, values=plane) for plane in cube.values]
    return [_prepare_psf(raw, pixel_size) for raw in raw_psfs]


def list_sources(psf: Any) -> list[Any]:
    """The items of a list of PSFs. A nested list of numbers is one PSF."""
    is_list = isinstance(psf, list | tuple) and all(
        _is_text(item) or isinstance(item, NamedPsf | PsfField) or np.ndim(item) > 1 for item in psf
    )
    return list(psf) if is_list else [psf]


def load_psf(psf: Any) -> Array:
    """One h×w PSF from an array, a path or a spec, at its own pixel size."""
    return _prepare_psf(_read_psf(psf), None).values


def normalize_psf(psf: Array, name: str) -> Array:
    """Validate ``psf``, remove any dark offset, and scale it to unit sum. Errors cite ``name``."""
    while psf.ndim > 2 and 1 in psf.shape:
        psf = psf.squeeze(psf.shape.index(1))
    if psf.ndim > 2:
        raise ValueError(
            f"{name} is {psf.ndim}-D with shape {psf.shape}, but a PSF must be 2-D: give its "
            "in-focus plane, or, if it has a plane for each channel, set channel_axis "
            "(--channel-axis)"
        )
    if psf.ndim < 2 or not psf.size or psf.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must be a 2-D array of real numbers, not {psf.dtype} with shape {psf.shape}"
        )
    check_values(psf, name)
    psf = psf.astype(np.float64)
    if is_inverted(psf):
        raise ValueError(f"{name} is dark on a light background; invert it")
    normalized = scale_to_unit_sum(remove_background(psf), name)
    check_origin(psf, name)
    return normalized


def check_values(psf: Array, name: str) -> None:
    """Raise unless ``psf`` is finite and has a non-zero value."""
    if invalid_count := np.count_nonzero(~np.isfinite(psf)):
        raise ValueError(f"{name} contains {invalid_count} NaN or infinite value(s)")
    if not psf.any():
        raise ValueError(f"{name} is all zeros")


def scale_to_unit_sum(signal: Array, name: str) -> Array:
    if signal.sum() <= MIN_NET_FLUX_FRACTION * np.abs(signal).sum():
        raise ValueError(
            f"{name} sums to {signal.sum():.3g}, but a PSF's sum must exceed "
            f"{MIN_NET_FLUX_FRACTION:.0%} of the sum of its absolute values"
        )
    return np.asarray(signal / signal.sum())


def check_origin(psf: Array, name: str) -> None:
    """Raise if ``psf`` is in FFT order."""
    if has_corner_origin(psf):
        raise ValueError(
            f"{name} has its origin at index (0, 0), but a PSF must be centred at "
            f"{tuple(n // 2 for n in psf.shape)}: apply numpy.fft.fftshift, or pad it with zeros "
            "if the offset is intended"
        )


def check_psf_size(name: str, psf: Array, image_shape: tuple[int, ...]) -> None:
    """Raise if the support of ``psf`` exceeds the H×W ``image_shape`` or ``MAX_PSF_SIZE``."""
    height, width = measure_extent(np.abs(psf) > 1e-3 * psf.max())
    if height > image_shape[0] or width > image_shape[1]:
        raise ValueError(
            f"{name} spans {width}×{height} pixels, wider than the "
            f"{image_shape[1]}×{image_shape[0]} image"
        )
    _check_size_limit(name, max(trim_psf(psf).shape))


def _check_size_limit(name: str, size: int) -> None:
    if size > MAX_PSF_SIZE:
        raise ValueError(
            f"{name} spans {size} pixels, wider than the limit of {MAX_PSF_SIZE}; crop it"
        )


def _is_text(psf: Any) -> bool:
    return isinstance(psf, str | os.PathLike)


def _read_psf(psf: Any) -> _RawPsf | NamedPsf:
    if isinstance(psf, NamedPsf):
        return psf
    if isinstance(psf, PsfField):
        return NamedPsf("the field of PSFs", psf.principal_psf, psf)
    if not _is_text(psf):
        values = np.asarray(to_numpy(psf))
        if values.ndim == 3 and values.shape[2] == 3 and (values == values[..., :1]).all():
            values = values[..., 0]  # a grey PSF that was stored as RGB
        return _RawPsf("the PSF", values)
    name = os.fspath(psf)
    if Path(name).exists():
        from unblur.io.registry import read_plane_image

        image = read_plane_image(Path(name))
        return _RawPsf(name, image.pixels, image.pixel_size)
    family_name, _, arguments = (part.strip() for part in name.lower().partition(":"))
    if family_name == "none" and not arguments:
        return _RawPsf("no blur", np.ones((1, 1)))
    if is_optical_spec(name):
        raise ValueError(f"the PSF {name} is 3-D, and needs a Z×Y×X image")
    if family_name not in FAMILIES:
        specs = ", ".join((*SPEC_SYNTAX.values(), "widefield", "confocal"))
        raise ValueError(f"the PSF {name!r} is neither a file nor one of {specs} or none")
    return _RawPsf(name, make_psf_from_spec(family_name, arguments))


def _prepare_psf(raw: _RawPsf | NamedPsf, image_pixel_size: PixelSize | None) -> NamedPsf:
    if isinstance(raw, NamedPsf):
        return raw
    if field := decode_field(raw.values, raw.name):
        return NamedPsf(raw.name, field.principal_psf, field)
    values = normalize_psf(raw.values, raw.name)
    scales = get_scale_factors(raw.pixel_size, image_pixel_size, raw.name)
    if not (scales and raw.pixel_size and image_pixel_size):
        return NamedPsf(raw.name, values)
    old_size, new_size = map(format_pixel_size, (raw.pixel_size, image_pixel_size))
    name = f"{raw.name} (resampled from {old_size} to {new_size} per pixel)"
    values = trim_psf(values)
    _check_size_limit(name, int(np.multiply(values.shape, scales).max()))
    return NamedPsf(name, resample_psf(values, scales))
