"""The PSF for a layer, from another layer or from optics."""

from dataclasses import dataclass

import numpy as np

from unblur.core.optics import VoxelSize
from unblur.napari_plugin.layers import LayerSnapshot
from unblur.psf.loading import NamedPsf, load_psfs
from unblur.psf.resampling import MAX_SCALE, MIN_SCALE, SCALE_TOLERANCE, resample_psf
from unblur.psf.volume import load_volume_psfs

FOCAL_PLANE_THICKNESS = 3  # in pixel widths; below the axial resolution at Nyquist sampling


@dataclass(frozen=True)
class OpticalSource:
    spec: str  # as in widefield:na=1.4,wavelength=520,index=1.515
    voxel_size: VoxelSize  # 0 where unknown


def compute_optical_psf(source: OpticalSource, image: LayerSnapshot) -> NamedPsf:
    """A 3-D PSF for a z-stack, or its focal plane for a plane or a time series."""
    (z, y, x), shape = source.voxel_size, image.data.shape
    lengths = [n for n, axis in zip(shape, image.axes, strict=True) if axis in "QZ"]
    is_volume = max(lengths, default=1) > 1
    if not (y and x and (z or not is_volume)):
        raise ValueError(
            f"the voxel size of {image.name!r} is unknown; enter it in nanometres, or give the "
            "layer a scale and units"
        )
    depth = shape[require_depth_axis(image)] if is_volume else 1
    voxel_size = z if is_volume else FOCAL_PLANE_THICKNESS * x, y, x
    (psf,) = load_volume_psfs(source.spec, 1, (depth, *image.size), voxel_size, ())
    if is_volume:
        return psf
    focal_plane = psf.values[len(psf.values) // 2]
    return NamedPsf(f"the focal plane of {psf.name}", focal_plane / focal_plane.sum())


def load_layer_psf(source: LayerSnapshot, image: LayerSnapshot) -> NamedPsf:
    """A 2-D or 3-D PSF, or a stack of beads, resampled to the spacings of ``image``."""
    values = np.asarray(source.data)
    values = np.squeeze(values[..., :3].mean(-1) if source.axes.endswith("S") else values)
    if values.ndim > 3:
        raise ValueError(f"the PSF {source.name!r} must be 2-D or 3-D, not of shape {values.shape}")
    if values.ndim == 3:
        shape = image.data.shape[require_depth_axis(image)], *image.size
        (psf,) = load_volume_psfs(values, 1, shape, None, ())
    else:
        (psf,) = load_psfs(values, 1)
    is_calibrated = all(
        item.has_length_units or any(item.spacings != 1) for item in (source, image)
    )
    if is_calibrated and source.has_length_units == image.has_length_units:
        old, new = (item.get_voxel_spacings()[-psf.values.ndim :] for item in (source, image))
        scales = old / new
        if scales.min() < MIN_SCALE or scales.max() > MAX_SCALE:
            raise ValueError(
                f"the PSF {source.name!r} has spacings of {old.tolist()}, too different from the "
                f"image's {new.tolist()}; correct the scale or the units of either layer"
            )
        if np.abs(scales - 1).max() > SCALE_TOLERANCE and psf.field is None:
            values = resample_psf(psf.values, scales.tolist())
            return NamedPsf(
                f"{source.name} (resampled to the image's scale)", values / values.sum()
            )
    return NamedPsf(source.name, psf.values, psf.field)


def require_depth_axis(image: LayerSnapshot) -> int:
    if (depth_axis := image.find_depth_axis()) is None:
        raise ValueError(
            f"a 3-D PSF needs a Z axis, but {image.name!r} has shape {image.data.shape} and no "
            "axis labelled z; set its axis_labels, or give a 2-D PSF"
        )
    return depth_axis
