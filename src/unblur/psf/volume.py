"""Loading a 3-D PSF from optics, an array or a file, as a validated array with unit sum."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unblur.core.arrays import Array, to_float, to_numpy
from unblur.core.optics import Optics, VoxelSize
from unblur.psf.beads import extract_psf
from unblur.psf.field import PsfField
from unblur.psf.geometry import MAX_PSF_SIZE, trim_psf
from unblur.psf.loading import NamedPsf, check_origin, check_values, list_sources, scale_to_unit_sum
from unblur.psf.optical import make_optical_psf
from unblur.psf.optical_specs import (
    apply_spec,
    check_optics,
    describe_missing_values,
    format_spec,
    is_optical_spec,
    make_microscope,
)
from unblur.psf.resampling import MAX_SCALE, MIN_SCALE, SCALE_TOLERANCE, resample_psf


def is_volume_psf(source: Any) -> bool:
    """Whether ``source`` is an optical spec, a stack or a file of one, or a list with such."""
    return source is not None and any(map(_is_volume_source, list_sources(source)))


def find_missing_optics(
    optics: Sequence[Optics], voxel_size: VoxelSize | None, channel_count: int = 1
) -> str | None:
    """Why no PSF can be computed from metadata alone and how to give one; None if one can."""
    all_optics = _broadcast_optics(optics, channel_count)
    if all(item.is_transmitted for item in all_optics):
        return "the file holds no fluorescence channel; give a 3-D PSF with --psf"
    for channel_optics in (item for item in all_optics if not item.is_transmitted):
        if missing := describe_missing_values(channel_optics, voxel_size):
            return missing
        try:
            check_optics(channel_optics)
        except ValueError as error:
            return f"the file's optics are invalid ({error}); give them with --psf"
    return None


def load_volume_psfs(
    source: Any,
    channel_count: int,
    volume_shape: tuple[int, ...],
    voxel_size: VoxelSize | None,
    optics: Sequence[Optics],
) -> list[NamedPsf]:
    """Load one Z×Y×X PSF for all channels, or one for each. Each is centred at ``n // 2``.

    Parameters
    ----------
    source
        An optical spec, a Z×Y×X or C×Z×Y×X array, a path, or a list of those. A stack of beads is
        reduced to a PSF. None computes the PSFs from ``optics``.
    volume_shape
        Z×Y×X of the image, which limits the size of a computed PSF.
    voxel_size
        The image's. A file that declares another one is resampled to it.
    optics
        For each channel or for all; a spec's values take precedence.
    """
    if voxel_size is not None and not (
        np.shape(voxel_size) == (3,) and all(0 < length < np.inf for length in voxel_size)
    ):
        raise ValueError(f"voxel_size must be Z, Y, X in nanometres above 0, not {voxel_size}")
    all_optics = _broadcast_optics(optics, channel_count)
    sources = [None] if source is None else list_sources(source)
    if len(sources) == 1 and _is_model(sources[0]):
        sources *= channel_count if len(set(all_optics)) > 1 else 1
    psfs = []
    for index, item in enumerate(sources):
        if _is_model(item):
            channel_optics = all_optics[index % channel_count]
            psfs.append(_compute_psf(item, channel_optics, voxel_size, volume_shape))
        else:
            psfs += _load_stacks(item, voxel_size)
    if len(psfs) not in (1, channel_count):
        raise ValueError(f"{len(psfs)} PSFs were given for {channel_count} channel(s)")
    return psfs


def _broadcast_optics(optics: Sequence[Optics], channel_count: int) -> list[Optics]:
    if len(optics) == channel_count:
        return list(optics)
    return [optics[0] if len(set(optics)) == 1 else Optics()] * channel_count


def _is_model(source: Any) -> bool:
    is_spec = isinstance(source, str) and is_optical_spec(source) and not os.path.exists(source)
    return source is None or is_spec


def _is_volume_source(source: Any) -> bool:
    if _is_model(source):
        return True
    is_missing = isinstance(source, str | os.PathLike) and not os.path.exists(source)
    if is_missing or isinstance(source, PsfField):
        return False
    _, values, _ = _read_stack(source)
    is_grey_rgb = values.ndim == 3 and values.shape[2] == 3 and (values == values[..., :1]).all()
    return sum(length > 1 for length in values.shape) >= 3 and not is_grey_rgb


def _compute_psf(
    spec: str | None, optics: Optics, voxel_size: VoxelSize | None, volume_shape: tuple[int, ...]
) -> NamedPsf:
    if optics.is_transmitted and not (spec and apply_spec(spec, Optics()).wavelength):
        return NamedPsf("no blur for transmitted light", np.ones((1, 1, 1)))
    optics = apply_spec(spec, optics) if spec else optics
    if (missing := describe_missing_values(optics, voxel_size)) or voxel_size is None:
        raise ValueError(f"cannot compute the PSF: {missing}")
    microscope = make_microscope(optics)
    return NamedPsf(format_spec(microscope), make_optical_psf(microscope, voxel_size, volume_shape))


def _read_stack(source: Any) -> tuple[str, Array, VoxelSize | None]:
    """The name, the values with any channels before the depth, and the declared voxel size."""
    if isinstance(source, NamedPsf):
        return source.name, source.values, None
    if not isinstance(source, str | os.PathLike):
        return "the PSF", np.asarray(to_numpy(source)), None
    from unblur.io.registry import read_plane_image

    name = os.fspath(source)
    if not os.path.exists(name):
        raise ValueError(f"the 3-D PSF {name!r} is neither a file nor a widefield or confocal spec")
    image = read_plane_image(Path(name))
    values = np.asarray(image.pixels)
    if "C" in image.axes:
        values = np.moveaxis(values, image.axes.index("C"), 0)
    return name, values, image.voxel_size


def _load_stacks(source: Any, voxel_size: VoxelSize | None) -> list[NamedPsf]:
    name, values, own_voxel_size = _read_stack(source)
    while values.ndim > 3 and 1 in values.shape:
        values = values.squeeze(values.shape.index(1))
    if values.ndim not in (3, 4) or not values.size or values.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must be a Z×Y×X or C×Z×Y×X array of real numbers, not {values.dtype} with "
            f"shape {values.shape}"
        )
    if isinstance(source, NamedPsf):
        return [source]
    psfs = [_prepare_psf(name, stack) for stack in values.reshape(-1, *values.shape[-3:])]
    if own_voxel_size and voxel_size:
        psfs = [_resample(psf, own_voxel_size, voxel_size) for psf in psfs]
    return psfs


def _prepare_psf(name: str, stack: Array) -> NamedPsf:
    check_values(stack, name)
    check_origin(to_float(stack), name)
    psf, bead_count = extract_psf(stack, name)
    suffix = f" (measured from {bead_count} bead{'s' * (bead_count > 1)})" if bead_count else ""
    return NamedPsf(name + suffix, scale_to_unit_sum(psf, name))


def _resample(psf: NamedPsf, old_size: VoxelSize, new_size: VoxelSize) -> NamedPsf:
    scales = np.divide(old_size, new_size)
    if np.abs(scales - 1).max() <= SCALE_TOLERANCE:
        return psf
    old, new = ("×".join(f"{length:.4g}" for length in size) for size in (old_size, new_size))
    values = trim_psf(psf.values)
    is_too_large = (scales * values.shape).max() > MAX_PSF_SIZE
    if scales.min() < MIN_SCALE or scales.max() > MAX_SCALE or is_too_large:
        raise ValueError(
            f"{psf.name} declares voxels of {old} nm, too different from the image's {new} nm; "
            "correct the metadata, or save the PSF as .npy to use it without resampling"
        )
    values = resample_psf(values, scales.tolist())
    return NamedPsf(f"{psf.name} (resampled from {old} to {new} nm)", values / values.sum())
