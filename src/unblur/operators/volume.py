"""3-D convolution with open or periodic borders."""

from collections.abc import Sequence
from typing import cast

import scipy.fft
import torch
from torch import Tensor

from unblur.core.fourier import Shape, compute_otf

SUPPORT_FLUX_FRACTION = 0.99
PADDING_PER_RADIUS = 2
MIN_PADDING = 8
MAX_PADDING = (96, 64, 64)  # light from further away is haze, whose origin hardly matters


def measure_psf_radii(psf: Tensor) -> list[int]:
    """For each axis, the distance from ``n // 2`` that holds ``SUPPORT_FLUX_FRACTION``."""
    radii = []
    for axis, length in enumerate(psf.shape):
        profile = psf.abs().movedim(axis, 0).sum((1, 2)).cpu()
        distances = (torch.arange(length) - length // 2).abs()
        flux = distances.bincount(profile).cumsum(0)
        radii.append(int((flux < SUPPORT_FLUX_FRACTION * flux[-1]).sum()))
    return radii


def get_grid_shape(shape: Sequence[int], radii: Sequence[int], periodic: Sequence[bool]) -> Shape:
    """The periodic grid that holds a volume of ``shape`` and the sources outside it.

    Each face has a PSF radius of padding. Beyond ``MAX_PADDING``, opposite faces share theirs.
    """
    lengths = []
    for length, radius, limit, wraps in zip(shape, radii, MAX_PADDING, periodic, strict=True):
        padding = min(max(round(PADDING_PER_RADIUS * radius), MIN_PADDING), limit)
        lengths.append(length if wraps else scipy.fft.next_fast_len(length + padding, real=True))
    return tuple(lengths)


class VolumeBlur:
    """Convolves an object on ``grid_shape``, and crops the result to the observed ``window``.

    The window starts at index 0, and the transforms skip the lines that lie outside it.
    """

    def __init__(self, psf: Tensor, shape: Sequence[int], periodic: Sequence[bool]) -> None:
        self.shape = tuple(shape)
        self.grid_shape = get_grid_shape(shape, measure_psf_radii(psf), periodic)
        self.window = tuple(slice(length) for length in shape)
        self.otf = compute_otf(psf, self.grid_shape).contiguous()

    def extend_smoothly(self, y: Tensor) -> Tensor:
        """A copy of the window ``y`` on the grid, whose padding blends its opposite faces."""
        for axis, length in enumerate(self.grid_shape):
            ramp = torch.linspace(0, 1, length - y.shape[axis] + 2, device=y.device)[1:-1]
            weight = (ramp**2 * (3 - 2 * ramp)).view(-1, *[1] * (2 - axis))
            y = torch.cat([y, y.narrow(axis, -1, 1).lerp(y.narrow(axis, 0, 1), weight)], axis)
        return y

    def compute_spectrum(self, x: Tensor) -> Tensor:
        """The spectrum on the grid of an object, or of a window that is padded with zeros."""
        x = _apply_transform("rfft", x, self.grid_shape[2], 2)
        for axis in (1, 0):
            x = _apply_transform("fft", x, self.grid_shape[axis], axis)
        return x

    def invert_spectrum(self, spectrum: Tensor, shape: Shape) -> Tensor:
        """The first ``shape`` voxels of the inverse transform. Overwrites ``spectrum``."""
        for axis in (0, 1, 2):
            name = "irfft" if axis == 2 else "ifft"
            spectrum = _apply_transform(name, spectrum, self.grid_shape[axis], axis)
            spectrum = spectrum.narrow(axis, 0, shape[axis])
        return spectrum

    def apply_forward(self, x: Tensor) -> Tensor:
        return self.invert_spectrum(self.compute_spectrum(x).mul_(self.otf), self.shape)

    def apply_adjoint(self, y: Tensor) -> Tensor:
        return self.back_project(self.compute_spectrum(y))

    def back_project(self, spectrum: Tensor) -> Tensor:
        """``apply_adjoint`` for the ``spectrum`` of a window, which it overwrites."""
        # Conjugating in place avoids a copy of the OTF.
        spectrum = spectrum.conj_physical_().mul_(self.otf).conj_physical_()
        return self.invert_spectrum(spectrum, self.grid_shape)


def _apply_transform(name: str, x: Tensor, length: int, axis: int) -> Tensor:
    """The 1-D transform ``name``, which overwrites a complex ``x``.

    On the CPU, SciPy transforms a strided axis in place, at up to twice PyTorch's speed.
    """
    if x.device.type != "cpu":
        return cast(Tensor, getattr(torch.fft, name)(x, length, axis))
    options = {"overwrite_x": x.is_complex(), "workers": torch.get_num_threads()}
    return torch.from_numpy(getattr(scipy.fft, name)(x.numpy(), length, axis, **options))
