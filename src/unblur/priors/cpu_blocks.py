"""Fast CPU inference for the residual block ``x + project(relu(expand(x) + bias))``.

``expand`` is a 3×3 convolution and ``project`` a 1×1 one. The hidden features are the largest
tensors of a restoration, and page faults on them can cost as much as the arithmetic, so both
implementations process a strip of rows at a time.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

MAX_STRIP_BYTES = 4e6  # of hidden features
MIN_QUANTIZED_POSITIONS = 24**2  # below this, quantizing the weights costs more than it saves
MAX_QUANTIZED_WEIGHT = 63  # AVX2 adds pairs of products in 16 bits, which 127 would saturate
GEOMETRY = ([1, 1], [0, 0], [1, 1], 1)  # stride, padding, dilation and groups


def apply_cpu_block(x: Tensor, expand: Tensor, bias: Tensor, project: Tensor) -> Tensor:
    """Run the faster implementation, which may overwrite ``x``. The 8-bit one needs x86."""
    is_quantized = (
        x.dtype == torch.float32
        and x[0, 0].numel() >= MIN_QUANTIZED_POSITIONS
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    )
    apply_block = apply_quantized_block if is_quantized else apply_direct_block
    x = x.contiguous(memory_format=torch.channels_last)
    for image in x.split(1):
        apply_block(image, expand, bias, project)
    return x


def apply_direct_block(x: Tensor, expand: Tensor, bias: Tensor, project: Tensor) -> Tensor:
    """By direct convolution, in place."""
    expand, bias, project = (weight.to(x.dtype) for weight in (expand, bias, project))
    height, row_count = x.shape[2], _get_strip_height(x, len(expand))

    def copy_padded_strip(top: int) -> Tensor:
        padding = (0, 0, int(top == 0), int(top + row_count >= height))
        return F.pad(x[:, :, max(top - 1, 0) : top + row_count + 1], padding)

    strip = copy_padded_strip(0)
    for top in range(0, height, row_count):
        update = F.conv2d(F.conv2d(strip, expand, bias, padding=(0, 1)).relu_(), project)
        if top + row_count < height:  # before the update overwrites the next strip's first row
            strip = copy_padded_strip(top + row_count)
        x[:, :, top : top + row_count].add_(update)
    return x


def apply_quantized_block(x: Tensor, expand: Tensor, bias: Tensor, project: Tensor) -> Tensor:
    """With ``expand`` in 8-bit integers, in place on one channels-last image.

    Each channel is scaled to its own range, so a prior needs no calibration. The hidden features
    stay floats: quantizing them too costs up to 0.2 dB near lamps.
    """
    pixels, row_count = x[0].permute(1, 2, 0), _get_strip_height(x, len(expand))
    # One axis at a time is six times faster.
    low, high = pixels.amin(0).amin(0).clamp(max=0), pixels.amax(0).amax(0).clamp(min=0)
    step = (high - low) / 254 + 1e-12
    zero = (-low / step).ceil()
    padded = zero.byte().repeat(x.shape[2] + 2, x.shape[3] + 2, 1)
    interior = padded[1:-1, 1:-1]
    for source, target in zip(pixels.split(row_count), interior.split(row_count), strict=True):
        target.copy_(torch.addcmul(zero + 0.5, source, 1 / step).int())  # twice as fast by int32

    weight = expand * step.view(-1, 1, 1)
    scale = weight.abs().amax((1, 2, 3)) / MAX_QUANTIZED_WEIGHT + 1e-30
    weight = weight.div_(scale.view(-1, 1, 1, 1)).round_()
    bias = bias - scale * (weight.sum((2, 3)) @ zero)
    packed = torch.ops.onednn.qconv_prepack(weight.char(), scale, 1.0, 0, *GEOMETRY)
    arguments = (1.0, 0, packed, scale, torch.zeros_like(scale).long(), bias, *GEOMETRY, 1.0, 0)
    for top in range(0, len(pixels), row_count):
        strip = padded[None, top : top + row_count + 2].permute(0, 3, 1, 2)
        hidden = torch.ops.onednn.qconv_pointwise(strip, *arguments, x.dtype, "relu", [], "")
        target = pixels[top : top + row_count].view(-1, len(step))
        target.addmm_(hidden[0].flatten(1).T, project.flatten(1).T)
    return x


def _get_strip_height(x: Tensor, hidden_width: int) -> int:
    strip_count = math.ceil(x[:, 0].numel() * hidden_width * x.itemsize / MAX_STRIP_BYTES)
    return math.ceil(x.shape[2] / strip_count)
