"""Parsing PSF specs such as ``motion:15,30``."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from unblur.core.arrays import Array
from unblur.psf.geometry import MAX_PSF_SIZE
from unblur.psf.parametric import make_airy_psf, make_disk_psf, make_gaussian_psf, make_motion_psf


@dataclass(frozen=True)
class PsfFamily:
    make_psf: Callable[..., Array]
    parameter_names: tuple[str, ...]
    size_factor: float  # the array's size divided by the first parameter


FAMILIES = {
    "motion": PsfFamily(make_motion_psf, ("LENGTH", "DEGREES"), 1),
    "gaussian": PsfFamily(make_gaussian_psf, ("SIGMA",), 8),
    "disk": PsfFamily(make_disk_psf, ("RADIUS",), 2),
    "airy": PsfFamily(make_airy_psf, ("RADIUS",), 9),
}
SPEC_SYNTAX = {name: f"{name}:{','.join(f.parameter_names)}" for name, f in FAMILIES.items()}


def make_psf_from_spec(family_name: str, arguments: str) -> Array:
    """The PSF of the spec ``family_name:arguments``, for a key of ``FAMILIES``."""
    family, spec = FAMILIES[family_name], f"{family_name}:{arguments}"
    try:
        values = [float(argument) for argument in arguments.split(",")]
    except ValueError:
        values = []
    is_valid = 0 < len(values) <= len(family.parameter_names) and all(map(math.isfinite, values))
    if not is_valid or values[0] <= 0:
        raise ValueError(
            f"invalid PSF spec {spec!r}: expected {SPEC_SYNTAX[family_name]}, with "
            f"{family.parameter_names[0]} in pixels above 0 and '.' as the decimal separator"
        )
    if values[0] * family.size_factor > MAX_PSF_SIZE:
        raise ValueError(f"the PSF {spec} is wider than the limit of {MAX_PSF_SIZE} pixels")
    return family.make_psf(*values)
