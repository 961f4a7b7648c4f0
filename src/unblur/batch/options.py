"""The options that all jobs of a batch share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unblur.core.options import RestoreOptions

if TYPE_CHECKING:
    from unblur.psf.loading import NamedPsf

Crop = tuple[int, int, int, int]  # left, top, width, height


@dataclass(frozen=True)
class JobOptions:
    """How to restore a file, and which further files to write."""

    restore: RestoreOptions = field(default_factory=RestoreOptions)
    crop: Crop | None = None
    save_psf: Path | None = None
    uncertainty: Path | None = None
    estimated_psf: "NamedPsf | None" = None  # a cached estimate, used if restore.psf is None

    @property
    def psf_sources(self) -> list[Any]:
        """``restore.psf`` as a list of paths, specs or arrays."""
        psf = self.restore.psf
        return [] if psf is None else list(psf) if isinstance(psf, list | tuple) else [psf]

    @property
    def extra_outputs(self) -> list[Path]:
        return [path for path in (self.save_psf, self.uncertainty) if path]
