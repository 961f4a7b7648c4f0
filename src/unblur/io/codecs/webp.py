"""WebP, through Pillow."""

import os
import struct
from pathlib import Path
from typing import BinaryIO

from PIL.WebPImagePlugin import WebPImageFile

from unblur.io.codecs.pillow import QUALITY, from_pillow, get_save_options, to_pillow
from unblur.io.image_data import ImageData
from unblur.io.metadata import xmp

RIFF_HEADER_SIZE = 12


def read(path: Path, format_name: str) -> list[ImageData]:
    with WebPImageFile(path) as source:
        image = from_pillow(source)
    image.native["is_lossy"] = b"VP8 " in _list_chunk_types(path)
    return [image]


def read_provenance(path: Path) -> str | None:
    with WebPImageFile(path) as source:  # parses the container, and rejects a truncated one
        return xmp.get_provenance(source.info.get("xmp"))


def write(file: BinaryIO, images: list[ImageData], path: Path) -> None:
    (image,) = images
    options = get_save_options(image)
    options["xmp"] = xmp.add_provenance(image.xmp, image.provenance) or b""
    is_lossy = image.get_native_metadata("WebP").get("is_lossy")
    to_pillow(image).save(
        file, "WebP", quality=QUALITY, lossless=not is_lossy, exact=True, **options
    )


def _list_chunk_types(path: Path) -> list[bytes]:
    chunk_types = []
    with path.open("rb") as file:
        file.seek(RIFF_HEADER_SIZE)
        while len(header := file.read(8)) == 8:
            chunk_type, size = struct.unpack("<4sI", header)
            chunk_types.append(chunk_type)
            file.seek(size + size % 2, os.SEEK_CUR)
    return chunk_types
