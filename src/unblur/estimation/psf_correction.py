"""Small corrections to a PSF, for images so clean that its error limits their restoration.

A restoration's residual shows the PSF's error. The component in phase with the scene is
confounded with the prior's smoothing. The quadrature component is pure noise under the true PSF,
so only that is fitted, and only if it is significant.
"""

from typing import cast

import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from unblur.core.filters import compute_local_max
from unblur.core.fourier import compute_otf, compute_power, fft, get_radial_frequency, ifft
from unblur.core.gamma import to_linear
from unblur.estimation.patches import NormalizedPatches
from unblur.estimation.probe import ProbePatch
from unblur.operators.problem import Problem, get_effective_sigma
from unblur.priors import Denoiser
from unblur.priors.network import UNet
from unblur.solvers.unrolled import UnrolledSolver

MAX_SIGMA = 0.008  # above it a correction gains nothing
PROBE_SIGMA = 0.014  # at a lower level, the restored scene absorbs more of the PSF's error
MAX_ITERATIONS = 3
MIN_LOG_LIKELIHOOD_GAIN = 6
VARIANCE_INFLATION = 3  # of the residual; 2 would suffice if it were white and stationary
MIN_PROBE_SIZE = 96
MIN_PROBE_STD = 1e-3  # normalized; a constant patch's residual is only the network's bias
MAX_PARAMETER_COUNT = 1200


def correct_psf(
    patches: NormalizedPatches,
    psf: Tensor,
    gamma: float,
    noise_levels: Tensor,
    denoiser: Denoiser,
    device: torch.device,
) -> Tensor | None:
    """The corrected PSF, if the correction is significant.

    A corrected PSF is non-negative, 2 pixels larger on each side, and has the same sum and
    centroid.

    Parameters
    ----------
    psf
        h×w, of odd size and unit sum.
    noise_levels
        1×5, normalized.
    denoiser
        The bundled network, on ``device``.
    """
    is_noisy = get_effective_sigma(noise_levels) > MAX_SIGMA
    if is_noisy or psf.numel() == 1 or min(patches.x.shape[2:]) < MIN_PROBE_SIZE:
        return None
    current = F.pad(psf, (2,) * 4)
    envelope = torch.from_numpy(ndimage.gaussian_filter(current.numpy(), 0.8))
    prior_std = (envelope / envelope.max()).clamp(min=0) ** 0.3 * (envelope > 0.01 * envelope.max())
    if prior_std.count_nonzero() > MAX_PARAMETER_COUNT:
        return None
    probe, solver = ProbePatch.from_patches(patches), UnrolledSolver(cast(UNet, denoiser))
    if probe.y.std() < MIN_PROBE_STD or _has_unmodelled_saturation(patches, probe):
        return None
    corrected = None
    for _ in range(MAX_ITERATIONS):
        *_, estimate = solver.iterate(probe.build_problem(current, gamma, PROBE_SIGMA, device))
        problem = probe.build_problem(current, gamma, PROBE_SIGMA, psf.device)
        scene = to_linear(estimate.image.to(psf.device), gamma)
        update, gain = _fit_update(problem, current, scene, prior_std * current.max())
        if not gain > MIN_LOG_LIKELIHOOD_GAIN:
            break
        corrected = current = _project_nonnegative(current + update)
    return corrected


def _has_unmodelled_saturation(patches: NormalizedPatches, probe: ProbePatch) -> bool:
    """Whether the probe is flat at a maximum that is no known white level.

    The solver takes such pixels for measurements, and their ringing resembles an error of the PSF.
    """
    is_maximum = (probe.y >= patches.x.max() - 1e-6).float()
    return patches.white_level is None and bool(F.avg_pool2d(is_maximum, 3, 1).max() == 1)


def _project_nonnegative(psf: Tensor) -> Tensor:
    """Clamp at zero, then multiply by the linear ramp that restores the sum and the centroid."""
    rows, columns = (torch.linspace(-1, 1, n) for n in psf.shape)
    design = F.pad(torch.cartesian_prod(rows, columns), (1, 0), value=1.0)
    positive, negative = psf.clamp(min=0).flatten(), psf.clamp(max=0).flatten()
    normal_matrix = design.T * positive @ design + 1e-4 * torch.eye(3)
    ramp = 1 + design @ torch.linalg.solve(normal_matrix, negative @ design)
    positive = positive * ramp.clamp(min=0)
    return torch.div(positive, positive.sum()).view_as(psf)


def _fit_update(
    problem: Problem, psf: Tensor, scene: Tensor, prior_std: Tensor
) -> tuple[Tensor, float]:
    """The MAP update of ``psf``, and the log marginal likelihood that it gains.

    The update's prior is Gaussian, with the multiple of ``prior_std`` that maximises that gain.
    """
    support, update = prior_std > 0, torch.zeros_like(psf)
    offsets = support.nonzero() - torch.tensor(psf.shape) // 2
    hessian, gradient = _linearize_likelihood(problem, psf, scene, offsets)
    # The PSF keeps its sum and its centroid, so that the image does not shift.
    basis = prior_std[support].diag()
    constraints = torch.linalg.qr(basis @ F.pad(offsets.float(), (1, 0), value=1.0)).Q
    basis = basis - basis @ constraints @ constraints.T
    eigenvalues, eigenvectors = torch.linalg.eigh(basis.T @ hessian @ basis)
    eigenvalues, gradient = eigenvalues.clamp(min=0), eigenvectors.T @ basis.T @ gradient
    variances = torch.logspace(-6, 0, 16)[:, None]
    steps = gradient * variances / (1 + variances * eigenvalues)
    gains = (gradient * steps - (variances * eigenvalues).log1p()).sum(1) / 2
    update[support] = basis @ (eigenvectors @ steps[gains.argmax()])
    return update, float(gains.max())


def _linearize_likelihood(
    problem: Problem, psf: Tensor, scene: Tensor, offsets: Tensor
) -> tuple[Tensor, Tensor]:
    """The log likelihood's negated Hessian and its gradient in the PSF values at K×2 ``offsets``.

    ``scene`` is the restoration in linear light, 1×1×H×W on the canvas.
    """
    shape, unknown_mask = problem.canvas.shape, problem.unobserved_mask
    if problem.clipped_mask is not None:
        unknown_mask = unknown_mask + problem.clipped_mask
    valid_mask = 1 - compute_local_max(unknown_mask, 9)
    residual = problem.linear_measurement - problem.operator.apply_forward(scene)
    spectrum, otf_phase = fft(scene - scene.mean())[0, 0], compute_otf(psf, shape).sgn()
    squared_frequency = get_radial_frequency(shape, scene.device) ** 2
    # In the passband the scene estimate absorbs the PSF's error; this fraction of it remains.
    penalty = squared_frequency + 1e-4
    remaining = penalty / (penalty + 2 * problem.operator.otf_power[0, 0])
    weight = remaining * squared_frequency / (squared_frequency + 0.05**2)
    energy, valid_fraction = weight * remaining * compute_power(spectrum), valid_mask.mean()
    quadrature = (fft(residual * valid_mask)[0, 0] * (otf_phase * spectrum).sgn().conj()).imag

    def sample_inverse(values: Tensor, shifts: Tensor) -> Tensor:
        return ifft(values, shape)[shifts[..., 0], shifts[..., 1]]

    hessian = sample_inverse(energy, offsets[:, None] - offsets)
    hessian -= sample_inverse(energy * otf_phase**2, offsets[:, None] + offsets)
    gradient = sample_inverse(1j * otf_phase * weight * quadrature * spectrum.abs(), offsets)
    power = VARIANCE_INFLATION * quadrature.square().mean() / remaining.mean()
    variance = power / (valid_fraction * scene.numel() + 1) + 1e-10
    return hessian * valid_fraction / 2 / variance, gradient / variance
