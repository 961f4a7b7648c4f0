"""Synthetic blur and noise."""

import numpy as np
from scipy import signal

from unblur.core.arrays import Array, cast_values
from unblur.core.axes import AxisLayout
from unblur.core.options import Boundary, ChannelAxis
from unblur.psf.geometry import trim_psf


def simulate_measurement(
    image: Array,
    psf: Array,
    noise: float,
    gamma: float = 1.0,
    boundary: Boundary = "open",
    seed: int = 0,
    channel_axis: ChannelAxis = "auto",
    colour: bool | None = None,
) -> Array:
    """Compute ``(psf * image ** gamma) ** (1 / gamma) + n``, where ``n`` is white Gaussian noise.

    Parameters
    ----------
    image : array
        The sharp image. Alpha, NaN and infinite values are returned unchanged.
    psf : array
        A 2-D PSF with unit sum, centred at ``n // 2``.
    noise : float
        The standard deviation of ``n``, in the image's units.
    gamma : float
        The exponent from encoded values to linear light.
    boundary : str
        ``open`` extends the image by reflection, and ``periodic`` by wrapping.
    seed : int
        The seed of ``n``.
    channel_axis, colour
        As in ``unblur.restore``.

    Returns
    -------
    array
        The measurement, with the shape and dtype of ``image``.
    """
    layout, psf = AxisLayout.from_shape(image.shape, channel_axis, colour), trim_psf(psf)
    output, rng = image.copy(), np.random.default_rng(seed)
    for _, index in layout.iterate_groups():
        sharp = layout.to_canonical(image)[index].astype(np.float64)
        valid_mask = np.isfinite(sharp)
        linear = _convolve(_raise_magnitude(np.where(valid_mask, sharp, 0), gamma), psf, boundary)
        if not valid_mask.all():  # normalized convolution: average the valid pixels only
            linear /= _convolve(valid_mask.astype(np.float64), psf, boundary).clip(min=1e-9)
        noisy = rng.normal(_raise_magnitude(linear, 1 / gamma), noise)
        measurement = np.where(valid_mask, noisy, sharp)
        layout.to_canonical(output)[index] = cast_values(measurement, image.dtype)
    return output


def _raise_magnitude(values: Array, exponent: float) -> Array:
    return np.asarray(np.sign(values) * np.abs(values) ** exponent)


def _convolve(channels: Array, psf: Array, boundary: Boundary) -> Array:
    """Convolve C×H×W ``channels`` with an odd-sized ``psf``, keeping their shape."""
    margins = [(0, 0), *((size // 2, size // 2) for size in psf.shape)]
    padded = np.pad(channels, margins, "wrap" if boundary == "periodic" else "symmetric")
    return signal.fftconvolve(padded, psf[None], "valid")
