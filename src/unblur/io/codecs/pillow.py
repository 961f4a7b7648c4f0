"""Conversions between ``ImageData`` and Pillow's images, shared by the codecs that use Pillow."""

import warnings
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from unblur.io.image_data import ImageData, check_size, make_plane_image

QUALITY = 95  # of every lossy format


def read_metadata(source: Image.Image) -> dict[str, Any]:
    """Validate an opened file's header, and return its metadata as fields of ``ImageData``."""
    check_size(*source.size)
    if getattr(source, "is_animated", False):
        raise ValueError("animations are not supported; export the frames as separate images")
    try:
        with warnings.catch_warnings(action="ignore"):
            # The base method, since PNG's override decodes the pixels to reach later chunks.
            orientation = Image.Image.getexif(source).get(ExifTags.Base.Orientation, 1)
    except SyntaxError:  # the EXIF block has no TIFF header
        orientation = 1
    dpi = source.info.get("dpi")
    return {
        "icc": source.info.get("icc_profile"),
        "exif": bytes(source.info.get("exif", b"")) or None,
        "xmp": source.info.get("xmp"),
        "dpi": (float(dpi[0]), float(dpi[1])) if dpi and min(dpi) > 0 else None,
        "orientation": int(orientation) if orientation in range(1, 9) else 1,
    }


def from_pillow(source: Image.Image) -> ImageData:
    """Decode ``source``. Palettes become RGB or RGBA, and bilevel images 8-bit."""
    fields = read_metadata(source)
    if source.mode == "P":
        source = source.convert("RGBA" if source.has_transparency_data else "RGB")
    elif source.mode == "1" or (source.mode == "L" and source.has_transparency_data):
        source = source.convert("LA" if source.has_transparency_data else "L")
    if source.mode == "CMYK":
        fields["colour"] = "cmyk"
    return make_plane_image(np.array(source), **fields)


def to_pillow(image: ImageData) -> Image.Image:
    if image.colour == "cmyk":
        return Image.frombytes("CMYK", image.size[::-1], image.pixels.tobytes())
    return Image.fromarray(image.pixels)


def get_save_options(image: ImageData) -> dict[str, Any]:
    """The metadata of ``image`` as keywords of Pillow's ``save``."""
    options = {"icc_profile": image.icc, "exif": image.exif, "xmp": image.xmp, "dpi": image.dpi}
    return {name: value for name, value in options.items() if value}
