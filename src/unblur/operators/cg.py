"""Preconditioned conjugate gradients, batched over the first two axes."""

import torch
from torch import Tensor

from unblur.operators.base import LinearMap

MAX_STEP_SIZE = 2  # guards against rounding once the residual has vanished


def solve_cg(
    apply_matrix: LinearMap, rhs: Tensor, apply_preconditioner: LinearMap, iterations: int
) -> Tensor:
    """Approximate the solution of ``M x = rhs`` for positive semi-definite ``M``, from ``x = 0``.

    ``rhs`` is N×C×[D×]H×W, and each of its N×C images is a separate system.
    ``apply_preconditioner`` approximates ``M⁻¹``, scale included.
    """

    def compute_dot(a: Tensor, b: Tensor) -> Tensor:
        # Detached: the gradient of a ratio of two vanishing sums overflows.
        return (a.detach() * b.detach()).sum(tuple(range(2, a.ndim)), keepdim=True) + 1e-30

    x, residual = torch.zeros_like(rhs), rhs
    direction, previous_norm = x, None
    for _ in range(iterations):
        step = apply_preconditioner(residual)
        norm = compute_dot(residual, step)
        if previous_norm is not None:
            step = torch.addcmul(step, direction, norm / previous_norm)
        direction, product = step, apply_matrix(step)
        step_size = (norm / compute_dot(direction, product)).clamp(0, MAX_STEP_SIZE)
        x = torch.addcmul(x, direction, step_size)
        residual, previous_norm = torch.addcmul(residual, product, -step_size), norm
    return x
