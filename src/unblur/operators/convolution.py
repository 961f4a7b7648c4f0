"""Spatially uniform blur, in any number of dimensions."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from unblur.core.fourier import Shape, compute_otf, compute_power, fft, ifft
from unblur.operators.base import LinearMap
from unblur.operators.cg import solve_cg


@dataclass(frozen=True)
class Convolution:
    """Circular convolution on a canvas of ``shape``: a ``BlurOperator``."""

    otf: Tensor  # N×1×spectrum, or 1×1×spectrum for a whole batch
    shape: Shape

    @classmethod
    def from_psf(cls, psf: Tensor, shape: Shape) -> "Convolution":
        """From PSFs centred at ``n // 2``: N×1×[d×]h×w, or one [d×]h×w."""
        return cls(compute_otf(psf[None, None] if psf.ndim == len(shape) else psf, shape), shape)

    @cached_property
    def otf_power(self) -> Tensor:
        return compute_power(self.otf)

    def apply_forward(self, x: Tensor) -> Tensor:
        return self._apply_filter(x, self.otf)

    def apply_adjoint(self, y: Tensor) -> Tensor:
        return self._apply_filter(y, self.otf.conj())

    def solve_update(
        self,
        residual: Tensor,
        penalty: Tensor | float,
        project_unobserved: LinearMap | None = None,
        cg_iterations: int = 0,
    ) -> tuple[Tensor, Tensor]:
        """``d = conj(H) R / (|H|² + penalty)``, after inpainting the residual ``R``.

        For a complete residual the minimum is ``sum(W |R|²)``, with ``W = penalty / (|H|² +
        penalty)``. Conjugate gradients minimise that over the unobserved part.
        """
        denominator = self.otf_power + penalty
        if project_unobserved is not None and cg_iterations:
            weight = penalty / denominator

            def make_system(response: Tensor) -> LinearMap:
                response = response.to(self.otf.dtype)  # converted once, not in every product
                return lambda x: project_unobserved(self._apply_filter(x, response))

            apply_matrix = make_system(weight)
            residual = residual - solve_cg(
                apply_matrix, apply_matrix(residual), make_system(1 / weight), cg_iterations
            )
        return self._apply_filter(residual, self.otf.conj() / denominator), residual

    def _apply_filter(self, x: Tensor, response: Tensor) -> Tensor:
        return ifft(fft(x, len(self.shape)) * response, self.shape)
