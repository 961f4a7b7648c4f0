"""Restoring one ``ImageData``, or a crop of it, with the options that its file implies."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from unblur.batch.options import Crop, JobOptions
from unblur.core.axes import AxisLayout
from unblur.core.options import PixelSize, RestoreOptions
from unblur.io.derived import crop_image
from unblur.io.image_data import ImageData
from unblur.io.masks import load_mask

if TYPE_CHECKING:
    from unblur.api import Result
    from unblur.psf.loading import NamedPsf


def apply_options(image: ImageData, options: RestoreOptions) -> ImageData:
    """``image`` with what the user's ``options`` say about it, so that its outputs say so too."""
    image = image.assign_channel_axis(options.channel_axis)
    if options.voxel_size is not None:
        z, y, x = options.voxel_size
        acquisition = replace(image.acquisition, plane_spacing=z)
        image = replace(image, pixel_size=PixelSize(y / 1e9, x / 1e9, "m"), acquisition=acquisition)
    return replace(image, is_dtype_requested=options.dtype is not None)


def find_volume_layout(image: ImageData, options: RestoreOptions) -> AxisLayout | None:
    """The layout in which ``image`` is deconvolved in 3-D; None if it is restored by planes."""
    from unblur.pipeline import volume

    return volume.find_volume_layout(image.pixels.shape, image.apply_to_options(options))


def explain_planar_restoration(image: ImageData, options: RestoreOptions) -> str | None:
    """The notice for a z-stack that is restored by planes although no PSF was given."""
    from unblur.psf.volume import find_missing_optics

    completed = image.apply_to_options(options)
    is_z_stack = completed.depth_axis is not None or completed.voxel_size is not None
    if options.psf is not None or not is_z_stack or image.axes.startswith(("Y", "CY")):
        return None
    if find_volume_layout(image, options):
        return None
    channel_count = image.pixels.shape[image.axes.index("C")] if "C" in image.axes else 1
    reason = find_missing_optics(completed.optics, completed.voxel_size, channel_count)
    return f"restored plane by plane, not in 3-D, as {reason or 'an option given is for 2-D only'}"


def restore_image_data(
    image: ImageData, options: JobOptions, progress: Callable[[float], object] | None = None
) -> "Result":
    """Restore ``image``, or its ``options.crop``, with the layout that its file declares."""
    from unblur import api

    image = image.assign_channel_axis(options.restore.channel_axis)
    user_options = options.restore
    if options.uncertainty:
        user_options = replace(user_options, uncertainty=True)
    restore = image.apply_to_options(user_options)
    if restore.psf is None and options.estimated_psf:
        restore = _use_psfs(restore, options.estimated_psf)
    if options.crop is None:
        return api.restore_with_options(image.pixels, restore, progress)
    cropped = crop_image(image, options.crop)
    volume_layout = find_volume_layout(image, user_options)
    layout = volume_layout or AxisLayout.from_shape(
        image.pixels.shape, restore.channel_axis, restore.colour, len(options.psf_sources)
    )
    _check_crop_axes(image, layout.channel_axis)
    # The layout and the PSF come from the whole image, so that the crop predicts the full result.
    restore = replace(restore, channel_axis=layout.channel_axis)
    mask = None if restore.mask is None else load_mask(restore.mask)
    if mask is not None and mask.shape != image.size:
        raise ValueError(f"the mask's shape {mask.shape} does not fit the image's, {image.size}")
    if restore.psf is None and not volume_layout:
        restore = _use_psfs(restore, api.estimate_named_psf(image.pixels, restore))
    if not volume_layout:
        restore = _crop_fields(restore, layout, options.crop)
    slices = get_crop_slices(options.crop)
    if restore.variance is not None:
        stack_slices = (slice(None),) * image.axes.index("Y")
        restore = replace(restore, variance=restore.variance[(*stack_slices, *slices)])
    restore = replace(restore, mask=None if mask is None else mask[slices])
    return api.restore_with_options(cropped.pixels, restore, progress)


def _use_psfs(options: RestoreOptions, psf: "NamedPsf | list[NamedPsf]") -> RestoreOptions:
    """``options`` for loaded or estimated PSFs, whose fields already hold the region."""
    return replace(options, psf=psf, blur=None, region=None)


def _crop_fields(options: RestoreOptions, layout: AxisLayout, crop: Crop) -> RestoreOptions:
    """Move a varying blur, or a PSF that is confined to a region, to the origin of ``crop``."""
    from unblur.psf.loading import load_psfs
    from unblur.psf.region import confine_psfs, load_region

    shape = layout.shape[-2:]
    psfs = load_psfs(options.psf, 1 if layout.colour else layout.channel_count, options.pixel_size)
    for index, psf in enumerate(psfs):
        field = psf.field
        if field is None and options.region is not None:
            field = confine_psfs([psf.values], load_region(options.region, shape))
        if field is not None:
            field.check_shape(shape)
            psfs[index] = replace(psf, field=field.move_origin(crop[1], crop[0]))
    return _use_psfs(options, psfs)


def _check_crop_axes(image: ImageData, channel_axis: int | None) -> None:
    other_axes = [name for index, name in enumerate(image.axes) if index != channel_axis]
    if other_axes[-2:] != ["Y", "X"]:
        raise ValueError(
            f"--crop cannot be combined with channel axis {channel_axis}, since the file's axes "
            f"are {image.axes}; crop the file first"
        )


def get_crop_slices(crop: Crop) -> tuple[slice, slice]:
    """The rows and the columns of ``crop``."""
    left, top, width, height = crop
    return slice(top, top + height), slice(left, left + width)
