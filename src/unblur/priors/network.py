"""The diffusion U-Net: a shared coarse trunk, and one fine-resolution stage for each task.

Stage 0 is the unconditional denoiser, stages 1 to 5 are the solver's steps, and the last of seven
is the posterior sampler. A network that has not learned a task may lack its stages.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unblur.core.filters import compute_window_sums
from unblur.priors.layers import EMBEDDING_SIZE, BlockSequence, Conv2d, add_upsampled, init_zeros

DATA_STD = 0.25  # of images in [0, 1]
DETAIL_STD = 0.06  # of their highest frequencies
MIN_SIGMA = 1e-4
CONTEXT_SIZE = 12
SOLVER_STEP_COUNT = 5
DENOISER_STAGE, FIRST_SOLVER_STAGE, SAMPLER_STAGE = 0, 1, -1
BASE_INPUT_CHANNELS = 32  # without the last two conditioning images
CONDITIONING_CHANNELS = (3, 1, 3, 3)  # of the conditioning images that follow the input


@dataclass(frozen=True)
class NetworkConfig:
    widths: tuple[int, ...] = (48, 80, 128, 160)  # finest level first
    encoder_depths: tuple[int, ...] = (1, 1, 1)  # residual blocks at levels 1 and coarser
    decoder_depths: tuple[int, ...] = (2, 1)
    stage_depths: tuple[int, ...] = (3,)  # residual blocks at level 0; half precede the trunk
    expansion: int = 3  # a block's hidden width relative to its input's
    projection_size: int = 1  # the kernel size of a block's second convolution
    has_error_head: bool = False  # a confidence output, and the last two conditioning images

    @property
    def input_channels(self) -> int:
        """After the 2×2 pixel unshuffle."""
        return 56 if self.has_error_head else BASE_INPUT_CHANNELS

    @property
    def output_channels(self) -> int:
        """Before the 2×2 pixel shuffle."""
        return 16 if self.has_error_head else 12

    def build_blocks(self, width: int, depth: int) -> BlockSequence:
        return BlockSequence(width, depth, self.expansion, self.projection_size)


class StageOutput(NamedTuple):
    image: Tensor  # before ``apply_preconditioning``
    logits: Tensor | None  # of the error head, N×1×H×W
    state: list[Tensor]  # each level's features, for the next stage


class Stage(nn.Module):
    def __init__(self, config: NetworkConfig, depth: int) -> None:
        super().__init__()
        width = config.widths[0]
        self.head = Conv2d(config.input_channels, width, 3, padding=1, bias=False)
        self.recurrent = init_zeros(Conv2d(width, width, 1, bias=False))
        self.encoder = config.build_blocks(width, depth // 2)
        self.decoder = config.build_blocks(width, depth - depth // 2)
        self.tail = init_zeros(Conv2d(width, config.output_channels, 3, padding=1))


class UNet(nn.Module):
    """A ``Denoiser`` for grey or RGB images of any size, at noise levels from 0.002 to 20.

    In a batch that mixes both, grey images have three equal channels, and ``is_grey`` marks them
    with 1 in an N×1×1×1 float tensor.
    """

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config, self.compute_dtype = config, torch.float32
        self.is_solver_trained = False  # whether the weights were last trained inside the solver
        self.is_outlier_robust = config.has_error_head  # reads the misfit, and weights residuals
        self.step_counts = [0, 0, 0]  # of each training stage
        self.sampler: UNet | None = None  # a second network, whose only stage samples detail
        widths = config.widths
        self.noise_embedding = nn.Linear(10, EMBEDDING_SIZE)
        self.context_embedding = init_zeros(nn.Linear(CONTEXT_SIZE, EMBEDDING_SIZE, bias=False))
        self.embedding = nn.Sequential(
            nn.SiLU(), nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE), nn.SiLU()
        )
        self.stages = nn.ModuleList(Stage(config, depth) for depth in config.stage_depths)
        self.recurrent = nn.ModuleList(init_zeros(Conv2d(w, w, 1, bias=False)) for w in widths[1:])
        self.encoder, self.decoder = (
            nn.ModuleList(map(config.build_blocks, widths[1:], depths))
            for depths in (config.encoder_depths, config.decoder_depths)
        )
        pairs = list(pairwise(widths))
        self.downsample = nn.ModuleList(Conv2d(a, b, 2, stride=2, bias=False) for a, b in pairs)
        self.upsample = nn.ModuleList(Conv2d(b, 4 * a, 1, bias=False) for a, b in pairs)
        # Offsets to the solver's schedule: noise level, momentum and the penalty in four bands.
        self.schedule = nn.Sequential(
            nn.Linear(CONTEXT_SIZE, EMBEDDING_SIZE),
            nn.SiLU(),
            init_zeros(nn.Linear(EMBEDDING_SIZE, 6)),
        )

    def forward(self, x: Tensor, sigma: Tensor | float, is_grey: Tensor | None = None) -> Tensor:
        """Denoise ``x``, given one ``sigma`` or one for each image."""
        sigma = torch.as_tensor(sigma, dtype=x.dtype, device=x.device).reshape(-1, 1, 1, 1)
        sigma = sigma.clamp(min=MIN_SIGMA)
        output = self.run_stage(DENOISER_STAGE, x, sigma, is_grey=is_grey)
        return apply_preconditioning(x, sigma, output.image)

    def freeze_weights(self) -> "UNet":
        """Prepare for inference: no gradients, and no inputs whose weights are all zero."""
        heads = (stage.get_parameter("head.weight") for stage in self.stages[:SAMPLER_STAGE])
        self.is_outlier_robust = any(weight[:, BASE_INPUT_CHANNELS:].any() for weight in heads)
        return self.requires_grad_(False)

    def run_stage(
        self,
        stage_index: int,
        x: Tensor,
        sigma: Tensor,
        conditioning: Sequence[Tensor] = (),
        *,
        context: Tensor | None = None,
        state: Sequence[Tensor] = (),
        is_grey: Tensor | None = None,
        embedded_sigma: Tensor | None = None,
    ) -> StageOutput:
        """Run the trunk and one stage on ``x``, whose noise level is ``sigma``, N×1×1×1.

        Parameters
        ----------
        conditioning
            Images of one channel or of ``CONDITIONING_CHANNELS``. Omitted ones count as zero.
        context
            N×CONTEXT_SIZE values that describe the problem.
        state
            The previous stage's features.
        embedded_sigma
            The level that modulates the blocks, if it is not ``sigma``.
        """
        stage = self.stages[stage_index]
        assert isinstance(stage, Stage)
        channel_count, height, width = x.shape[1:]
        level = sigma if embedded_sigma is None else embedded_sigma
        grey_flag = torch.full_like(level, channel_count == 1) if is_grey is None else is_grey
        embedding = self.noise_embedding(_encode_noise_level(level, grey_flag))
        if context is not None:
            embedding = embedding + self.context_embedding(context)
        features = self._apply_levels(
            stage, self._apply_head(stage, x, sigma, conditioning), self.embedding(embedding), state
        )
        output = stage.tail(features[0]).to(x.dtype, memory_format=torch.contiguous_format)
        output = F.pixel_shuffle(output, 2)[:, :, :height, :width]
        image = output[:, :3]
        if channel_count == 1:
            image = image.mean(1, keepdim=True)
        elif is_grey is not None:
            image = image.lerp(image.mean(1, keepdim=True), is_grey)
        return StageOutput(image, output[:, 3:] if self.config.has_error_head else None, features)

    def _apply_head(
        self, stage: Stage, x: Tensor, sigma: Tensor, conditioning: Sequence[Tensor]
    ) -> Tensor:
        # High frequencies are amplified in float32, since bfloat16 would round away weak noise.
        cells = self._unshuffle_pixels(x).unflatten(1, (-1, 4))
        low_pass = compute_window_sums(F.pad(cells.mean(2), (1, 1, 1, 1), "replicate"), 3) / 9
        high_pass = (cells - low_pass[:, :, None]).flatten(1, 2)
        copy_count = 3 // x.shape[1]
        parts = [
            (high_pass / (sigma**2 + DETAIL_STD**2).sqrt(), copy_count),
            ((low_pass - 0.5) / (sigma**2 + DATA_STD**2).sqrt(), copy_count),
            (torch.ones_like(low_pass[:, :1]), 1),
        ]
        for image, count in zip(conditioning, CONDITIONING_CHANNELS, strict=False):
            parts.append((self._unshuffle_pixels(image), count // image.shape[1]))
        dtype = self.compute_dtype
        planes = [p for part, count in parts for p in count * [part.to(dtype).permute(0, 2, 3, 1)]]
        inputs = torch.cat(planes, 3).permute(0, 3, 1, 2)
        return F.conv2d(inputs, stage.head.weight[:, : inputs.shape[1]].to(dtype), padding=1)

    def _unshuffle_pixels(self, image: Tensor) -> Tensor:
        """Pad ``image`` to a multiple of the total stride, and move 2×2 cells into channels."""
        stride, (height, width) = 2 ** len(self.config.widths), image.shape[2:]
        if height % stride or width % stride:
            mode = "reflect" if min(height, width) >= stride else "replicate"
            image = F.pad(image, (0, -width % stride, 0, -height % stride), mode)
        return F.pixel_unshuffle(image, 2)

    def _apply_levels(
        self, stage: Stage, x: Tensor, embedding: Tensor, state: Sequence[Tensor]
    ) -> list[Tensor]:
        recurrent, decoder = [stage.recurrent, *self.recurrent], [stage.decoder, *self.decoder]
        features = []
        for level, blocks in enumerate([stage.encoder, *self.encoder]):
            if level:
                x = self.downsample[level - 1](x)
            if state:
                x = recurrent[level](state[level]).add_(x)
            features.append(x := blocks(x, embedding))
        for level in reversed(range(len(self.upsample))):
            x = add_upsampled(features[level], self.upsample[level](x))
            features[level] = x = decoder[level](x, embedding)
        return features


def apply_preconditioning(x: Tensor, sigma: Tensor, output: Tensor) -> Tensor:
    """EDM's output scaling (Karras et al. 2022, equation 7), centred on 0.5."""
    total_std = (sigma**2 + DATA_STD**2).sqrt()
    skip = (DATA_STD / total_std) ** 2
    return torch.addcmul(0.5 * (1 - skip), x, skip).addcmul_(output, sigma * DATA_STD / total_std)


def to_error_factor(logits: Tensor) -> Tensor:
    """The error head's output as a bounded multiple of the typical error."""
    return (5 * (logits / 10).tanh()).exp()


def _encode_noise_level(sigma: Tensor, is_grey: Tensor) -> Tensor:
    level = (sigma.view(-1, 1).log() + 2.3) / 2
    angles = torch.cat([level * frequency for frequency in (0.5, 1, 2, 3)], 1)
    return torch.cat([level, angles.sin(), angles.cos(), is_grey.view(-1, 1)], 1)


def build_network(config: NetworkConfig, weights: dict[str, Tensor]) -> UNet:
    """A network that takes ownership of ``weights``."""
    with torch.device("meta"):  # skips the initialization, which would use the global generator
        network = UNet(config)
    network.load_state_dict(weights, assign=True)
    return network
