"""The interface between solvers and blur models."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

from torch import Tensor

from unblur.core.fourier import Shape

LinearMap: TypeAlias = Callable[[Tensor], Tensor]


class BlurOperator(Protocol):
    """A linear blur ``A`` of N×C×[D×]H×W tensors on a periodic canvas."""

    @property
    def shape(self) -> Shape:
        """The canvas' spatial shape."""

    @property
    def otf_power(self) -> Tensor:
        """The fraction of each frequency's power that the blur passes, N×1×spectrum."""

    def apply_forward(self, x: Tensor) -> Tensor:
        """``A x``."""

    def apply_adjoint(self, y: Tensor) -> Tensor:
        """``Aᵀ y``."""

    def solve_update(
        self,
        residual: Tensor,
        penalty: Tensor | float,
        project_unobserved: LinearMap | None = None,
        cg_iterations: int = 0,
    ) -> tuple[Tensor, Tensor]:
        """Minimise ``|P(A d - residual)|² + |sqrt(penalty) d|²`` over the update ``d``.

        Parameters
        ----------
        residual
            On the canvas. Its unobserved part is only a warm start.
        penalty
            Positive; a scalar, or a weight for each frequency.
        project_unobserved
            The orthogonal projection ``I - P``; None if everything was observed.
        cg_iterations
            The number of conjugate-gradient iterations, where the solve is not direct.

        Returns
        -------
        The update, and the residual with its unobserved part inpainted, for the next warm start.
        """
