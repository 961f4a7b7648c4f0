"""The proximal step of the data term, which every splitting solver alternates with a prior."""

from functools import partial

from torch import Tensor

from unblur.core.gamma import compute_encoded_difference, is_identity, to_linear
from unblur.operators.problem import Problem

CLIPPED_TOLERANCE = 0.96  # of a clipped value, from which a prediction satisfies it


class DataStep:
    """Minimises ``|P A x - y|² + |sqrt(penalty) (x - z)|²`` in linear light.

    Each call is warm-started from the previous call's estimate of the unobserved measurements.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._completed: Tensor | None = None  # the linear measurement, inpainted where unobserved
        self._predicted, self._unknown_mask = problem.measurement, problem.unobserved_mask

    def solve(
        self,
        z: Tensor,
        penalty: Tensor | float,
        cg_iterations: int | None = None,
        confidence: Tensor | None = None,
    ) -> Tensor:
        """The minimiser ``x``. Both ``z`` and ``x`` are encoded values on the canvas.

        ``penalty`` is a scalar or a weight for each frequency. ``cg_iterations`` defaults to the
        problem's, doubled in the first call. ``confidence``, N×1×H×W, scales the residual of ``z``.
        """
        problem, linear = self.problem, to_linear(z, self.problem.gamma)
        predicted = problem.operator.apply_forward(linear)
        self._predicted, measured = predicted, problem.linear_measurement
        if confidence is not None:
            if problem.averaged_mask is not None:  # uneven weights would change a block's mean
                confidence = confidence.masked_fill(problem.unobserved_mask > 0, 1)
            measured = predicted.lerp(measured, confidence)
        residual = measured - predicted
        if not problem.cg_iterations:
            update, _ = problem.operator.solve_update(residual, penalty)
        else:
            if cg_iterations is None:
                cg_iterations = problem.cg_iterations * (2 if self._completed is None else 1)
            self._unknown_mask = self._get_unknown_mask(predicted)
            project = partial(problem.project_unobserved, unknown_mask=self._unknown_mask)
            if self._completed is None:
                residual = residual * (1 - problem.margin_mask)
            else:
                residual = residual + project(self._completed - measured)
            update, residual = problem.operator.solve_update(
                residual, penalty, project, cg_iterations
            )
            self._completed = residual + predicted
        if is_identity(problem.gamma):
            return z + update
        return z + compute_encoded_difference(linear + update, linear, problem.gamma, problem.toe)

    def compute_misfit(self) -> Tensor:
        """``y - A z`` for the last call's ``z``, encoded, and 0 where ``y`` is unknown."""
        problem, measured = self.problem, self.problem.linear_measurement
        if is_identity(problem.gamma):
            misfit = measured - self._predicted
        else:
            misfit = compute_encoded_difference(
                measured, self._predicted, problem.gamma, problem.toe
            )
        return misfit * (1 - self._unknown_mask) if problem.cg_iterations else misfit

    def _get_unknown_mask(self, predicted: Tensor) -> Tensor:
        """A clipped pixel is a lower bound: it is unknown unless the prediction is below it."""
        problem = self.problem
        if problem.clipped_mask is None:
            return problem.unobserved_mask
        if self._completed is None:
            return problem.unobserved_mask + problem.clipped_mask
        is_satisfied = predicted >= CLIPPED_TOLERANCE * problem.linear_measurement
        return problem.unobserved_mask + problem.clipped_mask * is_satisfied
