"""Conversion of the pixel sizes that files declare to metres or degrees."""

import math
from typing import Any

from unblur.core.options import PixelSize

METRES_PER_UNIT = {
    **dict.fromkeys(("m", "meter", "metre"), 1.0),
    **dict.fromkeys(("um", "µm", "μm", "\\u00b5m", "micron", "microns", "micrometer"), 1e-6),
    **dict.fromkeys(("nm", "nanometer"), 1e-9),
    **dict.fromkeys(("å", "\\u00c5", "angstrom"), 1e-10),
    **dict.fromkeys(("in", "inch"), 0.0254),
    **{"km": 1e3, "ft": 0.3048, "cm": 1e-2, "mm": 1e-3, "pm": 1e-12},
    **{"centimeter": 1e-2, "millimeter": 1e-3},
}
SECONDS_PER_UNIT = {
    **{"s": 1.0, "ms": 1e-3, "min": 60.0, "h": 3600.0},
    **{"second": 1.0, "millisecond": 1e-3, "minute": 60.0, "hour": 3600.0},
}
DEGREES_PER_UNIT = {
    **dict.fromkeys(("deg", "degree", "degrees"), 1.0),
    **{"rad": math.degrees(1), "arcmin": 1 / 60, "arcsec": 1 / 3600, "mas": 1 / 3.6e6},
}


def make_pixel_size(y: Any, x: Any, unit: Any) -> PixelSize | None:
    """None unless ``y`` and ``x`` are finite, non-zero numbers and ``unit`` is a known name."""
    try:
        y, x = abs(float(y)), abs(float(x))
    except (TypeError, ValueError):
        return None
    if not (0 < y < math.inf and 0 < x < math.inf):
        return None
    name = str(unit).strip().lower()
    if factor := METRES_PER_UNIT.get(name):
        return PixelSize(y * factor, x * factor, "m")
    if factor := DEGREES_PER_UNIT.get(name):
        return PixelSize(y * factor, x * factor, "deg")
    return None
