"""An immutable snapshot of everything that one browser tab shows."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from unblur.batch.options import Crop
from unblur.core.options import RestoreOptions
from unblur.session.files import FileSession
from unblur.session.output import SessionOutput

PREVIEW_SIZE = (320, 320)  # in pixels; restored in about a second
COMPARISON_HEIGHT = 520  # in CSS pixels, on a wide screen


@dataclass(frozen=True, eq=False)
class Task:
    """A computation on the worker thread. Tasks compare by identity."""

    session: FileSession
    options: RestoreOptions
    crop: Crop | None  # None restores the whole image


@dataclass(frozen=True)
class PageState:
    session: FileSession | None = None
    image_id: int = 0  # increases with each opened image
    open_error: str = ""
    # What the controls specify, or the message that says why they are invalid.
    control_options: RestoreOptions | str = field(default_factory=RestoreOptions)
    mask_path: Path | None = None
    region: Path | Crop | None = None
    centre: tuple[float, float] = (0.5, 0.5)  # of the preview, as (x, y) in 0 to 1
    is_zoomed: bool = False
    viewport_size: tuple[int, int] = (COMPARISON_HEIGHT,) * 2  # the comparison's, in CSS pixels
    task: Task | None = None  # the only task that may report progress, an output or an error
    is_estimating: bool = False
    fraction_complete: float = 0.0
    output: SessionOutput | None = None  # may be outdated while there is a task
    error: str = ""
    is_cancelled: bool = False

    @property
    def options(self) -> RestoreOptions | None:
        options = self.control_options
        if isinstance(options, str):
            return None
        region = None if options.psf == "none" else self.region  # no blur to confine
        return replace(options, mask=self.mask_path, region=region)

    @property
    def preview_crop(self) -> Crop | None:
        return self.session.get_crop(self.centre, PREVIEW_SIZE) if self.session else None

    @property
    def is_restoring(self) -> bool:
        return self.task is not None and self.task.crop is None

    @property
    def current_output(self) -> SessionOutput | None:
        """``output``, if it has the present options and covers the preview's crop."""
        output = self.output
        if output and output.options == self.options and output.crop in (None, self.preview_crop):
            return output
        return None

    @property
    def download_paths(self) -> tuple[Path, ...]:
        return self.current_output.paths if self.current_output else ()
