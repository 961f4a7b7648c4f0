"""AVIF of 8 bits, through Pillow."""

import re
from pathlib import Path
from typing import BinaryIO

from PIL.AvifImagePlugin import AvifImageFile

from unblur.io.codecs.boxes import check_boxes, iterate_boxes
from unblur.io.codecs.pillow import QUALITY, from_pillow, get_save_options, to_pillow
from unblur.io.image_data import ImageData
from unblur.io.metadata import xmp

HIGH_BIT_DEPTH_FLAG = 0x40  # in the third byte of an av1C box


def read(path: Path, format_name: str) -> list[ImageData]:
    meta_box = dict(iterate_boxes(path.read_bytes())).get(b"meta", b"")
    flags = re.findall(rb"av1C\x81.(.)", meta_box, re.DOTALL)
    if any(ord(flag) & HIGH_BIT_DEPTH_FLAG for flag in flags):  # Pillow would reduce it to 8 bits
        raise ValueError("AVIF of more than 8 bits is not supported; convert it to 16-bit PNG")
    with AvifImageFile(path) as source:
        return [from_pillow(source)]


def read_provenance(path: Path) -> str | None:
    check_boxes(path.read_bytes())
    with AvifImageFile(path) as source:
        return xmp.get_provenance(source.info.get("xmp"))


def write(file: BinaryIO, images: list[ImageData], path: Path) -> None:
    (image,) = images
    options = get_save_options(image) | {"xmp": xmp.add_provenance(image.xmp, image.provenance)}
    if image.samples > 1:
        options["subsampling"] = "4:4:4"
    # libaom's output differs between one thread and several, so the count must not vary.
    to_pillow(image).save(file, "AVIF", quality=QUALITY, max_threads=2, **options)
