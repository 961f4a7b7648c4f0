"""A scene as a sum of points and of Gaussians at several scales."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from unblur.core.fourier import Shape, fft, get_fft_length, ifft
from unblur.operators.base import BlurOperator

SIGMAS = (0, 0.7, 1.4, 2.8, 6, 14)  # in PSF widths; 0 is a point
MIN_PSF_WIDTH = 1.0  # pixels
SIGMA_PER_SAMPLE = 1.2  # at which a Gaussian's spectrum is below 0.001 at the Nyquist frequency


def compute_gaussian_response(sigma: float, shape: Shape, device: torch.device) -> Tensor:
    """The spectrum of a sampled Gaussian of unit sum, which unlike a truncated one is positive."""
    distances = (torch.fft.fftfreq(length, device=device) * length for length in shape)
    rows, columns = ((-0.5 * (d / max(sigma, 0.01)) ** 2).softmax(0) for d in distances)
    return torch.outer(torch.fft.fft(rows).real, fft(columns, 1).real)


@dataclass(frozen=True)
class Scale:
    """Gaussians of one size, on a periodic grid of ``shape`` that is as coarse as they permit."""

    sigma: float
    shape: Shape
    cell_area: float  # in pixels
    response: Tensor  # the spectrum of one Gaussian of unit flux
    power: Tensor  # its power spectrum after the blur
    energy: float  # its sum of squares after the blur

    @classmethod
    def from_sigma(cls, sigma: float, operator: BlurOperator) -> "Scale":
        canvas_shape, device = operator.shape, operator.otf_power.device
        stride = max(sigma / SIGMA_PER_SAMPLE, 1)
        height, width = (min(n, get_fft_length(math.ceil(n / stride), 2)) for n in canvas_shape)
        rows = (torch.fft.fftfreq(height, device=device) * height).round().long() % canvas_shape[0]
        columns, cell_area = slice(width // 2 + 1), math.prod(canvas_shape) / (height * width)
        response = compute_gaussian_response(sigma, canvas_shape, device)[rows, columns]
        # A coarser grid's Nyquist frequency stands for two of the canvas.
        if height < canvas_shape[0]:
            response[height // 2] = 0
        if width < canvas_shape[1]:
            response[:, -1] = 0
        power = operator.otf_power[..., rows, columns] * response**2
        energy = float(ifft(power + 0j, (height, width))[..., 0, 0].mean()) / cell_area
        return cls(sigma, (height, width), cell_area, response, power, energy)


@dataclass(frozen=True)
class MultiscaleBasis:
    """``x = c[0] + sum(G[j] * c[j])``. Coefficients are in the units of ``x`` on every grid."""

    shape: Shape
    psf_width: float  # the sigma of a Gaussian PSF with the same noise-equivalent area
    scales: list[Scale]  # points first

    @classmethod
    def from_operator(cls, operator: BlurOperator) -> "MultiscaleBasis":
        width = max(MIN_PSF_WIDTH, (4 * math.pi * float(operator.otf_power.mean())) ** -0.5)
        return cls(operator.shape, width, [Scale.from_sigma(width * s, operator) for s in SIGMAS])

    def synthesize_extended(self, coefficients: Sequence[Tensor]) -> Tensor:
        """The sum of the Gaussians, for ``coefficients`` without the points."""
        (height, width), first = self.shape, coefficients[0]
        spectrum = first.new_zeros((*first.shape[:2], height, width // 2 + 1), dtype=torch.cfloat)
        for scale, values in zip(self.scales[1:], coefficients, strict=True):
            part = fft(values).mul_(scale.response * scale.cell_area)
            for source, target in _pair_rows(scale.shape[0], height):
                spectrum[..., target, : part.shape[-1]] += part[..., source, :]
        return ifft(spectrum, self.shape)

    def smooth_image(self, x: Tensor, sigma: float) -> Tensor:
        """Convolve with a Gaussian of ``sigma`` PSF widths."""
        response = compute_gaussian_response(sigma * self.psf_width, self.shape, x.device)
        return ifft(fft(x) * response, self.shape)

    def analyze_image(self, x: Tensor) -> list[Tensor]:
        """``x``, then its mean under each Gaussian: the adjoint, divided by each cell's area."""
        spectrum, means = fft(x), [x]
        for scale in self.scales[1:]:
            rows = [target for _, target in _pair_rows(scale.shape[0], self.shape[0])]
            part = torch.cat([spectrum[..., r, : scale.response.shape[1]] for r in rows], -2)
            means.append(ifft(part.mul_(scale.response / scale.cell_area), scale.shape))
        return means


def _pair_rows(grid_height: int, canvas_height: int) -> list[tuple[slice, slice]]:
    """The rows of a grid's positive and of its negative frequencies, in it and in the canvas."""
    middle = (grid_height + 1) // 2
    negative_rows = slice(canvas_height - grid_height + middle, None)
    return [(slice(middle), slice(middle)), (slice(middle, None), negative_rows)]
