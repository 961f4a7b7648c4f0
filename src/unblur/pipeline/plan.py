"""What is decided before the first tile is restored, for planes and volumes alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from unblur.core.axes import AxisLayout
from unblur.core.options import RestoreOptions
from unblur.core.planes import Plane
from unblur.pipeline.tile import TileResult
from unblur.pipeline.tiling import Span, Tile
from unblur.psf.loading import NamedPsf


class ReportedParameters(Protocol):
    """The estimates that ``Result`` reports."""

    @property
    def noise(self) -> float: ...

    @property
    def gamma(self) -> float: ...

    @property
    def method(self) -> str: ...


class Restorer(Protocol):
    """Restores the tiles of one plane or volume. It is pickled for Dask, and holds no pixels."""

    @property
    def parameters(self) -> ReportedParameters: ...

    @property
    def options(self) -> RestoreOptions: ...

    def plan_tiles(self, plane: Plane) -> list[list[Span]]: ...

    def restore_tile(
        self, source: Plane, tile: Tile, tile_number: int, progress: Callable[[float], object]
    ) -> TileResult: ...


@dataclass(frozen=True)
class RestorationPlan:
    layout: AxisLayout
    tasks: Sequence[tuple[Plane, Restorer]]  # in the order of ``layout.iterate_groups``
    initial_psfs: list[NamedPsf]  # one, or one for each channel
    psfs: list[NamedPsf]  # after any correction
