"""A microscope's optics, as far as a file declares them."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

VoxelSize: TypeAlias = tuple[float, float, float]  # Z, Y, X in nanometres


@dataclass(frozen=True, kw_only=True)
class Optics:
    """The optics of one channel. None is unknown, and lengths are in nanometres."""

    model: Literal["widefield", "confocal"] | None = None
    numerical_aperture: float | None = None
    wavelength: float | None = None  # of the emission
    refractive_index: float | None = None  # of the immersion medium
    excitation_wavelength: float | None = None
    pinhole: float | None = None  # the diameter in Airy units, 1.22 wavelength / NA
    is_transmitted: bool = False  # brightfield or the like, which no fluorescence PSF describes
