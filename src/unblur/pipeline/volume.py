"""Deciding that an input holds volumes, and planning their restoration."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from unblur.core.axes import AxisLayout
from unblur.core.devices import select_device
from unblur.core.options import RestoreOptions
from unblur.estimation.volume_noise import estimate_noise_model
from unblur.pipeline.inputs import load_planes
from unblur.pipeline.plan import RestorationPlan
from unblur.pipeline.volume_blocks import sample_blocks
from unblur.pipeline.volume_psf import centre_psf
from unblur.pipeline.volume_tile import VolumeParameters, VolumeRestorer
from unblur.psf.volume import find_missing_optics, is_volume_psf, load_volume_psfs

VOLUME_METHODS = ("auto", "poisson")


def find_volume_layout(shape: tuple[int, ...], options: RestoreOptions) -> AxisLayout | None:
    """The layout of an input that is deconvolved in 3-D; None if its planes are independent."""
    if options.psf is None:
        if options.depth_axis is None or _list_unsupported_options(options):
            return None
    elif len(shape) < 3 or not is_volume_psf(options.psf):
        return None
    psf_count = len(options.psf) if isinstance(options.psf, list | tuple) else 1
    layout = AxisLayout.from_volume_shape(
        shape, options.channel_axis, options.colour, options.depth_axis, psf_count
    )
    if layout.depth_axis is None or _is_channel_cube(options.psf, layout.channel_count):
        return None
    if options.psf is None and (
        layout.spatial_shape[0] == 1
        or find_missing_optics(options.optics, options.voxel_size, layout.channel_count)
    ):
        return None
    return layout


def plan_volumes(pixels: Any, layout: AxisLayout, options: RestoreOptions) -> RestorationPlan:
    """Load the PSFs, and estimate the noise of each channel of each time point."""
    if unsupported := _list_unsupported_options(options):
        raise ValueError(
            f"3-D deconvolution does not support {', '.join(unsupported)}; "
            "give a 2-D PSF to restore each plane separately"
        )
    select_device(options.device)  # an invalid device fails before the work
    psfs = load_volume_psfs(
        options.psf, layout.channel_count, layout.spatial_shape, options.voxel_size, options.optics
    )
    if len(psfs) not in (1, layout.channel_count):
        raise ValueError(f"{len(psfs)} PSFs were given for {layout.channel_count} channel(s)")
    centred = [centre_psf(psf) for psf in psfs]
    tensors = [torch.tensor(psf.values, dtype=torch.float32) for psf in centred]
    tile_options, tasks = replace(options, psf=None, variance=None, mask=None), []
    for volume in load_planes(pixels, layout, options, separate=True):
        noise_model = estimate_noise_model(*sample_blocks(volume), options)
        parameters = VolumeParameters(tensors[volume.channel % len(psfs)], noise_model)
        tasks.append((volume, VolumeRestorer(parameters, tile_options)))
    return RestorationPlan(layout, tasks, psfs, centred)


def _list_unsupported_options(options: RestoreOptions) -> list[str]:
    is_set = {
        f"method={options.method}": options.method not in VOLUME_METHODS,
        "uncertainty": options.uncertainty,
        "prior": options.prior is not None,
        "detail": options.detail,
        "average": options.average,
        "region": options.region is not None,
        "blur": options.blur is not None,
        f"gamma={options.gamma}": options.gamma not in (None, 1),
    }
    return [name for name, value in is_set.items() if value]


def _is_channel_cube(psf: Any, channel_count: int) -> bool:
    """Whether ``psf`` is an array or a file with one 2-D PSF for each of several channels."""
    if channel_count == 1:
        return False
    if isinstance(psf, list | tuple) and len(psf) == 1:
        (psf,) = psf
    if isinstance(psf, str | os.PathLike):
        from unblur.io.registry import read_plane

        if not Path(psf).exists():
            return False
        psf = read_plane(Path(psf))
    shape: tuple[int, ...] = getattr(psf, "shape", ())
    return len(shape) == 3 and shape[0] == channel_count
