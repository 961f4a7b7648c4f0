"""HEIC, through pillow-heif. Thumbnails, depth maps and gain maps are not copied."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from unblur.core.errors import require_extra
from unblur.io.codecs.boxes import check_boxes
from unblur.io.codecs.pillow import QUALITY, get_save_options
from unblur.io.image_data import ImageData, check_size, make_plane_image
from unblur.io.metadata import xmp
from unblur.io.metadata.exif import JPEG_SIGNATURE

with require_extra("heic", "HEIC"):
    import pillow_heif

PRESERVED_KEYS = ("nclx_profile", "primary", "bit_depth")


def read(path: Path, format_name: str) -> list[ImageData]:
    container = pillow_heif.open_heif(path, convert_hdr_to_8bit=False, hdr_to_16bit=True)
    check_size(sum(item.size[0] * item.size[1] for item in container))
    images = []
    for item in container:
        pixels, info = np.array(item), item.info
        pillow_heif.set_orientation(info)  # resets the tag, since the decoder has applied it
        native = {key: info[key] for key in PRESERVED_KEYS if key in info}
        native["metadata"] = [m for m in info["metadata"] if JPEG_SIGNATURE not in m["data"]]
        fields = {"icc": info.get("icc_profile"), "exif": info.get("exif"), "xmp": info.get("xmp")}
        images.append(make_plane_image(pixels, **fields, native=native))
    return images


def read_provenance(path: Path) -> str | None:
    check_boxes(path.read_bytes())
    records = (xmp.get_provenance(item.info.get("xmp")) for item in pillow_heif.open_heif(path))
    return next(filter(None, records), None)


def write(file: BinaryIO, images: list[ImageData], path: Path) -> None:
    container = pillow_heif.HeifFile()
    for image in images:
        pixels, native = image.pixels, image.get_native_metadata("HEIC")
        mode = ("L", "LA", "RGB", "RGBA")[image.samples - 1]
        bit_depth = native["bit_depth"] if pixels.dtype == np.uint16 else 8
        if bit_depth > 8:
            pixels, mode = pixels >> (16 - bit_depth), f"{'I' if mode == 'L' else mode};{bit_depth}"
        item = container.add_frombytes(mode, image.size[::-1], pixels.tobytes())
        item.info.update(native | get_save_options(image), bit_depth=bit_depth)
        item.info["xmp"] = xmp.add_provenance(image.xmp, image.provenance)
    container.save(file, quality=QUALITY, chroma=444)
