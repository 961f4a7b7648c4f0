"""The interface of a solver."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from unblur.operators.problem import Problem


@dataclass(frozen=True)
class Estimate:
    """An iterate: encoded N×C×H×W values on the problem's canvas."""

    image: Tensor
    uncertainty: Tensor | None = None  # the standard deviation of its error


class Solver(Protocol):
    @property
    def step_count(self) -> int:
        """The number of estimates that ``iterate`` yields."""

    def iterate(self, problem: Problem) -> Iterator[Estimate]:
        """Yield an estimate after each step; the last one is the result."""
