"""The U-Net's layers. Features are N×C×H×W in channels-last memory format."""

from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unblur.priors.cpu_blocks import apply_cpu_block

EMBEDDING_SIZE = 64

Layer = TypeVar("Layer", bound=nn.Module)


def init_zeros(layer: Layer) -> Layer:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Conv2d(nn.Conv2d):
    """A convolution that computes in the dtype of its input."""

    def forward(self, x: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias.to(x.dtype)
        return F.conv2d(x, self.weight.to(x.dtype), bias, self.stride, self.padding)


class ResidualBlock(nn.Module):
    """``x + project(relu((1 + gain) * expand(x) + shift))``, modulated by an embedding.

    Without autograd it may overwrite ``x``.
    """

    def __init__(self, width: int, expansion: int, projection_size: int) -> None:
        super().__init__()
        hidden_width, padding = expansion * width, projection_size // 2
        self.expand = Conv2d(width, hidden_width, 3, padding=1, bias=False)
        self.project = init_zeros(
            Conv2d(hidden_width, width, projection_size, 1, padding, bias=False)
        )
        self.modulation = init_zeros(nn.Linear(EMBEDDING_SIZE, 2 * hidden_width))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        gain, shift = self.modulation(embedding).chunk(2, dim=1)
        if len(embedding) == 1:  # folding the gain into the weights saves a pass over the features
            weight = self.expand.weight * (1 + gain.view(-1, 1, 1, 1))
            if self.project.kernel_size == (1, 1) and x.is_cpu and not torch.is_grad_enabled():
                return apply_cpu_block(x, weight, shift[0], self.project.weight)
            hidden = F.conv2d(x, weight.to(x.dtype), shift[0].to(x.dtype), padding=1)
        else:
            gain, shift = (part[:, :, None, None].to(x.dtype) for part in (1 + gain, shift))
            hidden = torch.addcmul(shift, self.expand(x), gain)
        update: Tensor = self.project(hidden.relu_())
        return update.add_(x)


class BlockSequence(nn.ModuleList):
    def __init__(self, width: int, depth: int, expansion: int, projection_size: int) -> None:
        super().__init__(ResidualBlock(width, expansion, projection_size) for _ in range(depth))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        for block in self:
            x = block(x, embedding)
        return x


def add_upsampled(skip: Tensor, coarse: Tensor) -> Tensor:
    """``skip`` plus a pixel shuffle of ``coarse``, in one channels-last pass."""
    n, c, h, w = skip.shape
    fine = skip.permute(0, 2, 3, 1).reshape(n, h // 2, 2, w // 2, 2 * c)
    cells = coarse.permute(0, 2, 3, 1).reshape(n, h // 2, w // 2, 2, 2 * c)
    return (fine + cells.transpose(2, 3)).reshape(n, h, w, c).permute(0, 3, 1, 2)
