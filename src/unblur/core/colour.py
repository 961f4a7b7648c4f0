"""Colour transforms on N×C×H×W tensors."""

import torch
from torch import Tensor


def to_opponent(x: Tensor) -> Tensor:
    """RGB as luminance and two colour differences. Orthonormal, so white noise keeps its level."""
    if x.shape[1] == 1:
        return x
    red, green, blue = x.unbind(1)
    luminance = (red + green + blue) / 3**0.5
    return torch.stack([luminance, (red - blue) / 2**0.5, (red + blue - 2 * green) / 6**0.5], 1)


def is_grey_rgb(x: Tensor) -> bool:
    """Whether ``x`` has three channels that are equal wherever they are not NaN."""
    return x.shape[1] == 3 and not any((x[:, n] - x[:, n + 1]).nan_to_num_(0).any() for n in (0, 1))
