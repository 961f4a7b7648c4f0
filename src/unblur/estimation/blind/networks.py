"""Two small U-Nets of one architecture: one maps the local blur, and one scores a PSF locally."""

from functools import cache
from itertools import pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from unblur.estimation.blind.features import CELL_SIZE, STATISTIC_COUNT
from unblur.priors.layers import init_zeros

WEIGHTS_PATH = Path(__file__).with_name("networks.safetensors")
WIDTHS = (16, 40, 64, 96)  # at strides of 2, 4, 8 and 16 pixels
FAMILIES = ("sharp", "soft", "defocus", "motion", "shake")


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = init_zeros(nn.Conv2d(width, width, 3, padding=1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(x, self.second(self.first(x).relu_()))


class CellNetwork(nn.Module):
    """From planes of pixels, and statistics of cells, to ``output_count`` values for each cell."""

    def __init__(self, input_count: int, statistic_count: int, output_count: int) -> None:
        super().__init__()
        first, second, third, fourth = (
            nn.Conv2d(a, b, 4, 2, 1) for a, b in pairwise((input_count, *WIDTHS))
        )
        self.encoder = nn.Sequential(
            *(first, nn.ReLU(True), second, nn.ReLU(True), ResidualBlock(WIDTHS[1])),
            *(third, ResidualBlock(WIDTHS[2])),
        )
        self.statistics = nn.Sequential(
            *(nn.Conv2d(statistic_count, 2 * WIDTHS[2], 1), nn.ReLU(True)),
            nn.Conv2d(2 * WIDTHS[2], WIDTHS[2], 1),
        )
        self.context = nn.Sequential(
            *(fourth, ResidualBlock(WIDTHS[3]), ResidualBlock(WIDTHS[3])),
            *(nn.Conv2d(WIDTHS[3], 4 * WIDTHS[2], 1), nn.PixelShuffle(2)),
        )
        self.decoder = nn.Sequential(
            ResidualBlock(WIDTHS[2]), nn.Conv2d(WIDTHS[2], output_count, 1)
        )

    def forward(self, x: Tensor, statistics: Tensor) -> Tensor:
        (height, width), stride = x.shape[2:], 2 * CELL_SIZE
        x = F.pad(x, (0, -width % stride, 0, -height % stride))
        rows, columns = statistics.shape[2:]
        statistics = F.pad(statistics, (0, columns % 2, 0, rows % 2), "replicate")
        x, statistics = (t.contiguous(memory_format=torch.channels_last) for t in (x, statistics))
        features = self.encoder(x) + self.statistics(statistics)
        output: Tensor = self.decoder(features + self.context(features))
        return output[..., :rows, :columns]


def build_networks() -> nn.ModuleDict:
    return nn.ModuleDict(
        {
            "map": CellNetwork(3, STATISTIC_COUNT, 4 + len(FAMILIES)),
            "score": CellNetwork(4, 2 * STATISTIC_COUNT, 2),
        }
    )


@cache
def load_networks() -> nn.ModuleDict:
    with torch.device("meta"):
        networks = build_networks()
    weights = {name: weight.float() for name, weight in load_file(WEIGHTS_PATH).items()}
    networks.load_state_dict(weights, assign=True)
    return networks.requires_grad_(False)
