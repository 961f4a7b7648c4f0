"""Progress reporting for the stages of the blind search."""

from collections.abc import Callable
from typing import TypeAlias

# Receives the fraction complete. An exception that it raises cancels the search.
ProgressCallback: TypeAlias = Callable[[float], object]


def ignore_progress(fraction_complete: float) -> None:
    """The default ``ProgressCallback``."""


def scale_progress(progress: ProgressCallback, start: float, stop: float) -> ProgressCallback:
    """The callback of a stage that covers ``start`` to ``stop`` of ``progress``."""
    return lambda fraction_complete: progress(start + fraction_complete * (stop - start))
