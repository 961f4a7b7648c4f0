"""A camera's pipeline on a batch of N×3×H×W images: noise, tone curve, sharpening and JPEG."""

import io
import math
from dataclasses import replace
from functools import cache

import numpy as np
import scipy.fft
import torch
import torch.nn.functional as F
from PIL import Image, JpegImagePlugin
from torch import Tensor

from unblur.core.fourier import fft, get_plane_shape, get_radial_frequency, ifft
from unblur.training.randomness import BatchRandom

RGB_TO_YCBCR = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))
MACROBLOCK_SIZE = 16


def apply_gaussian(x: Tensor, sigma: Tensor | float) -> Tensor:
    """A periodic Gaussian blur; ``sigma`` may be N×1×1×1."""
    shape = get_plane_shape(x)
    frequency = get_radial_frequency(shape, x.device)
    return ifft(fft(x) * (-2 * (math.pi * sigma * frequency) ** 2).exp(), shape)


def quantize_to_8_bits(x: Tensor) -> Tensor:
    return (255 * x.clamp(0, 1)).round() / 255


@cache
def _get_jpeg_constants(device: torch.device) -> tuple[Tensor, ...]:
    """The quality-50 quantization tables, the DCT matrix and the RGB-to-YCbCr matrix."""
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "JPEG", quality=50)
    file.seek(0)
    tables = np.reshape(list(JpegImagePlugin.JpegImageFile(file).quantization.values()), (2, 8, 8))
    dct = scipy.fft.dct(np.eye(8), axis=0, norm="ortho")
    return tuple(torch.tensor(m).to(device, torch.float32) for m in (tables, dct, RGB_TO_YCBCR))


def apply_jpeg(x: Tensor, quality: Tensor, is_subsampled: Tensor) -> Tensor:
    """Compress and decode at a ``quality`` of 50 to 100. H and W are multiples of 16."""
    tables, dct, to_ycbcr = _get_jpeg_constants(x.device)

    def quantize_blocks(planes: Tensor, table: Tensor) -> Tensor:
        step = (table * (2 - quality / 50)).round().clamp(min=1)[:, :, None, None] / 255
        blocks = planes.unfold(2, 8, 8).unfold(3, 8, 8)
        blocks = dct.T @ ((dct @ blocks @ dct.T / step).round() * step) @ dct
        return blocks.permute(0, 1, 2, 4, 3, 5).reshape(planes.shape)

    luma, chroma = torch.einsum("ij,njhw->nihw", to_ycbcr, x - 128 / 255).split([1, 2], 1)
    subsampled = quantize_blocks(F.avg_pool2d(chroma, 2), tables[1])
    subsampled = F.interpolate(subsampled, scale_factor=2, mode="bilinear")
    chroma = torch.where(is_subsampled, subsampled, quantize_blocks(chroma, tables[1]))
    planes = torch.cat([quantize_blocks(luma, tables[0]), chroma], 1)
    return quantize_to_8_bits(torch.einsum("ij,njhw->nihw", to_ycbcr.inverse(), planes) + 128 / 255)


def add_sensor_noise(
    linear: Tensor, is_grey: Tensor, is_high_iso: Tensor, random: BatchRandom
) -> Tensor:
    """Shot and read noise, correlated by demosaicing and amplified by the white balance."""
    noise = random.draw_normal(linear.shape[1:])
    correlated = apply_gaussian(noise, random.draw_uniform(0.4, 1.1))
    correlated = correlated.lerp(correlated.mean(1, keepdim=True), random.draw_uniform(0, 0.8))
    correlated = correlated * 0.75 / correlated.std((1, 2, 3), keepdim=True)
    is_correlated = random.draw_flags(0.4 + 0.45 * is_high_iso)
    noise = noise.lerp(correlated, is_correlated * random.draw_uniform(0.6, 1))
    white_balance = noise.new_tensor([1, 0, 1]).view(3, 1, 1) * random.draw_uniform() ** 2
    noise = noise * (1 + white_balance * random.draw_uniform(0.5, 1, (3, 1, 1)))
    noise = torch.where(is_grey, noise[:, :1], noise)
    high_gain, low_gain = random.draw_log_uniform(2e-3, 5e-2), random.draw_log_uniform(1e-5, 2e-3)
    gain = torch.where(is_high_iso, high_gain, low_gain)
    return linear + (gain * (linear + random.draw_log_uniform(0.002, 0.05))).sqrt() * noise


def encode_photo(linear: Tensor, exponent: Tensor, random: BatchRandom) -> Tensor:
    """Clip, apply the tone curve, sharpen or smooth, quantize, and compress most images."""
    encoded = linear.clamp(0, 1) ** (1 / exponent)
    high_pass = encoded - apply_gaussian(encoded, random.draw_uniform(0.6, 1.5))
    encoded = encoded + high_pass * random.draw_flags(0.2) * random.draw_uniform(-0.6, 0.8)
    encoded = quantize_to_8_bits(encoded)
    quality = 99 - 44 * random.draw_uniform() * random.draw_uniform() ** 0.7
    grid_offset = replace(random, count=2).draw_integers(MACROBLOCK_SIZE).tolist()
    compressed = apply_jpeg(encoded.roll(grid_offset, (2, 3)), quality, random.draw_flags(0.75))
    compressed = compressed.roll([-offset for offset in grid_offset], (2, 3))
    return torch.where(random.draw_flags(0.72), compressed, encoded)
