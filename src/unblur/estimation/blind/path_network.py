"""A learned likelihood of the path along which a patch was blurred.

The log likelihood is the dot product of a patch's embedding and a path's. Most of the entries are
functions of the OTF at one frequency, as in Whittle's likelihood. Unlike that, the network knows
which ripples in a spectrum are the scene's own.
"""

from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from unblur.core.filters import compute_gradient
from unblur.core.fourier import compute_power, fft
from unblur.estimation.blind.features import compute_detail_planes, compute_local_rms
from unblur.estimation.blind.networks import ResidualBlock
from unblur.priors.layers import init_zeros

WEIGHTS_PATH = Path(__file__).with_name("path_network.safetensors")
PATCH_SIZE = 80
MAX_FREQUENCY_INDEX = 24  # cycles per patch
SHAPE_STRIDE = 3  # between the frequencies from which a path's overall shape is embedded
OTF_POWER_FLOORS = (0.1, 0.008)
PIXEL_WIDTH, SPECTRUM_WIDTH, CONTEXT_WIDTH, HIDDEN_WIDTH, SHAPE_WIDTH = 16, 32, 64, 192, 96


def _build_perceptron(input_count: int) -> nn.Sequential:
    return nn.Sequential(
        *(nn.Linear(input_count, HIDDEN_WIDTH), nn.SiLU()),
        *(nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH), nn.SiLU(), nn.Linear(HIDDEN_WIDTH, SHAPE_WIDTH)),
    )


def _get_frequency_indices(device: torch.device) -> tuple[Tensor, Tensor]:
    rows = torch.arange(-MAX_FREQUENCY_INDEX, MAX_FREQUENCY_INDEX + 1, device=device)
    return rows, rows[MAX_FREQUENCY_INDEX:]


class PathNetwork(nn.Module):
    compute_dtype = torch.float32

    def __init__(self) -> None:
        super().__init__()
        self.pixel_encoder = nn.Sequential(
            nn.Conv2d(3, PIXEL_WIDTH, 5, padding=2), ResidualBlock(PIXEL_WIDTH)
        )
        self.context_encoder = nn.Sequential(
            *(nn.ReLU(), nn.Conv2d(PIXEL_WIDTH, CONTEXT_WIDTH, 8, 4, 2)),
            ResidualBlock(CONTEXT_WIDTH),
        )
        self.upsample = nn.Sequential(nn.Conv2d(CONTEXT_WIDTH, 4 * 4**2, 1), nn.PixelShuffle(4))
        self.edge_head = nn.Sequential(
            *(nn.Conv2d(PIXEL_WIDTH + 4, PIXEL_WIDTH, 1), nn.ReLU()),
            nn.Conv2d(PIXEL_WIDTH, 3, 3, padding=1),
        )
        self.context_head = nn.Sequential(
            nn.Conv2d(CONTEXT_WIDTH, 2 * CONTEXT_WIDTH, 4, 2), nn.ReLU()
        )
        self.spectrum_encoder = nn.Sequential(
            nn.Conv2d(7, SPECTRUM_WIDTH, 5, padding=2), ResidualBlock(SPECTRUM_WIDTH)
        )
        self.spectrum_summary = nn.Conv2d(SPECTRUM_WIDTH, 8, 6, 6, 1)
        self.patch_shape = _build_perceptron(2 * CONTEXT_WIDTH + 8 * 8 * 4)
        self.modulation = nn.Linear(SHAPE_WIDTH, SPECTRUM_WIDTH)
        self.spectrum_decoder = nn.Sequential(
            ResidualBlock(SPECTRUM_WIDTH),
            init_zeros(nn.Conv2d(SPECTRUM_WIDTH, 2 + len(OTF_POWER_FLOORS), 1)),
        )
        count = MAX_FREQUENCY_INDEX // SHAPE_STRIDE + 1
        self.path_shape = _build_perceptron(3 * count * (2 * count - 1))

    def embed_patches(self, y: Tensor) -> Tensor:
        """N×1×PATCH_SIZE×PATCH_SIZE encoded luminance, as N vectors."""
        fine, medium = compute_detail_planes(y)
        scale = compute_local_rms(medium) + 0.004
        planes = torch.cat([3 * fine / scale, medium / scale, 3 * y.clamp(0, 1.2) - 1.3], 1)
        features = self.pixel_encoder(planes.contiguous(memory_format=torch.channels_last))
        context = self.context_encoder(features)
        edges = self.edge_head(torch.cat([features, self.upsample(context)], 1))
        spectrum = self.spectrum_encoder(_compute_spectral_planes(y, edges))
        summaries = self.context_head(context).mean((2, 3)), self.spectrum_summary(spectrum)
        shape = self.patch_shape(torch.cat([summary.flatten(1) for summary in summaries], 1))
        weights = self.spectrum_decoder(spectrum + self.modulation(shape)[..., None, None])
        return torch.cat([0.03 * weights.flatten(1), shape], 1)

    def embed_paths(self, paths: Tensor) -> Tensor:
        """…×2×T positions, down and right of their mean, as vectors."""
        phase_y, phase_x = (
            positions[..., None] * (2 * torch.pi / PATCH_SIZE * indices)
            for positions, indices in zip(
                paths.unbind(-2), _get_frequency_indices(paths.device), strict=True
            )
        )
        vertical = torch.cat([phase_y.cos(), phase_y.sin()], -2).mT / paths.shape[-1]
        cosine, sine = phase_x.cos(), phase_x.sin()
        real, imaginary = (vertical @ torch.cat(p, -2) for p in ([cosine, -sine], [sine, cosine]))
        power = real**2 + imaginary**2
        log_powers = [(power + floor).log() / 2 + 1 for floor in OTF_POWER_FLOORS]
        planes = torch.stack([2 * real, 4 * imaginary, *log_powers], -3)
        shape = self.path_shape(planes[..., :3, ::SHAPE_STRIDE, ::SHAPE_STRIDE].flatten(-3))
        return torch.cat([planes.flatten(-3), shape], -1)


def _compute_spectral_planes(y: Tensor, edges: Tensor) -> Tensor:
    """Log powers, a cross spectrum and the frequencies.

    ``edges`` holds a weight for the gradient of ``y``, and a prediction of the scene's gradient.
    """
    rows, columns = _get_frequency_indices(y.device)
    window = torch.hann_window(PATCH_SIZE, periodic=False, device=y.device).sqrt()
    gradient = compute_gradient(y[:, 0] ** 2).transpose(0, 1)
    gradient = gradient / (gradient[..., :-1, :-1].square().mean((1, 2, 3), True).sqrt() + 1e-4)
    magnitude = torch.hypot(*gradient.split(1, 1))
    scale = compute_local_rms(magnitude) + 0.2
    weighted = F.softplus(edges[:, :1]) * gradient / scale
    # Cubing narrows a blurred edge to its peak, against which the rest of it shows a phase.
    sharpened = edges[:, 1:] + 0.2 * gradient / scale * (magnitude / scale).clamp(max=5) ** 2
    signals = torch.cat([gradient, weighted, sharpened], 1)
    spectra = fft(signals * window[:, None] * window / PATCH_SIZE)[..., : len(columns)]
    spectra = spectra.roll(MAX_FREQUENCY_INDEX, 2)[:, :, : len(rows)].unflatten(1, (3, 2))
    power = compute_power(spectra).sum(2) + 1e-3
    cross = (spectra[:, 1] * spectra[:, 2].conj()).sum(1) / (power[:, 1] * power[:, 2]).sqrt()
    frequencies = torch.stack(torch.meshgrid(rows, columns, indexing="ij")) / MAX_FREQUENCY_INDEX
    parts = [
        power.log() / 2 + 0.5,
        torch.stack([cross.real, cross.imag], 1),
        frequencies.expand(len(y), -1, -1, -1),
    ]
    return torch.cat(parts, 1).contiguous(memory_format=torch.channels_last)


@cache
def load_path_network() -> PathNetwork:
    with torch.device("meta"):
        network = PathNetwork()
    weights = {name: weight.float() for name, weight in load_file(WEIGHTS_PATH).items()}
    network.load_state_dict(weights, assign=True)
    return network.requires_grad_(False)
