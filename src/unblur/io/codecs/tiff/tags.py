"""The TIFF tags that are copied to an output, and their adjustment for a crop."""

import re
from typing import Any

import numpy as np

from unblur.io.image_data import ImageData

ExtraTag = tuple[int, int, int, Any, bool]  # code, type, count, value, on the first page only

BYTE, ASCII, SHORT, LONG, UNDEFINED = 1, 2, 3, 4, 7
DESCRIPTION, ORIENTATION, X_RESOLUTION, X_POSITION, Y_POSITION = 270, 274, 282, 286, 287
XMP, IPTC, PHOTOSHOP, DNG_VERSION = 700, 33723, 34377, 50706
PIXEL_SCALE, TIEPOINTS, TRANSFORMATION, GEO_KEYS, RPC = 33550, 33922, 34264, 34735, 50844
GDAL_METADATA, GDAL_NODATA = 42112, 42113
COLORMAP, ICC_PROFILE = 320, 34675
PROVENANCE = 65150  # in the range for private use
PROVENANCE_PREFIX = b"unblur provenance "

# Besides these, every text tag is copied. Unknown binary tags may hold offsets or previews.
COPIED_CODES = {
    *(X_POSITION, Y_POSITION, 297, 318, 319),  # also PageNumber and chromaticities
    *(PIXEL_SCALE, TIEPOINTS, TRANSFORMATION, GEO_KEYS, 34736, RPC),
    *(34118, 34119, 34680, 34682, 34683),  # the text of Zeiss and FEI electron microscopes
}
REGENERATED_CODES = {DESCRIPTION, XMP, IPTC, GDAL_NODATA, PROVENANCE}
GDAL_STATISTICS = re.compile(rb'\s*<Item name="STATISTICS_[^>]*>[^<]*</Item>')


def read_tag_bytes(page: Any, code: int) -> bytes | None:
    """A tag's value as stored, since tifffile parses some and decodes text."""
    if (tag := page.tags.get(code)) is None:
        return None
    page.parent.filehandle.seek(tag.valueoffset)
    return bytes(page.parent.filehandle.read(tag.valuebytecount))


def read_copied_tags(page: Any) -> list[ExtraTag]:
    tags = {}
    for tag in page.tags:
        if (tag.code in COPIED_CODES or tag.dtype == ASCII) and tag.code not in REGENERATED_CODES:
            is_bytes = tag.dtype in (BYTE, ASCII, UNDEFINED)
            value = read_tag_bytes(page, tag.code) if is_bytes else tag.value
            tags[tag.code] = (tag.code, int(tag.dtype), tag.count, value, True)
    return list(tags.values())


def adapt_tags(tags: list[ExtraTag], image: ImageData) -> list[ExtraTag]:
    """``tags``, with coordinates shifted for a crop and without values that became false."""
    values = {code: value for code, _, _, value, _ in tags}
    if image.is_cropped:
        _shift_georeferencing(values, image.margins.left, image.margins.top)
        values = {c: v for c, v in values.items() if c not in (X_POSITION, Y_POSITION)}
    if image.is_uncertainty:
        values.pop(GDAL_METADATA, None)  # its offset and statistics describe the measurement
    elif GDAL_METADATA in values:
        values[GDAL_METADATA] = GDAL_STATISTICS.sub(b"", values[GDAL_METADATA])
    return [(c, dtype, count, values[c], True) for c, dtype, count, _, _ in tags if c in values]


def _shift_georeferencing(values: dict[int, Any], left: int, top: int) -> None:
    if TIEPOINTS in values:
        tiepoints = np.array(values[TIEPOINTS], float).reshape(-1, 6)  # I, J, K, X, Y, Z
        if PIXEL_SCALE in values:  # many readers assume a tiepoint at pixel (0, 0)
            tiepoints[:, 3:5] += left * values[PIXEL_SCALE][0], -top * values[PIXEL_SCALE][1]
        else:
            tiepoints[:, :2] -= left, top
        values[TIEPOINTS] = tuple(tiepoints.flat)
    if TRANSFORMATION in values:
        matrix = np.array(values[TRANSFORMATION], float).reshape(4, 4)
        matrix[:, 3] = matrix @ (left, top, 0, 1)
        values[TRANSFORMATION] = tuple(matrix.flat)
    if RPC in values:
        coefficients = np.array(values[RPC], float)
        coefficients[2:4] -= top, left  # LINE_OFF and SAMP_OFF
        values[RPC] = tuple(coefficients)
