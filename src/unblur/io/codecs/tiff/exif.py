"""EXIF in TIFF files, whose subdirectories tifffile reads but does not write."""

import os
import struct
from pathlib import Path
from typing import Any, BinaryIO

from PIL import Image, TiffImagePlugin

from unblur.io.codecs.tiff.tags import ASCII, LONG, ExtraTag
from unblur.io.metadata.exif import SUBDIRECTORIES, Tag, select_entries

TEXT_TAGS = (Tag.Make, Tag.Model, Tag.Software, Tag.DateTime, Tag.Artist, Tag.Copyright)


def read_exif(path: Path, page: Any) -> bytes | None:
    source, exif = Image.Exif(), Image.Exif()
    exif.update({code: page.tags[code].value for code in TEXT_TAGS if code in page.tags})
    if codes := [code for code in SUBDIRECTORIES if code in page.tags]:
        with path.open("rb") as file:
            source.bigtiff, source.endian = page.parent.is_bigtiff, page.parent.byteorder
            source.load_from_fp(file, page.offset)
            exif.update({code: select_entries(source.get_ifd(code), code) for code in codes})
    return exif.tobytes() if exif else None


def make_exif_tags(exif: Image.Exif) -> list[ExtraTag]:
    """The text tags, and for each subdirectory a placeholder whose code is one lower."""
    return [
        *((code, ASCII, 0, str(exif[code]).encode(), True) for code in TEXT_TAGS if code in exif),
        *((code - 1, LONG, 1, 0, True) for code in SUBDIRECTORIES if code in exif),
    ]


def append_subdirectories(file: BinaryIO, page: Any, exif: Image.Exif) -> None:
    """Append them to a little-endian file, and turn the placeholders of ``page`` into pointers."""
    is_bigtiff = page.parent.is_bigtiff
    header = b"II+\0\x08\0\0\0" + bytes(8) if is_bigtiff else b"II*\0" + bytes(4)
    entry_format, pointer_type = ("<HHQQ", 16) if is_bigtiff else ("<HHII", LONG)
    for code in filter(exif.__contains__, SUBDIRECTORIES):
        file.write(bytes(file.seek(0, os.SEEK_END) % 2))
        offset = file.tell()
        directory = TiffImagePlugin.ImageFileDirectory_v2(header, group=code)
        directory.update(select_entries(exif.get_ifd(code), code))
        file.write(directory.tobytes(offset))
        file.seek(page.tags[code - 1].offset)
        file.write(struct.pack(entry_format, code, pointer_type, 1, offset))
