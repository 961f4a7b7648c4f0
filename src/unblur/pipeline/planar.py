"""Planning the restoration of 2-D planes: their PSFs, and the parameters of each."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import torch

from unblur.core.arrays import Array
from unblur.core.axes import AxisLayout
from unblur.core.devices import select_device
from unblur.core.options import RestoreOptions
from unblur.core.planes import Plane
from unblur.estimation.parameters import estimate_parameters
from unblur.pipeline.field import FieldRestorer, mask_plane
from unblur.pipeline.inputs import load_planes
from unblur.pipeline.plan import RestorationPlan
from unblur.pipeline.tile import TileRestorer
from unblur.priors.loading import load_prior
from unblur.priors.network import UNet
from unblur.psf.field import PsfField
from unblur.psf.geometry import compute_psf_distance
from unblur.psf.loading import NamedPsf, check_psf_size, load_psfs
from unblur.psf.region import confine_psfs, load_region

MIN_PSF_CORRECTION = 1e-5  # a smaller relative difference is float32 rounding


def plan_planes(
    pixels: Any, options: RestoreOptions, progress: Callable[[float], object]
) -> RestorationPlan:
    """Load or estimate the PSFs, and estimate the parameters of each plane."""
    layout, psfs = _load_layout_and_psfs(pixels.shape, options)
    device = select_device(options.device)
    load_prior(options.prior, options.method, device)  # an invalid prior fails before the work
    planes = load_planes(pixels, layout, options, separate=len(psfs) > 1)
    if not psfs:
        # The search reports 0, so that it can be cancelled while the fractions stay monotonic.
        psfs = [_estimate_blind_psf(planes, options, lambda _: progress(0.0))]
    elif options.region is not None:
        psfs = [_confine_psf(psf, load_region(options.region, planes[0].shape)) for psf in psfs]
    fields = [psfs[plane.channel % len(psfs)].field for plane in planes]
    network = cast(UNet, load_prior(None, "auto", device))  # which the estimators are tuned to
    parameters = estimate_parameters(
        [_select_principal_pixels(*pair) for pair in zip(planes, fields, strict=True)],
        [psf.values for psf in psfs],
        options,
        network,
        device,
        has_roll=any(field is not None and not field.is_sharp.any() for field in fields),
    )
    mask = options.mask is not None or None
    options = replace(options, psf=None, region=None, variance=None, mask=mask)
    restorers = (
        TileRestorer(p, options) if field is None else FieldRestorer(p, options, field)
        for p, field in zip(parameters, fields, strict=True)
    )
    used = [_describe_correction(psf, p.psf) for psf, p in zip(psfs, parameters, strict=False)]
    return RestorationPlan(layout, list(zip(planes, restorers, strict=True)), psfs, used)


def estimate_planar_psf(
    pixels: Any, options: RestoreOptions, progress: Callable[[float], object]
) -> NamedPsf:
    """One blind estimate for all the planes of ``pixels``."""
    layout = AxisLayout.from_shape(pixels.shape, options.channel_axis, options.colour)
    return _estimate_blind_psf(load_planes(pixels, layout, options, False), options, progress)


def _estimate_blind_psf(
    planes: list[Plane], options: RestoreOptions, progress: Callable[[float], object]
) -> NamedPsf:
    from unblur.estimation.blind.search import estimate_blind_psf

    device = select_device(options.device)
    region = None if options.region is None else load_region(options.region, planes[0].shape)
    denoiser = load_prior(None, "auto", device)
    return estimate_blind_psf(
        planes, denoiser, device, progress, options.blur, region, options.gamma
    )


def _confine_psf(psf: NamedPsf, region: Array) -> NamedPsf:
    if psf.field is not None:
        raise ValueError(f"{psf.name} is a field of PSFs, which has its own regions; omit region")
    return replace(psf, field=confine_psfs([psf.values], region))


def _select_principal_pixels(plane: Plane, field: PsfField | None) -> Plane:
    """The part of ``plane`` that has the field's principal PSF, from which noise is estimated."""
    if field is None:
        return plane
    field.check_shape(plane.shape)
    is_other = field.interpolate_nodes(field.principal_nodes, plane.shape) < 0.5
    return plane if is_other.all() else mask_plane(plane, is_other)


def _load_layout_and_psfs(
    shape: tuple[int, ...], options: RestoreOptions
) -> tuple[AxisLayout, list[NamedPsf]]:
    """The layout decides whether a cube of PSFs is split, and the PSF count refines the layout."""
    list_length = len(options.psf) if isinstance(options.psf, list | tuple) else 1
    layout = AxisLayout.from_shape(shape, options.channel_axis, options.colour, list_length)
    if options.psf is None:
        return layout, []
    psfs = load_psfs(options.psf, 1 if layout.colour else layout.channel_count, options.pixel_size)
    layout = AxisLayout.from_shape(shape, options.channel_axis, options.colour, len(psfs))
    if len(psfs) not in (1, layout.channel_count):
        raise ValueError(f"{len(psfs)} PSFs were given for {layout.channel_count} channel(s)")
    for psf in psfs:
        check_psf_size(psf.name, psf.values, layout.shape[-2:])
    return layout, psfs


def _describe_correction(initial: NamedPsf, used: torch.Tensor) -> NamedPsf:
    values = used.double().numpy()
    correction = compute_psf_distance(initial.values, values)
    if correction < MIN_PSF_CORRECTION or initial.field is not None:
        return initial
    return NamedPsf(f"{initial.name}, corrected by {correction:.1%}", values / values.sum())
