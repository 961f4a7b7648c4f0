"""The terms in which microscope files describe their optics."""

import math
import re
from collections import defaultdict
from typing import Any, Literal

from unblur.core.optics import Optics

# OME's acquisition modes, which CZI shares. Others, such as light sheet, have no PSF model.
MODELS: dict[str, Literal["widefield", "confocal"]] = {
    "widefield": "widefield",
    "laserscanningconfocalmicroscopy": "confocal",
    "spinningdiskconfocal": "confocal",
}
IMMERSION_INDICES = {"oil": 1.515, "water": 1.333, "waterdipping": 1.333, "air": 1.0, "dry": 1.0}
# The last word of a key in the text that Bio-Formats gives ImageJ, for each field of ``Optics``.
INFO_KEYS = {
    "model": "acquisitionmode",
    "numerical_aperture": "lensna|numericalaperture",
    "refractive_index": "refractiveindex|refractionindex",
    "wavelength": "emissionwavelength",
    "excitation_wavelength": "excitationwavelength",
    "pinhole": "pinholesizeairy",
}


def parse_positive(value: Any, scale: float = 1.0) -> float | None:
    """``value * scale``; None for anything but a positive number, as files write 0 for unknown."""
    try:
        number = float(str(value).replace(",", ".")) * scale
    except ValueError:
        return None
    return float(f"{number:.9g}") if 0 < number < math.inf else None


def get_model(acquisition_mode: str | None) -> Literal["widefield", "confocal"] | None:
    return MODELS.get((acquisition_mode or "").strip().lower())


def get_immersion_index(immersion: str | None) -> float | None:
    return IMMERSION_INDICES.get((immersion or "").strip().lower())


def parse_imagej_optics(info: str, channel_count: int) -> tuple[Optics, ...]:
    """The optics in the ``key = value`` lines of ImageJ's Info property.

    The lines outlive a split into channels, so a value counts only if it is unanimous or if there
    is one for each channel.
    """
    lines = re.findall(r"^(.*?)(?: #(\d+))? *[=:] *(\S+)\s*?$", info, re.MULTILINE)
    # A CZI file also lists the objectives and channels that were not used, under other keys.
    lines = [line for line in lines if line[0].startswith("Information|")] or lines
    channels: dict[int, dict[str, Any]] = defaultdict(dict)
    for field, pattern in INFO_KEYS.items():
        parse = get_model if field == "model" else parse_positive
        values = [
            parse(text)
            for key, _, text in sorted(lines, key=lambda line: int(line[1] or 0))
            if re.search(f"({pattern})$", key.replace(" ", "").lower())
        ]
        values = values[:1] * channel_count if len(set(values)) == 1 else values
        for index, value in enumerate(values if len(values) == channel_count else ()):
            channels[index][field] = value
    return tuple(Optics(**channels[index]) for index in range(channel_count) if channels)
