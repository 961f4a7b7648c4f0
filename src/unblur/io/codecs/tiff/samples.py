"""Conversion between a TIFF's stored samples and the values that are restored."""

from dataclasses import replace
from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from unblur.core.arrays import Array
from unblur.io.image_data import Colour, ImageData

COLOURS: dict[int, Colour] = {
    PHOTOMETRIC.MINISWHITE: "grey",
    PHOTOMETRIC.MINISBLACK: "grey",
    PHOTOMETRIC.RGB: "rgb",
    PHOTOMETRIC.PALETTE: "grey",
    PHOTOMETRIC.SEPARATED: "cmyk",
    PHOTOMETRIC.CIELAB: "lab",
}
PHOTOMETRICS = {"rgb": PHOTOMETRIC.RGB, "cmyk": PHOTOMETRIC.SEPARATED, "lab": PHOTOMETRIC.CIELAB}
MAX_LOOKUP_TABLE_STEP = 1024  # mean difference of adjacent entries; a palette's are unordered


def decode_samples(pixels: Array, axes: str, page: Any, nodata: float | None) -> ImageData:
    """Expand palettes and low bit depths, and make every sample increase with brightness."""
    photometric, bits, extras = page.photometric, page.bitspersample, tuple(page.extrasamples)
    is_jpeg = page.compression in (COMPRESSION.OJPEG, COMPRESSION.JPEG)
    if photometric == PHOTOMETRIC.YCBCR and is_jpeg:
        photometric = PHOTOMETRIC.RGB  # as the decoder returns it
    if photometric not in COLOURS:
        name = PHOTOMETRIC(photometric).name
        raise ValueError(f"photometric interpretation {name} is not supported; save it as RGB")
    if photometric == PHOTOMETRIC.PALETTE and not _is_lookup_table(page):
        pixels, axes = _expand_palette(pixels, page, nodata), axes + "S"
        extras = () if nodata is None else (EXTRASAMPLE.UNASSALPHA,)
        photometric, bits, nodata = PHOTOMETRIC.RGB, 8 * pixels.itemsize, None
    elif bits < 8:
        scale, bits = 255 / (2**bits - 1), 8
        pixels, nodata = np.rint(pixels * scale).astype(np.uint8), nodata and round(nodata * scale)
    sample_count = pixels.shape[-1] if "S" in axes else 1
    colour = _get_colour(photometric, extras, sample_count)
    if photometric == PHOTOMETRIC.RGB and sample_count > 3 and not extras:
        extras = (EXTRASAMPLE.UNSPECIFIED,) * (sample_count - 3)
    options = {
        "photometric": photometric,
        "extrasamples": extras or None,
        "colormap": page.colormap if photometric == PHOTOMETRIC.PALETTE else None,
    }
    native = {"sample_options": options, "sample_count": sample_count, "dtype": pixels.dtype}
    is_packed = pixels.dtype.kind == "u" and bits < 8 * pixels.itemsize
    image = ImageData(
        pixels, axes, colour, bits=bits if is_packed else None, nodata=nodata, native=native
    )
    return _toggle_encoding(image, photometric)


def encode_samples(image: ImageData) -> tuple[ImageData, dict[str, Any]]:
    """Undo ``decode_samples``. Also returns the matching keywords of ``TiffWriter.write``."""
    native = image.get_native_metadata("TIFF")
    is_unchanged = native.get("sample_count") == image.samples and not image.is_uncertainty
    options = dict(native["sample_options"]) if is_unchanged else _choose_sample_options(image)
    is_dtype_specific = options["photometric"] in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.MINISWHITE)
    if is_dtype_specific and image.pixels.dtype != native["dtype"]:
        options.update(photometric=PHOTOMETRIC.MINISBLACK, colormap=None)
    if image.bits:
        options.update(bitspersample=image.bits, compression=None)  # tifffile cannot combine them
    return _toggle_encoding(image, options["photometric"]), options


def _choose_sample_options(image: ImageData) -> dict[str, Any]:
    is_premultiplied = image.colour == "premultiplied"
    colour = "rgb" if is_premultiplied and image.samples > 2 else image.colour
    alpha = EXTRASAMPLE.ASSOCALPHA if is_premultiplied else EXTRASAMPLE.UNASSALPHA
    return {
        "photometric": PHOTOMETRICS.get(colour, PHOTOMETRIC.MINISBLACK),
        "extrasamples": (alpha,) if image.has_alpha else None,
    }


def _get_colour(photometric: int, extras: tuple[int, ...], sample_count: int) -> Colour:
    colour = COLOURS[photometric]
    if colour not in ("grey", "rgb"):
        return colour if len(extras) < 2 or colour == "lab" else "separate"
    extra_count = sample_count - (3 if colour == "rgb" else 1)
    if extra_count == 0 or extras == (EXTRASAMPLE.UNASSALPHA,):
        return colour
    return "premultiplied" if extras == (EXTRASAMPLE.ASSOCALPHA,) else "separate"


def _is_lookup_table(page: Any) -> bool:
    """Whether the indices are measurements, and the colormap only tints them for display."""
    if page.parent.is_imagej:
        return True
    step = np.abs(np.diff(page.colormap.astype(int))).mean()
    return bool(page.bitspersample > 8 and step < MAX_LOOKUP_TABLE_STEP)


def _expand_palette(indices: Array, page: Any, nodata: float | None) -> Array:
    palette: Array = page.colormap.T
    if page.bitspersample <= 8:
        palette = (palette >> (8 if palette.max() > 255 else 0)).astype(np.uint8)
    if nodata is not None:
        alpha = (np.arange(len(palette)) != nodata) * np.iinfo(palette.dtype).max
        palette = np.column_stack([palette, alpha.astype(palette.dtype)])
    return palette[indices.astype(np.uint16)]


def _toggle_encoding(image: ImageData, photometric: int) -> ImageData:
    """Invert white-is-zero values, and offset Lab's signed a and b. Both undo themselves."""
    pixels, nodata = image.pixels, image.nodata
    if photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
        white = 2 ** (image.bits or 8 * pixels.itemsize) - 1
        pixels, nodata = white - pixels, None if nodata is None else white - nodata
    elif photometric == PHOTOMETRIC.CIELAB:
        sign_bit = 1 << (8 * pixels.itemsize - 1)
        pixels = pixels ^ np.array([0, sign_bit, sign_bit, 0][: image.samples], pixels.dtype)
    return replace(image, pixels=pixels, nodata=nodata)
