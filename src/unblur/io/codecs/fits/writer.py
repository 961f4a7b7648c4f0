"""Writing FITS files: the source's HDUs, with the science images replaced."""

import gzip
import io
import itertools
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from astropy.io import fits

from unblur.core.arrays import Array
from unblur.io.codecs.fits import header as keywords
from unblur.io.codecs.fits.noise import get_error_kind
from unblur.io.codecs.fits.reader import is_image, open_fits
from unblur.io.image_data import ImageData

SCALING_KEYWORDS = ("BSCALE", "BZERO", "BLANK")
DISTORTION_NAMES = ("WCSDVARR", "D2IMARR")
PREVIEW_PREFIXES = ("THUMB", "PREVIEW")
VERIFY_MODE = "silentfix+ignore"


def write(file: BinaryIO, images: list[ImageData], path: Path) -> None:
    suffix, first = path.suffix.lower(), images[0]
    source_path = first.get_native_metadata("FITS").get("source")
    if source_path is None:
        data = _serialize([_make_foreign_hdu(image) for image in images], first, suffix == ".fz")
    else:
        # None keeps each HDU's own choice, for tile compression inside a plain .fits.
        is_tiled = suffix == ".fz" or (False if source_path.suffix.lower() == ".fz" else None)
        with open_fits(source_path, do_not_scale_image_data=True) as source:
            data = _serialize(_replace_hdus(source, images), first, is_tiled)
    file.write(gzip.compress(data, 6, mtime=0) if suffix == ".gz" else data)


def _make_foreign_hdu(image: ImageData) -> Any:
    pixels = np.moveaxis(image.pixels, -1, -3) if "S" in image.axes else image.pixels
    header = fits.Header()
    if image.pixel_size:
        keywords.set_pixel_size(header, image.pixel_size)
    return _make_hdu(fits.ImageHDU, *_encode_unscaled(pixels, image.nodata, header))


def _replace_hdus(source: fits.HDUList, images: list[ImageData]) -> list[Any]:
    replacements = {image.native["index"]: image for image in images}
    margins = images[0].margins
    margins_by_size = {source[i].shape[-2:]: image.margins for i, image in replacements.items()}
    hdus = []
    for index, hdu in enumerate(source):
        if index in replacements:
            hdu = _make_science_hdu(hdu, replacements[index])
        elif hdu.name.startswith("WCS") or hdu.name in DISTORTION_NAMES:
            if hdu.name in DISTORTION_NAMES and any(margins):
                keywords.shift_distortion_table(hdu.header, margins)
        elif index == 0 and not is_image(hdu):
            keywords.shift_coordinates(hdu.header, margins)  # extensions may inherit its WCS
        elif images[0].is_uncertainty or _is_stale(hdu):
            if index > 0:
                continue
            hdu = fits.PrimaryHDU(header=hdu.header)
        elif any(margins) and is_image(hdu) and hdu.shape[-2:] in margins_by_size:
            (height, width), header = hdu.shape[-2:], hdu.header.copy()
            left, top, right, bottom = margins_by_size[height, width]
            keywords.shift_coordinates(header, margins)
            cropped = hdu.data[..., top : height - bottom, left : width - right]
            hdu = _make_hdu(type(hdu), cropped, header)
        hdus.append(hdu)
    return hdus


def _is_stale(hdu: Any) -> bool:
    """Whether ``hdu`` describes the input's pixels, and would pass for describing the result."""
    is_error = is_image(hdu) and get_error_kind(hdu.header) is not None
    return bool(is_error or hdu.name.startswith(PREVIEW_PREFIXES))


def _make_science_hdu(source_hdu: Any, image: ImageData) -> Any:
    header = source_hdu.header.copy()
    keywords.shift_coordinates(header, image.margins)
    for keyword, reduce in (("DATAMIN", np.min), ("DATAMAX", np.max)):
        if keyword in header and (is_finite := np.isfinite(image.pixels)).any():
            header[keyword] = float(reduce(image.pixels[is_finite]))
    stored = _encode_scaled(image, header)
    if stored is None:
        stored, header = _encode_unscaled(image.pixels, image.nodata, header)
    return _make_hdu(type(source_hdu), stored, header)


def exceeds_scaled_range(image: ImageData) -> bool:
    """Whether ``image`` was read from scaled integers, but has to be written as floats."""
    header = image.get_native_metadata("FITS").get("header")
    return bool(header) and _is_scaled(image, header) and _encode_scaled(image, header) is None


def _is_scaled(image: ImageData, header: fits.Header) -> bool:
    dtype = image.pixels.dtype
    is_scaled = header["BITPIX"] > 0 and dtype.kind == "f" and dtype == image.native["dtype"]
    return bool(is_scaled and not image.is_dtype_requested)


def _encode_scaled(image: ImageData, header: fits.Header) -> Array | None:
    """Floats in the scaled integers that they were read from; None if that would lose values."""
    pixels, bitpix = image.pixels, header["BITPIX"]
    if not _is_scaled(image, header):
        return None
    dtype = np.dtype("uint8" if bitpix == 8 else f"int{bitpix}")
    stored = np.rint((pixels.astype(float) - header.get("BZERO", 0)) / header.get("BSCALE", 1))
    is_blank, limits = np.isnan(stored), np.iinfo(dtype)
    is_invalid = (stored < limits.min) | (stored > limits.max) | (stored == header.get("BLANK"))
    if is_invalid.any() or (is_blank.any() and "BLANK" not in header):
        return None
    return np.asarray(np.where(is_blank, header.get("BLANK", 0), stored), dtype)


def _encode_unscaled(
    pixels: Array, nodata: float | None, header: fits.Header
) -> tuple[Array, fits.Header]:
    """``pixels`` in their own dtype, and ``header`` with the keywords that declare it."""
    dtype, scaling = pixels.dtype, {}
    if dtype.kind == "f":
        if nodata is not None:  # FITS has no other marker for floats
            pixels = np.where(pixels == dtype.type(nodata), np.nan, pixels)
    else:
        offset = 0
        # FITS bytes are unsigned, and wider integers signed; BZERO flips the sign bit.
        stored_dtype = np.dtype("uint8" if dtype.itemsize == 1 else f"int{8 * dtype.itemsize}")
        if dtype != stored_dtype:
            offset = np.iinfo(dtype).min - np.iinfo(stored_dtype).min
            pixels = (pixels ^ dtype.type(offset)).view(stored_dtype)
            scaling = {"BSCALE": 1, "BZERO": offset}
        if nodata is not None:
            scaling["BLANK"] = int(nodata) - offset
    for keyword in set(SCALING_KEYWORDS) - set(scaling):
        header.remove(keyword, ignore_missing=True)
    header.update(scaling)
    return pixels, header


def _make_hdu(hdu_type: Any, stored: Array, header: fits.Header) -> Any:
    """An HDU of ``stored`` values, to which the scaling keywords of ``header`` apply."""
    options: dict[str, Any] = {}
    if hdu_type is fits.CompImageHDU:  # always lossless; Rice would quantize floats
        is_rice = stored.dtype.kind != "f" and stored.dtype.itemsize <= 4
        options = {"compression_type": "RICE_1" if is_rice else "GZIP_2", "quantize_level": 0}
    hdu = hdu_type(np.array(stored, order="C"), header.copy(), **options)
    # The constructor drops these cards; they are put back at their positions.
    dropped_keywords = SCALING_KEYWORDS + ("EXTEND",) * (hdu_type is fits.PrimaryHDU)
    for previous, card in itertools.pairwise(header.cards):
        if card.keyword in dropped_keywords and card.keyword not in hdu.header:
            after = previous.keyword if previous.keyword in hdu.header else None
            hdu.header.set(card.keyword, card.value, card.comment, after=after)
    return hdu


def _set_tile_compression(hdu: Any, is_tiled: bool) -> Any:
    if not is_image(hdu) or isinstance(hdu, fits.CompImageHDU) == is_tiled:
        return hdu
    header = hdu.header.copy()
    return _make_hdu(fits.CompImageHDU if is_tiled else fits.ImageHDU, hdu.data, header)


def _serialize(hdus: list[Any], first_image: ImageData, is_tiled: bool | None) -> bytes:
    has_checksum, has_datasum = (any(k in h.header for h in hdus) for k in ("CHECKSUM", "DATASUM"))
    if is_tiled is not None:
        hdus = [_set_tile_compression(hdu, is_tiled) for hdu in hdus]
    if isinstance(hdus[0], fits.CompImageHDU):
        hdus.insert(0, fits.PrimaryHDU())
    elif not isinstance(hdus[0], fits.PrimaryHDU):
        hdus[0] = _make_hdu(fits.PrimaryHDU, hdus[0].data, hdus[0].header)
    keywords.set_provenance(hdus[0].header, first_image.provenance, len(hdus))
    buffer = io.BytesIO()
    fits.HDUList(hdus).writeto(buffer, output_verify=VERIFY_MODE)
    if not has_checksum and not has_datasum and fits.CompImageHDU not in map(type, hdus):
        return buffer.getvalue()
    return _update_checksums(_clear_tile_timestamps(buffer.getvalue()), has_checksum, has_datasum)


def _open_stored(data: bytes) -> fits.HDUList:
    options = {"disable_image_compression": True, "do_not_scale_image_data": True}
    return fits.open(io.BytesIO(data), **options)


def _clear_tile_timestamps(data: bytes) -> bytes:
    """Astropy puts the time into each gzipped tile, which would make outputs irreproducible."""
    cleared = np.frombuffer(data, np.uint8).copy()
    with _open_stored(data) as hdus:
        for hdu in hdus:
            header, table_offset = hdu.header, hdu.fileinfo()["datLoc"]
            if header.get("ZCMPTYPE") == "GZIP_2" and header["TFIELDS"] == 1:
                row_size, row_count = header["NAXIS1"], header["NAXIS2"]
                descriptors = np.frombuffer(data, f">i{row_size // 2}", 2 * row_count, table_offset)
                heap_offset = table_offset + header.get("THEAP", row_size * row_count)
                tile_offsets = heap_offset + descriptors[1::2].astype(np.int64)
                cleared[tile_offsets[:, None] + np.arange(4, 8)] = 0  # gzip's MTIME field
    return cleared.tobytes()


def _update_checksums(data: bytes, has_checksum: bool, has_datasum: bool) -> bytes:
    """Checksums cover the final bytes, so they take a second pass. Their comments have no date."""
    with _open_stored(data) as hdus:
        for hdu in hdus:
            if has_checksum or "CHECKSUM" in hdu.header:
                hdu.add_checksum(when="updated by unblur")
            elif has_datasum or "DATASUM" in hdu.header:
                hdu.add_datasum(when="updated by unblur")
        buffer = io.BytesIO()
        hdus.writeto(buffer, output_verify="ignore")
    return buffer.getvalue()
