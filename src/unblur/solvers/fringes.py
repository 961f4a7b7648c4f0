"""Removing the dark ringing around lights far above the white level."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from unblur.core.filters import compute_local_max, compute_local_mean
from unblur.operators.problem import Problem
from unblur.solvers.base import Estimate, Solver

FRINGE_SIZE = 13  # pixels


@dataclass(frozen=True)
class FringeRemovingSolver:
    """Runs ``solver``, then ``remove_fringes``."""

    solver: Solver

    @property
    def step_count(self) -> int:
        return self.solver.step_count + 1

    def iterate(self, problem: Problem) -> Iterator[Estimate]:
        for estimate in self.solver.iterate(problem):
            yield estimate
        yield Estimate(remove_fringes(problem, estimate.image))


def remove_fringes(problem: Problem, x: Tensor) -> Tensor:
    """Near clipped pixels restored to over twice white, raise ``x`` to the measured background."""
    if problem.clipped_mask is None:
        return x
    is_overexposed = (x > 2 * problem.measurement.max()) * problem.clipped_mask
    if not is_overexposed.any():
        return x
    eroded = -compute_local_max(-problem.measurement, 2 * FRINGE_SIZE - 1)  # removes the streak
    background = compute_local_max(eroded, FRINGE_SIZE)
    # A hard edge of the weight would show as a box inside any wider fringe.
    weight = compute_local_max(is_overexposed.amax(1, keepdim=True), FRINGE_SIZE)
    weight = compute_local_mean(compute_local_mean(weight, FRINGE_SIZE), FRINGE_SIZE)
    return x.lerp(x.maximum(background), (2 * weight).clamp(max=1))
