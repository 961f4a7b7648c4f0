"""FITS header keywords: pixel size, coordinates after a crop, and the provenance record."""

import math
import re

from astropy.io import fits

from unblur.core.options import PixelSize
from unblur.io.image_data import Margins
from unblur.io.metadata.units import make_pixel_size

NAME_KEYWORDS = ("EXTNAME", "EXTTYPE", "HDUCLAS2")
PIXEL_SCALE_KEYWORDS = ("PIXSCALE", "PIXELSCL", "SECPIX", "PIXSCAL", "PIXSCAL1", "SECPIX1")
CELESTIAL_AXIS = re.compile(r"(RA--|DEC-|.LON|.LAT|..LN|..LT)-|(RA|DEC|.LON|.LAT)$")
SECTION_KEYWORDS = ("DATASEC", "TRIMSEC", "BIASSEC", "CCDSEC", "DETSEC", "AMPSEC")

RECORD_TITLE = "unblur provenance"
RECORD_START = re.compile(rf"{RECORD_TITLE}, HDU count (\d+):")
RECORD_LINE = re.compile(r"unblur \|(.*)\|")  # delimited, since FITS ignores trailing spaces
RECORD_LINE_LENGTH = 63


def get_name_words(header: fits.Header) -> list[str]:
    """The upper-case words that name an HDU's content."""
    names = " ".join(str(header.get(keyword, "")) for keyword in NAME_KEYWORDS)
    return re.findall("[A-Z]+(?:2IMARR)?", names.upper())


def get_pixel_size(header: fits.Header) -> PixelSize | None:
    """From the WCS if it has units, or else from a keyword such as PIXSCALE, in arcseconds."""
    if size := _get_wcs_pixel_size(header):
        return size
    for keyword in filter(header.__contains__, PIXEL_SCALE_KEYWORDS):
        unit = re.search(r"\b(arcsec|arcmin|mas|deg)", header.comments[keyword].lower())
        x = header[keyword]
        y = header.get(keyword.replace("1", "2"), x)
        return make_pixel_size(y, x, unit[1] if unit else "arcsec")
    return None


def _get_wcs_pixel_size(header: fits.Header) -> PixelSize | None:
    """The lengths of the columns of the matrix from pixel to world coordinates."""
    axes = (1, 2)
    units = {
        header.get(f"CUNIT{i}") or ("deg" if CELESTIAL_AXIS.match(str(axis_type)) else None)
        for i, axis_type in ((i, header.get(f"CTYPE{i}")) for i in axes)
    }
    if len(units) > 1:  # for example, a long-slit spectrum
        return None
    try:
        if any(f"CD{i}_{j}" in header for i in axes for j in axes):
            columns = [[float(header.get(f"CD{i}_{j}", 0)) for i in axes] for j in axes]
        elif "CDELT1" in header or "PC1_1" in header:
            scales = {i: float(header.get(f"CDELT{i}", 1)) for i in axes}
            columns = [[scales[i] * header.get(f"PC{i}_{j}", i == j) for i in axes] for j in axes]
        else:
            return None
    except (TypeError, ValueError):
        return None
    x, y = (math.hypot(*column) for column in columns)
    if (x, y) == (1, 1):  # the placeholder that libraries write for an undefined scale
        return None
    return make_pixel_size(y, x, units.pop())


def set_pixel_size(header: fits.Header, size: PixelSize) -> None:
    header.update(CDELT1=size.x, CDELT2=size.y, CUNIT1=size.unit, CUNIT2=size.unit)


def shift_coordinates(header: fits.Header, margins: Margins) -> None:
    """Keep every pixel's world and detector coordinates after ``margins`` were cropped away."""
    if not any(margins):
        return
    wcs_names = {m[1] for key in header if (m := re.fullmatch("(?:CTYPE|CRPIX)[12]([A-Z]?)", key))}
    for axis, offset in ((1, margins.left), (2, margins.top)):
        for name in sorted(wcs_names):
            header[f"CRPIX{axis}{name}"] = header.get(f"CRPIX{axis}{name}", 0.0) - offset
        for keyword, sign in ((f"LTV{axis}", -1), (f"CNPIX{axis}", 1)):  # IRAF's and DSS's origin
            if keyword in header:
                header[keyword] += sign * offset
    for keyword in SECTION_KEYWORDS:
        header.remove(keyword, ignore_missing=True)


def shift_distortion_table(header: fits.Header, margins: Margins) -> None:
    """A distortion table's CRVAL is in pixels of the image that it corrects."""
    for axis, offset in ((1, margins.left), (2, margins.top)):
        header[f"CRVAL{axis}"] = header.get(f"CRVAL{axis}", 0.0) - offset


def get_provenance(header: fits.Header, hdu_count: int) -> str | None:
    """The last record in HISTORY, unless it was written for another ``hdu_count``."""
    parts: list[str] | None = None
    for line in header.get("HISTORY", ()):
        if line.startswith(RECORD_TITLE):
            start = RECORD_START.fullmatch(line)
            parts = [] if start and int(start[1]) == hdu_count else None
        elif parts is not None and (match := RECORD_LINE.fullmatch(line)):
            parts.append(match[1])
    return "".join(parts or ()) or None


def set_provenance(header: fits.Header, record: str | None, hdu_count: int) -> None:
    """Mark earlier records in HISTORY as superseded, and append ``record``."""
    for index, card in enumerate(header.cards):
        if card.keyword == "HISTORY" and RECORD_START.fullmatch(card.value):
            header[index] = f"{RECORD_TITLE} of an earlier run:"
    if record:
        header.append(("HISTORY", f"{RECORD_TITLE}, HDU count {hdu_count}:"), end=True)
        for offset in range(0, len(record), RECORD_LINE_LENGTH):
            line = f"unblur |{record[offset : offset + RECORD_LINE_LENGTH]}|"
            header.append(("HISTORY", line), end=True)


def format_header(header: fits.Header, margins: Margins) -> str:
    """``header`` as lines of text for another format's description, shifted by ``margins``."""
    header = header.copy()
    shift_coordinates(header, margins)
    set_provenance(header, None, 0)
    return str(header.tostring("\n", endcard=False, padding=False))
