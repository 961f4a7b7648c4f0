"""A small 3-D network that corrects the iterates of the volume solver."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import cast

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from unblur.core.fourier import Shape

VOLUME_PRIOR_PATH = Path(__file__).with_name("volume.safetensors")
WIDTH = 32
STRIDE = 4  # the network's inputs have lengths that are multiples of this
FEATURE_COUNT, CONDITION_COUNT = 3, 8
MIN_RELATIVE_NOISE = 2e-3  # the least that occurs in training
SCALE_KERNEL = (1, 2, 3, 4, 3, 2, 1)  # over blocks of STRIDE³ voxels


@dataclass(frozen=True)
class NetworkInput:
    """N×C×Z×Y×X tensors at half resolution, where 8 channels hold a 2×2×2 block of one volume.

    An object ``x`` is encoded as ``sqrt(x / scale)``, so the network is independent of the units
    and of the local brightness.
    """

    features: Tensor  # the estimate, its change under the data step, and the Wiener residual
    conditions: Tensor  # the relative noise, the sensitivity, and six constants
    scale: Tensor  # one channel

    @classmethod
    def encode(
        cls,
        volumes: list[Tensor],
        noise: tuple[float, float],
        constants: list[float],
    ) -> "NetworkInput":
        """``noise`` is the variance's slope and intercept.

        The Z×Y×X ``volumes`` are the estimate before and after the data steps, the Wiener filtered
        residual, and the sensitivity.
        """
        *volumes, sensitivity = volumes
        features = torch.cat([split_blocks(volume) for volume in volumes], 1)
        before, after, residual = features.split(8, 1)
        mean = (before + after).div_(2)
        variance = _smooth_widely(mean) * noise[0] + noise[1]
        scale = (_smooth_widely(mean.square_()) + variance).sqrt()
        relative_noise = (variance.sqrt() / scale).clamp(min=MIN_RELATIVE_NOISE).log() / 2 + 1
        scale, relative_noise = (
            F.interpolate(coarse, scale_factor=2, mode="trilinear")
            for coarse in (scale, relative_noise)
        )
        features /= scale
        before.sqrt_()
        after.sqrt_().sub_(before).mul_(3)
        before.sub_(0.7)
        residual.mul_(3).div_(residual.abs().add_(1).sqrt_())
        maps = [relative_noise, split_blocks(sensitivity).mean(1, keepdim=True) - 1]
        maps += [torch.full_like(scale, constant) for constant in constants]
        return cls(features, _to_channels_last(torch.cat(maps, 1)), scale)


def split_blocks(volume: Tensor) -> Tensor:
    """Z×Y×X, padded to multiples of ``STRIDE``, to 1×8×Z/2×Y/2×X/2 in channels-last order."""
    padding = [amount for n in volume.shape[::-1] for amount in (0, -n % STRIDE)]
    if any(padding):
        volume = F.pad(volume[None], padding, "replicate")[0]
    depth, height, width = (n // 2 for n in volume.shape)
    blocks = volume.reshape(depth, 2, height, 2, width, 2).permute(0, 2, 4, 1, 3, 5)
    return blocks.reshape(1, depth, height, width, 8).movedim(4, 1)


def merge_blocks(blocks: Tensor, shape: Shape) -> Tensor:
    """The inverse of ``split_blocks`` for a volume of ``shape``."""
    depth, height, width = blocks.shape[2:]
    volume = blocks[0].unflatten(0, (2, 2, 2)).permute(3, 0, 4, 1, 5, 2)
    merged: Tensor = volume.reshape(2 * depth, 2 * height, 2 * width)[tuple(map(slice, shape))]
    return merged


def _to_channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last_3d)


def _smooth_widely(blocks: Tensor) -> Tensor:
    """A local mean over about 16³ voxels, at a quarter of the full resolution."""
    x = F.avg_pool3d(blocks.mean(1, keepdim=True), 2)
    radius = len(SCALE_KERNEL) // 2
    x = F.pad(x, [radius] * 6, "replicate")
    for axis in (2, 3, 4):
        length = x.shape[axis] - 2 * radius
        terms = [x.narrow(axis, n, length) * weight for n, weight in enumerate(SCALE_KERNEL)]
        x = torch.stack(terms).sum(0) / sum(SCALE_KERNEL)
    return x


class _Convolution(nn.Conv3d):
    """For a single small volume PyTorch selects a kernel with a third of oneDNN's speed."""

    def forward(self, input: Tensor) -> Tensor:
        if input.device.type != "cpu" or not torch.backends.mkldnn.is_available():
            return super().forward(input)
        geometry = cast(Shape, self.padding), self.stride, self.dilation, self.groups
        return torch.mkldnn_convolution(input, self.weight, self.bias, *geometry)


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = _Convolution(width, width, 3, padding=1)
        self.second = _Convolution(width, width, 3, padding=1, bias=False)
        self.modulation = nn.Linear(CONDITION_COUNT, width)
        self.second.weight.data *= 0.3
        self.modulation.weight.data *= 0.2
        nn.init.ones_(self.modulation.bias)

    def forward(self, x: Tensor, conditions: Tensor) -> Tensor:
        hidden = F.silu(self.first(x), inplace=True)
        hidden = self.modulation(conditions.movedim(1, 4)).movedim(4, 1).mul_(hidden)
        output: Tensor = self.second(hidden).add_(x)
        return output


class VolumeNetwork(nn.Module):
    """A two-level U-Net that blends an estimate with its update, and adds a correction."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = _Convolution(8 * FEATURE_COUNT + CONDITION_COUNT, WIDTH, 3, padding=1)
        self.encoder, self.decoder = _ResidualBlock(WIDTH), _ResidualBlock(WIDTH)
        self.down = _Convolution(WIDTH, 2 * WIDTH, 2, stride=2)
        self.middle = nn.ModuleList(_ResidualBlock(2 * WIDTH) for _ in range(2))
        self.up = nn.ConvTranspose3d(2 * WIDTH, WIDTH, 2, stride=2)
        self.head = _Convolution(WIDTH, 16, 3, padding=1, bias=False)
        nn.init.zeros_(self.head.weight)
        self.to(memory_format=torch.channels_last_3d)

    def forward(self, inputs: NetworkInput) -> Tensor:
        """The non-negative object, in the block layout of ``inputs``."""
        features, conditions = inputs.features, inputs.conditions
        x = self.stem(_to_channels_last(torch.cat([features, conditions], 1)))
        x = self.encoder(x, conditions)
        coarse, coarse_conditions = self.down(x), conditions[..., ::2, ::2, ::2]
        for block in self.middle:
            coarse = block(coarse, coarse_conditions)
        x = self.up(coarse).add_(x)
        gate, correction = self.head(self.decoder(x, conditions)).chunk(2, 1)
        root: Tensor = features[:, :8] + 0.7 + (gate + 0.5) * features[:, 8:16] / 3 + correction
        return root.square() * inputs.scale


@lru_cache(2)
def load_volume_network(device: torch.device) -> VolumeNetwork:
    with torch.random.fork_rng(devices=[]):  # the initialization must not advance the caller's
        network = VolumeNetwork()
    network.load_state_dict(load_file(VOLUME_PRIOR_PATH))
    return network.to(device).requires_grad_(False)
