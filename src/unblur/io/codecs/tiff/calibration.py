"""The pixel size that a TIFF declares, in any of its dialects but OME."""

import math
from typing import Any

from unblur.core.options import PixelSize
from unblur.io.codecs.tiff import tags
from unblur.io.metadata.units import make_pixel_size

RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
UNITS_PER_INCH = {"inch": 1.0, "cm": 2.54}
MAX_PRINT_DPI = 2400
MAX_SCANNER_DPI = 20000
MODEL_TYPE_KEY, LINEAR_UNIT_KEY, GEOGRAPHIC_MODEL = 1024, 3076, 2
LINEAR_UNITS = {9001: "m", 9002: "ft", 9003: "ft"}


def get_resolution(page: Any) -> tuple[float, float] | None:
    """Pixels per resolution unit in x and y, if the tags are present and valid."""
    is_valid = tags.X_RESOLUTION in page.tags and min(page.resolution) > 0
    return page.resolution if is_valid else None


def get_dpi(page: Any) -> tuple[float, float] | None:
    resolution = get_resolution(page)
    factor = UNITS_PER_INCH.get(RESOLUTION_UNITS.get(page.resolutionunit, ""))
    return (resolution[0] * factor, resolution[1] * factor) if resolution and factor else None


def get_pixel_size(page: Any, imagej_metadata: dict[str, Any] | None) -> PixelSize | None:
    return (
        _get_geotiff_pixel_size(page)
        or _get_sem_pixel_size(page)
        or _get_resolution_pixel_size(page, (imagej_metadata or {}).get("unit"))
    )


def _get_geotiff_pixel_size(page: Any) -> PixelSize | None:
    if tags.PIXEL_SCALE in page.tags:
        x, y = page.tags[tags.PIXEL_SCALE].value[:2]
    elif tags.TRANSFORMATION in page.tags:
        matrix = page.tags[tags.TRANSFORMATION].value
        x, y = math.hypot(matrix[0], matrix[4]), math.hypot(matrix[1], matrix[5])
    else:
        return None
    directory = page.tags.valueof(tags.GEO_KEYS, ())  # a header, then id, location, count, value
    keys = dict(zip(directory[4::4], directory[7::4], strict=False))
    is_geographic = keys.get(MODEL_TYPE_KEY) == GEOGRAPHIC_MODEL
    linear_unit = LINEAR_UNITS.get(keys.get(LINEAR_UNIT_KEY, 9001))
    return make_pixel_size(y, x, "deg" if is_geographic else linear_unit)


def _get_sem_pixel_size(page: Any) -> PixelSize | None:
    if scan := (page.parent.fei_metadata or {}).get("Scan"):
        width = scan.get("PixelWidth")
        return make_pixel_size(scan.get("PixelHeight", width), width, "m")
    zeiss_entry = (page.parent.sem_metadata or {}).get("ap_image_pixel_size", ())
    if len(zeiss_entry) == 3:
        _, size, unit = zeiss_entry
        return make_pixel_size(size, size, unit)
    return None


def _get_resolution_pixel_size(page: Any, imagej_unit: str | None) -> PixelSize | None:
    resolution = get_resolution(page)
    unit = imagej_unit or RESOLUTION_UNITS.get(page.resolutionunit)
    if resolution is None or unit is None:
        return None
    if unit in UNITS_PER_INCH and _is_nominal_dpi(resolution[0] * UNITS_PER_INCH[unit]):
        return None
    return make_pixel_size(1 / resolution[1], 1 / resolution[0], unit)


def _is_nominal_dpi(dpi: float) -> bool:
    """Whether ``dpi`` is a setting of a screen, printer or scanner rather than a calibration."""
    is_round = abs(dpi - round(dpi, -2)) < 2 and round(dpi) % 254 != 0  # 12700 dpi is 2 µm
    return dpi <= MAX_PRINT_DPI or (dpi <= MAX_SCANNER_DPI and is_round)
