"""Band-limited resampling of images and PSFs, under which a blur remains a blur."""

import math

import numpy as np
import scipy.fft
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from unblur.core.fourier import BAND_CENTRES, Shape
from unblur.core.gamma import to_linear

AVERAGING_EXPONENT = 0.65  # 1 for white noise; the errors of a PSF average out more slowly
# Raises the highest frequencies by up to 40%, which cubic interpolation attenuates.
PREFILTER = np.array([0, 0, 1, 0, 0]) + 0.4 * np.array([1, -4, 6, -4, 1]) / 16


def reduce_image(y: Tensor, shape: Shape, gamma: float) -> Tensor:
    """Encoded N×C×H×W ``y`` on the CPU at ``shape``, by cutting its linear cosine spectrum."""
    values, workers = to_linear(y, gamma).numpy(), torch.get_num_threads()
    for axis, length in enumerate(shape, 2):
        spectrum = scipy.fft.dct(values, axis=axis, norm="forward", workers=workers)
        values = scipy.fft.idct(spectrum, n=length, axis=axis, norm="forward", workers=workers)
    linear = torch.from_numpy(values)
    return linear if gamma == 1 else linear.clamp(min=0) ** (1 / gamma)


def reduce_psf(psf: Tensor, factors: tuple[float, ...]) -> Tensor:
    """The …×h×w PSFs of an image that ``reduce_image`` has made smaller by ``factors``."""
    matrices = []
    for length, factor in zip(psf.shape[-2:], factors, strict=True):
        radius = math.ceil(length // 2 / factor) + 2
        positions = (torch.arange(length) - length // 2) / factor
        matrices.append(torch.sinc(torch.arange(-radius, radius + 1)[:, None] - positions))
    reduced = matrices[0] @ psf @ matrices[1].T
    return reduced / reduced.sum((-2, -1), keepdim=True)


def reduce_mask(mask: Tensor, shape: Shape) -> Tensor:
    """The mean of a boolean or float …×H×W ``mask`` under each pixel of ``shape``."""
    return F.adaptive_avg_pool2d(mask.float(), (shape[0], shape[1]))


def reduce_noise_levels(levels: Tensor, factor: float) -> Tensor:
    """1×5 ``levels`` on the reduced grid, whose bands lie at lower frequencies of the image."""
    centres, log_levels = np.log(BAND_CENTRES), levels[0].log().numpy()
    bands = np.interp(centres - math.log(factor), centres, log_levels[:-1])
    return levels.new_tensor([[*bands, log_levels[-1]]]).exp().mul(factor**-AVERAGING_EXPONENT)


def enlarge_image(x: Tensor, shape: Shape) -> Tensor:
    """By cubic interpolation, which unlike a cosine series does not ring far from edges."""
    values = x.numpy()
    for axis in (2, 3):
        values = ndimage.convolve1d(values, PREFILTER, axis)
    return F.interpolate(torch.from_numpy(values), shape, mode="bicubic")
