"""Parsing specs such as ``widefield:na=1.4,wavelength=520``, and completing them from metadata."""

import math
from dataclasses import replace
from typing import Any

from unblur.core.optics import Optics, VoxelSize
from unblur.psf.optical import SUPPORT_RADII, Microscope

# For each key of a spec: the field of ``Optics``, its description, and its range.
PARAMETERS = {
    "na": ("numerical_aperture", "numerical aperture", 0.01, 2),
    "wavelength": ("wavelength", "emission wavelength in nanometres", 150, 3000),
    "index": ("refractive_index", "immersion medium's refractive index", 1, 2.2),
    "excitation": ("excitation_wavelength", "excitation wavelength in nanometres", 150, 3000),
    "pinhole": ("pinhole", "pinhole diameter in Airy units", 0, 30),
}
REQUIRED_EXAMPLES = {"na": 1.4, "wavelength": 520, "index": 1.515}
DEFAULT_PINHOLE = 1.0
DEFAULT_EXCITATION_RATIO = 0.94  # to the emission wavelength, as for 488 and 520 nm


def is_optical_spec(text: str) -> bool:
    return text.partition(":")[0].strip().lower() in SUPPORT_RADII


def apply_spec(spec: str, optics: Optics) -> Optics:
    """``optics`` with the model and the values of ``spec``."""
    model, _, arguments = spec.lower().partition(":")
    values: dict[str, Any] = {"model": model.strip()}
    keys = list(PARAMETERS if values["model"] == "confocal" else REQUIRED_EXAMPLES)
    for argument in filter(str.strip, arguments.split(",")):
        key, _, text = (part.strip() for part in argument.partition("="))
        try:
            value = float(text.removesuffix("nm"))
        except ValueError:
            value = math.nan
        if key not in keys or math.isnan(value) or PARAMETERS[key][0] in values:
            raise ValueError(
                f"invalid PSF spec {spec!r} at {argument.strip()!r}: expected KEY=NUMBER for each "
                f"of {', '.join(keys)} at most once, with '.' as the decimal separator"
            )
        values[PARAMETERS[key][0]] = value
    return replace(optics, **values)


def describe_missing_values(optics: Optics, voxel_size: VoxelSize | None) -> str | None:
    """What a PSF model lacks and how to give it, or None if it lacks nothing."""
    keys = [key for key in REQUIRED_EXAMPLES if getattr(optics, PARAMETERS[key][0]) is None]
    names = ["microscope type (widefield or confocal)"] * (optics.model is None)
    names += [PARAMETERS[key][1].removesuffix(" in nanometres") for key in keys]
    arguments = ",".join(f"{key}={REQUIRED_EXAMPLES[key]}" for key in keys)
    examples = [f"--psf {optics.model or 'widefield'}:{arguments}".rstrip(":")] * bool(names)
    if voxel_size is None:
        names.append("voxel size")
        examples.append("--voxel-size 200,65,65 (voxel_size: Z, Y, X in nanometres)")
    if not names:
        return None
    listed = " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
    verb, pronoun = ("is", "it") if len(names) == 1 else ("are", "them")
    return f"the {listed} {verb} unknown; give {pronoun} as in {' '.join(examples)}"


def check_optics(optics: Optics) -> None:
    """Raise if a known value of ``optics`` is impossible."""
    for key, (field, description, low, high) in PARAMETERS.items():
        if (value := getattr(optics, field)) is not None and not low <= value <= high:
            raise ValueError(f"{key}, the {description}, must be from {low} to {high}, not {value}")
    aperture, index = optics.numerical_aperture, optics.refractive_index
    if aperture and index and aperture >= index:
        raise ValueError(
            f"na={aperture:g} must be below index={index:g}, the immersion medium's refractive "
            "index: 1 for air, 1.33 for water, 1.515 for oil"
        )


def make_microscope(optics: Optics) -> Microscope:
    """Validate ``optics`` that lack no required value, and apply the confocal defaults."""
    check_optics(optics)
    aperture, wavelength, index = (getattr(optics, PARAMETERS[k][0]) for k in REQUIRED_EXAMPLES)
    excitation = optics.excitation_wavelength or round(DEFAULT_EXCITATION_RATIO * wavelength)
    pinhole = DEFAULT_PINHOLE if optics.pinhole is None else optics.pinhole
    return Microscope(str(optics.model), aperture, wavelength, index, excitation, pinhole)


def format_spec(microscope: Microscope) -> str:
    """The spec that gives ``microscope`` without metadata."""
    keys = PARAMETERS if microscope.model == "confocal" else REQUIRED_EXAMPLES
    values = (f"{key}={getattr(microscope, PARAMETERS[key][0]):.4g}" for key in keys)
    return f"{microscope.model}:{','.join(values)}"
