"""JPEG, through Pillow. Application segments that Pillow does not write are built here."""

import os
import struct
from pathlib import Path
from typing import BinaryIO

from PIL.JpegImagePlugin import JpegImageFile

from unblur.io.codecs.pillow import QUALITY, from_pillow, get_save_options, to_pillow
from unblur.io.image_data import ImageData
from unblur.io.metadata import xmp

MAX_SEGMENT_SIZE = 65533
END_OF_IMAGE = b"\xff\xd9"
XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
XMP_EXTENSION_PREFIX = b"http://ns.adobe.com/xmp/extension/\0"
XMP_EXTENSION_HEADER = struct.Struct(">32sII")  # id, total size, offset
PHOTOSHOP_PREFIX = b"Photoshop 3.0\0"
# In APP15 rather than in a comment, which editors copy into files that unblur did not write.
PROVENANCE_PREFIX = b"unblur provenance\0"


def read(path: Path, format_name: str) -> list[ImageData]:
    # The plugin's class, since Image.open applies a pixel limit below some cameras'.
    with JpegImageFile(path) as source:
        image = from_pillow(source)
        image.native["comment"] = source.info.get("comment")
        image.photoshop = b"".join(_get_payloads(source, PHOTOSHOP_PREFIX)) or None
        if extension := _join_xmp_extension(source, image.xmp or b""):
            image.xmp = xmp.merge_packets(image.xmp, extension)
    return [image]


def read_provenance(path: Path) -> str | None:
    with path.open("rb") as file, JpegImageFile(file) as source:
        record = b"".join(_get_payloads(source, PROVENANCE_PREFIX)).decode("ascii")
        file.seek(-len(END_OF_IMAGE), os.SEEK_END)
        return record if record and file.read() == END_OF_IMAGE else None


def write(file: BinaryIO, images: list[ImageData], path: Path) -> None:
    (image,) = images
    options = get_save_options(image)
    standard_packet, extension = xmp.split_packet(
        options.pop("xmp", b""), MAX_SEGMENT_SIZE - len(XMP_PREFIX)
    )
    segments = (
        _make_segments(1, XMP_PREFIX, standard_packet)
        + _make_xmp_extension_segments(extension)
        + _make_segments(13, PHOTOSHOP_PREFIX, image.photoshop or b"")
        + _make_segments(15, PROVENANCE_PREFIX, (image.provenance or "").encode())
    )
    comment = image.get_native_metadata("JPEG").get("comment")
    to_pillow(image).save(
        file, "JPEG", quality=QUALITY, subsampling=0, comment=comment, extra=segments, **options
    )


def _get_payloads(source: JpegImageFile, prefix: bytes) -> list[bytes]:
    return [bytes(data[len(prefix) :]) for _, data in source.applist if data.startswith(prefix)]


def _join_xmp_extension(source: JpegImageFile, standard_packet: bytes) -> bytes:
    """The extension whose id appears in ``standard_packet``; its parts may be in any order."""
    parts = {}
    for payload in _get_payloads(source, XMP_EXTENSION_PREFIX):
        extension_id, _, offset = XMP_EXTENSION_HEADER.unpack_from(payload)
        if extension_id in standard_packet:
            parts[offset] = payload[XMP_EXTENSION_HEADER.size :]
    return b"".join(parts[offset] for offset in sorted(parts))


def _make_segments(app_index: int, prefix: bytes, data: bytes) -> bytes:
    """As many APPn segments as ``data`` needs, each starting with ``prefix``."""
    step = MAX_SEGMENT_SIZE - len(prefix)
    payloads = (prefix + data[offset : offset + step] for offset in range(0, len(data), step))
    return b"".join(struct.pack(">HH", 0xFFE0 + app_index, len(p) + 2) + p for p in payloads)


def _make_xmp_extension_segments(extension: bytes) -> bytes:
    step = MAX_SEGMENT_SIZE - len(XMP_EXTENSION_PREFIX) - XMP_EXTENSION_HEADER.size
    extension_id = xmp.get_extension_id(extension).encode()
    return b"".join(
        _make_segments(
            1,
            XMP_EXTENSION_PREFIX + XMP_EXTENSION_HEADER.pack(extension_id, len(extension), offset),
            extension[offset : offset + step],
        )
        for offset in range(0, len(extension), step)
    )
