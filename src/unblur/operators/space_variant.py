"""Blur that varies over an image, as windowed convolutions (Nagy and O'Leary 1998)."""

from dataclasses import dataclass
from functools import cached_property
from types import EllipsisType

import torch
import torch.nn.functional as F
from torch import Tensor

from unblur.core.fourier import Shape, compute_otf, compute_power, fft, get_fft_length, ifft
from unblur.operators.base import LinearMap
from unblur.operators.cg import solve_cg

MIN_CG_ITERATIONS = 2  # more gain nothing, since each step of a solver corrects the last


@dataclass(frozen=True)
class SpaceVariantBlur:
    """``A x = sum(weights[k] * convolve(x, psfs[k]))`` on a periodic canvas: a ``BlurOperator``.

    Each convolution is computed only on a patch around its weight's support.
    """

    psfs: Tensor  # K×h×w
    windows: Tensor  # K×patch: the weights on each patch
    crops: list[tuple[EllipsisType | slice, ...]]  # each patch in the result of _wrap_canvas
    shape: Shape

    @classmethod
    def from_weights(cls, psfs: Tensor, weights: Tensor) -> "SpaceVariantBlur":
        """From K×h×w ``psfs`` and their K×H×W ``weights``, which sum to 1 at every pixel."""
        shape, slices = tuple(weights.shape[1:]), []
        indices = [torch.arange(len(weights), device=weights.device).view(-1, 1, 1)]
        for axis, length in enumerate(shape):
            is_used = (weights.amax(2 - axis) > 0).int()
            starts, stops = is_used.argmax(1), length - is_used.flip(1).argmax(1)
            size = min(
                length, get_fft_length(int((stops - starts).max()) + psfs.shape[1 + axis], 8)
            )
            firsts = (starts + stops - size) // 2 % length
            slices.append([slice(first, first + size) for first in firsts.tolist()])
            positions = firsts[:, None] + torch.arange(size, device=weights.device)
            indices.append((positions % length).unsqueeze(2 - axis))
        crops = [(..., *pair) for pair in zip(*slices, strict=True)]
        return cls(psfs, weights[tuple(indices)], crops, shape)

    @cached_property
    def otfs(self) -> Tensor:
        """On the patches' grid."""
        return compute_otf(self.psfs, self.patch_shape)

    @property
    def patch_shape(self) -> Shape:
        return tuple(self.windows.shape[1:])

    @cached_property
    def otf_power(self) -> Tensor:
        """The geometric mean over the PSFs, weighted by area."""
        areas = self.windows.sum((1, 2)) + 1e-6
        log_power = (compute_power(self.otfs) + 1e-6).log()
        mean = torch.tensordot(areas / areas.sum(), log_power, 1).exp()
        return _resample_spectrum(mean, self.patch_shape, self.shape)[None, None]

    def apply_forward(self, x: Tensor) -> Tensor:
        return self._filter_patches(x, None, self.otfs, self.windows)

    def apply_adjoint(self, y: Tensor) -> Tensor:
        return self._filter_patches(y, self.windows, self.otfs.conj(), None)

    def solve_update(
        self,
        residual: Tensor,
        penalty: Tensor | float,
        project_unobserved: LinearMap | None = None,
        cg_iterations: int = 0,
    ) -> tuple[Tensor, Tensor]:
        """Conjugate gradients on the normal equations, preconditioned by each patch's inverse."""
        penalty = penalty * torch.ones_like(self.otf_power)

        def project_observed(y: Tensor) -> Tensor:
            return y if project_unobserved is None else y - project_unobserved(y)

        def apply_matrix(x: Tensor) -> Tensor:
            data_term = self.apply_adjoint(project_observed(self.apply_forward(x)))
            return data_term + ifft(fft(x) * penalty, self.shape)

        rhs = self.apply_adjoint(project_observed(residual))
        iterations = max(cg_iterations // 2, MIN_CG_ITERATIONS)
        return solve_cg(
            apply_matrix, rhs, self._build_preconditioner(penalty), iterations
        ), residual

    def _build_preconditioner(self, penalty: Tensor) -> LinearMap:
        """An approximation of ``(AᵀA + penalty)⁻¹``, for a ``penalty`` at every frequency."""
        patch_penalty = _resample_spectrum(penalty, self.shape, self.patch_shape)[..., None, :, :]
        inverse = (1 / (compute_power(self.otfs) + patch_penalty)).to(self.otfs.dtype)
        root = self.windows.sqrt()
        return lambda x: self._filter_patches(x, root, inverse, root)

    def _filter_patches(
        self, x: Tensor, before: Tensor | None, responses: Tensor, after: Tensor | None
    ) -> Tensor:
        """The sum of the filtered patches of ``x``, with windows ``before`` and ``after``."""
        x, (height, width) = _wrap_canvas(x, self.patch_shape), self.shape
        total = torch.zeros_like(x)
        for index, crop in enumerate(self.crops):  # one patch stays in the processor's cache
            spectrum = fft(x[crop] if before is None else x[crop] * before[index])
            patch = ifft(spectrum * responses[..., index, :, :], self.patch_shape)
            total[crop].add_(patch if after is None else patch * after[index])
        total[..., : self.patch_shape[0], :] += total[..., height:, :]
        total[..., : self.patch_shape[1]] += total[..., width:]
        return total[..., :height, :width]


def _wrap_canvas(x: Tensor, patch_shape: Shape) -> Tensor:
    """N×C×H×W ``x``, continued periodically so that a patch may start at any of its pixels."""
    return F.pad(x, (0, patch_shape[1], 0, patch_shape[0]), "circular")


def _resample_spectrum(values: Tensor, shape: Shape, new_shape: Shape) -> Tensor:
    """Real ``values`` on the spectrum of ``shape``, at the frequencies of ``new_shape``."""
    rows = (torch.fft.fftfreq(new_shape[0]) * shape[0]).round().long() % shape[0]
    columns = (torch.fft.rfftfreq(new_shape[1]) * shape[1]).round().long().clamp(max=shape[1] // 2)
    return values[..., rows, :][..., columns]
