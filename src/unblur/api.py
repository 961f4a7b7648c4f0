"""The public functions, through which every front end restores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from unblur.core.arrays import Array, is_lazy, split_masked_array, to_numpy
from unblur.core.devices import isolate_torch_state
from unblur.core.optics import VoxelSize
from unblur.core.options import BlurFamily, Boundary, ChannelAxis, Method, RestoreOptions
from unblur.pipeline.eager import restore_eagerly
from unblur.pipeline.planar import estimate_planar_psf, plan_planes
from unblur.pipeline.volume import find_volume_layout, plan_volumes
from unblur.psf.field import PsfField
from unblur.psf.loading import NamedPsf


@dataclass(frozen=True)
class Result:
    """What ``restore`` returns. A PSF is a list if each channel has its own PSF."""

    image: Any  #: with the input's type, shape, units and, by default, dtype
    psf: Any  #: the PSF that was used, after any correction, summing to 1
    noise: Any  #: the white noise's deviation in the image's units; an array for several planes
    uncertainty: Any  #: the error's standard deviation in the image's shape and units, if requested
    blur: str  #: a description of the PSF that was used
    gamma: float  #: the exponent from encoded values to the light that was blurred
    initial_psf: Any = None  #: the PSF or field as it was given or estimated, before any correction
    clipped_flux: float | None = 0.0  #: the fraction that the dtype cannot hold; None for Dask
    method: str = "auto"  #: the solver that ran; ``poisson-3d`` for a volume
    psf_field: PsfField | None = None  #: the PSFs on their grid, unless the blur is uniform
    confidence: float | None = None  #: from 0 to 1, if the blur was estimated


def restore(
    image: Any,
    psf: Any = None,
    *,
    region: Any = None,
    blur: BlurFamily | None = None,
    noise: float | None = None,
    variance: Any = None,
    gain: float | None = None,
    offset: float | None = None,
    mask: Any = None,
    nodata: float | None = None,
    method: Method = "auto",
    prior: Any = None,
    detail: float = 0.0,
    smooth: float = 1.0,
    gamma: float | None = None,
    average: int | None = None,
    levels: Sequence[float] | None = None,
    boundary: Boundary = "open",
    seed: int = 0,
    steps: int | None = None,
    ancestral: bool = False,
    uncertainty: bool = False,
    full_resolution: bool = False,
    channel_axis: ChannelAxis = "auto",
    colour: bool | None = None,
    dtype: Any = None,
    voxel_size: VoxelSize | None = None,
    device: str | None = None,
    progress: Callable[[float], object] | None = None,
) -> Result:
    """Remove blur and noise from an image.

    Parameters
    ----------
    image : NumPy array, tensor or Dask array
        H×W, H×W×C, or a stack of planes or volumes, in any real dtype and units. NaN is missing.
    psf : array, path, spec, or a list with one for each channel
        The point spread function, centred at ``n // 2``. Specs are ``motion:length,degrees``,
        ``gaussian:sigma``, ``disk:radius``, ``airy:radius`` and ``none``. None estimates it.
        A 3-D PSF, ``widefield:…`` or ``confocal:…`` deconvolves a Z×Y×X stack as a volume; but
        with C channels, a C×h×w array is one 2-D PSF for each.
    region : array, path or (left, top, width, height)
        The subject, as an H×W mask or a box. The blur is estimated and removed only there.
    blur : str
        The family to estimate: ``motion``, ``shake``, ``defocus`` or ``soft``.
    noise : float
        The white noise's standard deviation in the image's units. None estimates it.
    variance : array
        Each pixel's noise variance in the image's units squared, for the Poisson solver.
    gain, offset : float
        The detector's photons per unit, and its value without light. None estimates them.
    mask : array or path
        True where pixels are missing and are to be inpainted; H×W, or the image's shape.
    nodata : float
        Pixels with this value, which may be NaN, are not data and are returned unchanged.
    method : str
        ``auto``; ``poisson``, which conserves flux; or a baseline: ``wiener``, ``tv``,
        ``richardson-lucy``, ``dncnn``, ``diffusion``, ``inject``.
    prior : str, path or callable
        ``bundled``, ``dncnn``, a file of weights, a diffusers directory or Hub id, or any
        ``(x, sigma) -> x`` on N×C×H×W tensors in 0 to 1.
    detail : float
        From 0 to 1, how much fine texture the prior may invent.
    smooth : float
        Above 1 is softer, below 1 crisper.
    gamma : float
        The exponent from stored values to the light that was blurred. None estimates it.
    average : int
        Masked pixels hold the mean of their block of this size, instead of nothing.
    levels, steps, ancestral
        For ``diffusion`` and ``inject``: noise levels on a scale of 0 to 1, steps of each reverse
        diffusion, and whether those draw fresh noise.
    boundary : str
        ``open`` as in any camera, or ``periodic`` for blur that wrapped around.
    seed : int
        The seed of all random sampling.
    uncertainty : bool
        Whether to estimate the standard deviation of the result's error. Not for volumes.
    full_resolution : bool
        Whether to restore a large photograph at every pixel, even if its blur left little detail.
    channel_axis : int or None
        By default a last axis of up to 4. Axes besides rows, columns and channels are planes.
    colour : bool
        Whether the channels are grey or RGB, with optional alpha, rather than unrelated. By default
        three channels are, and so are up to four on the last axis.
    dtype : NumPy dtype
        The result's type; by default the image's. Values keep their units.
    voxel_size : (Z, Y, X)
        In nanometres, for a PSF that is computed from optics or has another sampling.
    device : str
        A PyTorch device. By default CUDA or MPS if present, or else the CPU.
    progress : callable
        Called with the fraction complete. Raise from it to cancel.

    Examples
    --------
    >>> import numpy as np, unblur
    >>> blurry = np.random.default_rng(0).integers(90, 110, (48, 64, 3), dtype=np.uint8)
    >>> unblur.restore(blurry, "gaussian:1.5").image.shape
    (48, 64, 3)
    """
    keywords = dict(locals())
    del keywords["image"], keywords["progress"]
    return restore_with_options(image, RestoreOptions(**keywords), progress)


@isolate_torch_state()
def restore_with_options(
    image: Any, options: RestoreOptions, progress: Callable[[float], object] | None = None
) -> Result:
    """``restore``, with its keywords as one object."""
    pixels = _to_real_array(image)
    dtype = pixels.dtype if options.dtype is None else np.dtype(options.dtype)
    if dtype.kind not in "biuf":
        raise TypeError(f"dtype must be a real type, not {dtype}")
    report_progress = progress or (lambda _: None)
    if volume_layout := find_volume_layout(pixels.shape, options):
        plan = plan_volumes(pixels, volume_layout, options)
    else:
        plan = plan_planes(pixels, options, report_progress)

    restore_planes: Callable[..., tuple[Any, Any, float | None]] = restore_eagerly
    if is_lazy(pixels):
        from unblur.pipeline.lazy import restore_lazily

        restore_planes = restore_lazily
    output, uncertainty, clipped_flux = restore_planes(
        split_masked_array(pixels)[0], plan, dtype, report_progress
    )
    if isinstance(image, torch.Tensor):
        output = torch.from_numpy(output).to(image if options.dtype is None else image.device)
        if uncertainty is not None:
            uncertainty = torch.from_numpy(uncertainty).to(image.device)

    parameters = [restorer.parameters for _, restorer in plan.tasks]
    noise = np.reshape([p.noise for p in parameters], (*plan.layout.stack_shape, -1)).squeeze()
    field = plan.psfs[0].field if len(plan.psfs) == 1 else None
    return Result(
        image=output,
        psf=_unpack_psfs(plan.psfs),
        noise=noise if noise.ndim else float(noise),
        uncertainty=uncertainty,
        blur=", ".join(dict.fromkeys(psf.name for psf in plan.psfs)),
        gamma=parameters[0].gamma,
        initial_psf=field or _unpack_psfs(plan.initial_psfs),
        clipped_flux=clipped_flux,
        method=", ".join(dict.fromkeys(p.method for p in parameters)),
        psf_field=field,
        confidence=plan.initial_psfs[0].confidence,
    )


def estimate_psf(
    image: Any,
    *,
    region: Any = None,
    blur: BlurFamily | None = None,
    mask: Any = None,
    nodata: float | None = None,
    channel_axis: ChannelAxis = "auto",
    colour: bool | None = None,
    device: str | None = None,
) -> Array:
    """The PSF that blurred an image, as ``restore`` takes it; 1×1 if no blur is found.

    The parameters are those of ``restore``. A stack gets one PSF for all its planes. With roll it
    is the centre's PSF. A subject's PSF would ruin the sharp background, so it needs ``region``.
    """
    keywords = dict(locals())
    psf = estimate_named_psf(keywords.pop("image"), RestoreOptions(**keywords))
    is_partial = psf.field is not None and psf.field.is_sharp.any()
    return np.ones((1, 1)) if is_partial and region is None else psf.values


@isolate_torch_state()
def estimate_named_psf(
    image: Any, options: RestoreOptions, progress: Callable[[float], object] | None = None
) -> NamedPsf:
    """``estimate_psf``, with the description that ``Result.blur`` gives."""
    return estimate_planar_psf(_to_real_array(image), options, progress or (lambda _: None))


def _to_real_array(image: Any) -> Any:
    pixels = to_numpy(image)
    if pixels.dtype.kind not in "biuf":
        raise TypeError(f"image must hold real numbers, not {pixels.dtype}")
    return pixels


def _unpack_psfs(psfs: list[NamedPsf]) -> Any:
    return [psf.values for psf in psfs] if len(psfs) > 1 else psfs[0].values
