"""The inverse problem ``y ** gamma = P A (x ** gamma) + noise``.

``A`` is the blur. The projection ``P`` drops what was not observed: the margins, missing pixels,
and all but the mean of averaged blocks. Clipped pixels are only lower bounds.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from unblur.core.filters import compute_block_means, interpolate_missing
from unblur.core.gamma import Gamma, to_linear
from unblur.operators.base import BlurOperator
from unblur.operators.canvas import Canvas
from unblur.operators.convolution import Convolution
from unblur.operators.space_variant import SpaceVariantBlur

MIN_TOE = 0.08  # encoded value
TOE_FRACTION = 0.8  # of the local mean, in linear light
# Scattered unknowns need more conjugate-gradient iterations than a margin does.
MARGIN_CG_ITERATIONS, CLIPPED_CG_ITERATIONS, MISSING_CG_ITERATIONS = 2, 3, 6


def get_effective_sigma(noise_levels: Tensor) -> Tensor:
    """One level, N×1×1×1, for N×5 ``noise_levels``: the two middle bands limit a restoration."""
    return noise_levels[:, 1:3].log().mean(1).exp().view(-1, 1, 1, 1)


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A batch of measurements. Tensors are N×C×[D×]H×W on the canvas, and masks are floats."""

    measurement: Tensor  # encoded; replicated into the margins and interpolated where missing
    operator: BlurOperator
    canvas: Canvas
    noise_levels: Tensor  # N×5: standard deviations in four luminance bands, then in chrominance
    gamma: Gamma
    margin_mask: Tensor  # one channel
    unobserved_mask: Tensor  # margins and missing pixels; one channel or C
    clipped_mask: Tensor | None = None
    averaged_mask: Tensor | None = None  # on the frame: blocks that hold their mean
    block_size: int = 1
    cg_iterations: int = 0  # of a warm-started data step; 0 if every pixel is observed

    @cached_property
    def sigma(self) -> Tensor:
        return get_effective_sigma(self.noise_levels)

    @cached_property
    def linear_measurement(self) -> Tensor:
        return to_linear(self.measurement, self.gamma)

    @cached_property
    def toe(self) -> Tensor:
        """The linear level below which the inverse gamma is a straight line.

        It follows the local mean: errors spread from bright pixels to dark neighbours, where a
        root would amplify them.
        """
        blurred = self.operator.apply_forward(self.linear_measurement)
        return (TOE_FRACTION * self.operator.apply_adjoint(blurred)).clamp(min=MIN_TOE**self.gamma)

    def with_measurement(self, frame: Tensor) -> "Problem":
        """The same problem with other measured values, given on the frame."""
        return replace(self, measurement=self.canvas.extend(frame))

    def project_unobserved(self, x: Tensor, unknown_mask: Tensor | None = None) -> Tensor:
        """``(I - P) x``. ``unknown_mask`` replaces ``unobserved_mask``, to add clipped pixels."""
        if self.averaged_mask is not None:
            means = compute_block_means(self.canvas.crop(x), self.block_size)
            x = x - self.canvas.pad(means * self.averaged_mask)
        return x * (self.unobserved_mask if unknown_mask is None else unknown_mask)

    def apply_forward(self, linear: Tensor) -> Tensor:
        """``P A x``, from the canvas to the frame."""
        blurred = self.operator.apply_forward(linear)
        return self.canvas.crop(blurred - self.project_unobserved(blurred))

    def apply_adjoint(self, frame: Tensor) -> Tensor:
        """``Aᵀ P y``, from the frame to the canvas."""
        y = self.canvas.pad(frame)
        return self.operator.apply_adjoint(y - self.project_unobserved(y))


def build_problem(
    y: Tensor,
    psf: Tensor,
    noise_levels: Tensor | float,
    *,
    gamma: float = 1.0,
    periodic: bool = False,
    missing: Tensor | None = None,
    block_size: int | None = None,
    white_level: float | None = None,
    psf_weights: Tensor | None = None,
) -> Problem:
    """The deconvolution problem of a batch of frames.

    Parameters
    ----------
    y
        N×C×[D×]H×W encoded values.
    psf
        N×1×[d×]h×w, or one [d×]h×w.
    noise_levels
        N×5, or the standard deviation of white noise.
    missing
        Boolean, N×1×… or like ``y``: pixels that were not measured.
    block_size
        Blocks of this size that are entirely ``missing`` hold their mean in ``y``.
    white_level
        Values from this level up were clipped.
    psf_weights
        For blur that varies: K×H×W weights of the K×h×w PSFs in ``psf``.
    """
    canvas = Canvas.for_frame(y.shape[2:], psf.shape[2 - y.ndim :], periodic)
    cg_iterations = MARGIN_CG_ITERATIONS if canvas.shape != canvas.frame_shape else 0
    margin_mask = unobserved_mask = canvas.pad(torch.zeros_like(y[:, :1]), 1.0)
    averaged_mask = clipped_mask = None
    if missing is not None and missing.any():
        unobserved_mask, cg_iterations = canvas.pad(missing.to(y), 1.0), MISSING_CG_ITERATIONS
        if block_size:
            is_averaged = compute_block_means((missing & y.isfinite()).to(y), block_size) == 1
            missing, averaged_mask = missing & ~is_averaged, is_averaged.all(1, keepdim=True)
        y = interpolate_missing(y, missing)
    if white_level is not None and (is_clipped := y >= white_level).any():
        clipped_mask = canvas.pad(is_clipped.to(y)) * (1 - unobserved_mask)
        cg_iterations = max(cg_iterations, CLIPPED_CG_ITERATIONS)
    operator: BlurOperator
    if psf_weights is None:
        operator = Convolution.from_psf(psf, canvas.shape)
    else:
        operator = SpaceVariantBlur.from_weights(psf, canvas.extend(psf_weights))
    return Problem(
        measurement=canvas.extend(y),
        operator=operator,
        canvas=canvas,
        noise_levels=torch.as_tensor(noise_levels).to(y).expand(len(y), 5),
        gamma=gamma,
        margin_mask=margin_mask,
        unobserved_mask=unobserved_mask,
        clipped_mask=clipped_mask,
        averaged_mask=averaged_mask,
        block_size=block_size or 1,
        cg_iterations=cg_iterations,
    )
