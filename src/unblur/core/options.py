"""The options of a restoration, shared by every front end and validated once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from unblur.core.optics import Optics, VoxelSize

Method = Literal[
    "auto", "poisson", "wiener", "tv", "richardson-lucy", "dncnn", "diffusion", "inject"
]
BlurFamily = Literal["motion", "shake", "defocus", "soft"]
Boundary = Literal["open", "periodic"]
ChannelAxis = int | Literal["auto"] | None

CHOICES = {"method": get_args(Method), "boundary": get_args(Boundary)}
RANGES = {
    "noise": (0, math.inf),
    "gain": (1e-12, math.inf),
    "offset": (-math.inf, math.inf),
    "detail": (0, 1),
    "smooth": (0.05, 20),
    "gamma": (0.2, 4),
    "average": (1, 256),
    "steps": (1, 1000),
    "seed": (0, 2**32),
}
MAX_DIFFUSION_LEVEL = 20


@dataclass(frozen=True)
class PixelSize:
    """The sampling interval that a file declares, as a length or as an angle on the sky."""

    y: float
    x: float
    unit: Literal["m", "deg"]


@dataclass(frozen=True, kw_only=True)
class RestoreOptions:
    """The keywords of ``unblur.restore``, which documents them, and what a file declares."""

    psf: Any = None
    region: Any = None
    blur: BlurFamily | None = None
    noise: float | None = None
    variance: Any = None
    gain: float | None = None
    offset: float | None = None
    mask: Any = None
    nodata: float | None = None
    method: Method = "auto"
    prior: Any = None
    detail: float = 0.0
    smooth: float = 1.0
    gamma: float | None = None
    average: int | None = None
    levels: Sequence[float] | None = None
    boundary: Boundary = "open"
    seed: int = 0
    steps: int | None = None
    ancestral: bool = False
    uncertainty: bool = False
    full_resolution: bool = False
    channel_axis: ChannelAxis = "auto"
    colour: bool | None = None
    dtype: Any = None
    voxel_size: VoxelSize | None = None
    device: str | None = None
    pixel_size: PixelSize | None = None
    depth_axis: int | None = None  # by default the last plane axis
    optics: tuple[Optics, ...] = ()  # for each channel

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        for name, (low, high) in RANGES.items():
            value = getattr(self, name)
            if value is not None and not (low <= value <= high and math.isfinite(value)):
                raise ValueError(f"{name} must be from {low} to {high}, not {value}")
        if self.levels is not None and not (
            len(self.levels) and all(0 < level <= MAX_DIFFUSION_LEVEL for level in self.levels)
        ):
            raise ValueError(
                f"levels must be above 0 and at most {MAX_DIFFUSION_LEVEL}, on a scale where "
                f"white is 1, not {list(self.levels)}"
            )
        self._check_combination()

    @property
    def is_automatic(self) -> bool:
        """Whether nothing asks for a particular change, so that a clean image may stay as it is."""
        # A cached blind estimate, unlike a given PSF, has a confidence.
        is_blind = self.psf is None or getattr(self.psf, "confidence", None) is not None
        is_estimated = is_blind and self.noise is None and self.prior is None
        return is_estimated and self.method == "auto" and self.smooth == 1 and not self.detail

    @property
    def allows_reduction(self) -> bool:
        """Whether a large photograph may be restored on a coarser grid."""
        needs_every_pixel = self.full_resolution or self.detail or self.uncertainty or self.average
        return self.prior is None and not needs_every_pixel

    def _check_combination(self) -> None:
        if self.blur not in (None, *get_args(BlurFamily)):
            families = ", ".join(get_args(BlurFamily))
            raise ValueError(f"blur must be one of {families}, not {self.blur!r}")
        if self.blur is not None and self.psf is not None:
            raise ValueError(f"blur={self.blur} is a family to estimate; omit it, or omit psf")
        has_diffusion_options = self.levels is not None or self.steps or self.ancestral
        if has_diffusion_options and self.method not in ("diffusion", "inject"):
            raise ValueError(
                "levels, steps and ancestral are for the methods diffusion and inject, "
                f"not {self.method}"
            )
        if self.method != "auto" and self.detail:
            raise ValueError(f"detail is for the method auto, not {self.method}")
        if self.method not in ("auto", "poisson") and self.uncertainty:
            raise ValueError(f"uncertainty is for the methods auto and poisson, not {self.method}")
        if self.prior is not None and self.method in ("poisson", "wiener", "tv", "richardson-lucy"):
            raise ValueError(f"the method {self.method} takes no prior")
        if self.average and self.mask is None:
            raise ValueError(f"average={self.average} needs a mask of the averaged pixels")
