"""Selecting and reading the science images of a FITS file."""

import gzip
import math
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from astropy.io import fits

from unblur.io.codecs.fits.header import get_name_words, get_pixel_size, get_provenance
from unblur.io.codecs.fits.noise import get_error_kind, get_gain, read_variance
from unblur.io.image_data import ImageData, check_size

COPIED_NOTICE = "not restored, as they are not science images"
ERROR_NOTICE = "not written, as they describe the input's noise (--uncertainty gives the result's)"
# Words in the names of images that are not blurred measurements of the sky.
AUXILIARY_WORD = re.compile(
    r"I?VAR|(INV)?VARIANCE|INVVAR|COV\w*|ERR(OR)?S?|SIG(MA)?|RMS\w*|STAT|STD(DEV)?|UNC(ERT\w*)?"
    r"|IERR|IVM|NOISE|DQ|\w*MASK|MSK|BPM|BADPIX|FLAGS?|FLG|QUAL(ITY)?|WHT|WGT|WEIGHTS?|CTX|CON|CONTEXT|SAMP"
    r"|TIME|EXP(OSURE|TIME|MAP)?|AREA|NPIX|NIMAGE|SEG\w*|BKG|BACKGROUND|PSF|KERNEL|WAVE\w*"
    r"|WCSDVARR|D2IMARR|THUMB\w*|PREVIEW"
)
SCIENCE_WORD = re.compile(r"SCI(ENCE)?|CCD|CHIP")


@contextmanager
def open_fits(path: Path, **options: Any) -> Iterator[fits.HDUList]:
    """Open a plain or gzipped file. Raises ``ValueError`` if it is truncated."""
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    with warnings.catch_warnings(action="ignore"), fits.open(path, memmap=False, **options) as hdus:
        last_hdu = hdus[len(hdus) - 1].fileinfo()
        expected_size = last_hdu["datLoc"] + last_hdu["datSpan"]
        with gzip.open(path) if is_gzip else path.open("rb") as stream:
            stream.seek(expected_size)
            has_partial_header = stream.read(1) == b"X"  # XTENSION
            size = stream.seek(0, os.SEEK_END)
        if size < expected_size:
            raise ValueError(f"file is truncated: expected {expected_size} bytes, got {size}")
        if has_partial_header:
            raise ValueError(f"file is truncated or corrupt in the header of HDU {len(hdus)}")
        yield hdus


def is_image(hdu: Any) -> bool:
    return bool(hdu.is_image and len(hdu.shape) > 1 and all(hdu.shape))


def read(path: Path, format_name: str) -> list[ImageData]:
    with open_fits(path) as hdus:
        indices = _select_science_indices(hdus)
        check_size(sum(math.prod(hdus[index].shape) for index in indices))
        images = [_read_image(hdus, index, path) for index in indices]
        other_hdus = {n: hdu for n, hdu in enumerate(hdus) if is_image(hdu) and n not in indices}
        error_hdus = {n: hdu for n, hdu in other_hdus.items() if get_error_kind(hdu.header)}
        for index, image in zip(indices, images, strict=True):
            image.variance = read_variance(hdus, index, indices, list(error_hdus), image.pixels)
            image.gain = get_gain([hdus[index].header, hdus[0].header], image.pixels)
    copied_hdus = {n: hdu for n, hdu in other_hdus.items() if n not in error_hdus}
    for selection, notice in ((copied_hdus, COPIED_NOTICE), (error_hdus, ERROR_NOTICE)):
        if names := dict.fromkeys(hdu.name or f"HDU {n}" for n, hdu in selection.items()):
            images[0].notices += (f"{notice}: {', '.join(names)}",)
    for image in images[1:]:
        if not image.native["name"]:
            index = image.native["index"]
            image.notices += (f"HDU {index} has no EXTNAME and was restored as a science image",)
    return images


def read_provenance(path: Path) -> str | None:
    with open_fits(path, disable_image_compression=True) as hdus:
        return get_provenance(hdus[0].header, len(hdus))


def _select_science_indices(hdus: fits.HDUList) -> list[int]:
    """Every image but auxiliary ones. Where some are named SCI, any other name is auxiliary."""
    words = {index: get_name_words(hdu.header) for index, hdu in enumerate(hdus) if is_image(hdu)}
    if not words:
        raise ValueError("it holds no image, only tables or spectra")
    indices = [index for index in words if not any(map(AUXILIARY_WORD.fullmatch, words[index]))]
    if any(hdus[index].name == "SCI" for index in indices):
        indices = [index for index in indices if any(map(SCIENCE_WORD.fullmatch, words[index]))]
    return indices or [min(words)]


def _read_image(hdus: fits.HDUList, index: int, path: Path) -> ImageData:
    header = hdus[index].header.copy()  # reading the data removes the scaling keywords
    pixels = hdus[index].data
    pixels = pixels.astype(pixels.dtype.newbyteorder("="))
    nodata = None
    if isinstance(header.get("BLANK"), int) and header["BITPIX"] > 0:
        is_float = pixels.dtype.kind == "f"
        nodata = math.nan if is_float else header["BLANK"] + header.get("BZERO", 0)
        if is_float and header["BLANK"] == 0:  # Astropy takes 0 for the absence of BLANK
            pixels[pixels == pixels.dtype.type(header.get("BZERO", 0))] = math.nan
    return ImageData(
        pixels,
        "YX".rjust(pixels.ndim, "Q"),
        "grey",
        nodata=nodata,
        pixel_size=get_pixel_size(header) or get_pixel_size(hdus[0].header),
        native={
            "source": path.absolute(),
            "index": index,
            "name": hdus[index].name,
            "header": header,
            "dtype": pixels.dtype,
        },
    )
