"""PNG. libpng handles the pixels, as Pillow cuts 16-bit colour to 8 bits; Pillow the metadata."""

import io
import os
import re
import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from PIL import Image, PngImagePlugin

from unblur.io.codecs.pillow import get_save_options, read_metadata
from unblur.io.image_data import ImageData, make_plane_image
from unblur.io.metadata import photoshop
from unblur.io.metadata.units import make_pixel_size

Chunk = tuple[bytes, bytes]  # type, payload

SIGNATURE_SIZE = 8
HEADER_SIZE = 33  # of the signature and the IHDR chunk
TEXT_CHUNKS = {b"tEXt", b"zTXt", b"iTXt"}
# Chunks that stay valid when the pixel values change.
METADATA_CHUNKS = {b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"cICP", b"mDCV", b"cLLI", b"pHYs", b"sCAL"}
METADATA_CHUNKS |= {b"oFFs", b"pCAL", b"eXIf", *TEXT_CHUNKS}
XMP_KEYWORD = "XML:com.adobe.xmp"
PROFILE_KEYWORD = "Raw profile type "  # ImageMagick's and ExifTool's hexadecimal metadata blocks
PROVENANCE_PREFIX = b"unblur provenance\0"
# Text that is regenerated from the fields of ImageData, since it may hold previews.
REGENERATED_TEXT = re.compile(
    rb"(?i)(XML:com\.adobe\.xmp|exif|Raw profile type (exif|app1|xmp|iptc|8bim))\0|"
    + PROVENANCE_PREFIX
)


def read(path: Path, format_name: str) -> list[ImageData]:
    with path.open("rb") as file:
        chunks = list(_iterate_chunks(file, METADATA_CHUNKS))
    data = path.read_bytes()
    # Pillow sees chunks that follow the pixels only by decoding, so all are placed before them.
    header = data[:HEADER_SIZE] + _join_chunks([*chunks, (b"IDAT", b"")])
    with PngImagePlugin.PngImageFile(path) as source:
        read_metadata(source)  # refuses animations
    with PngImagePlugin.PngImageFile(io.BytesIO(header)) as source:
        fields = read_metadata(source)
        _add_raw_profiles(fields, source.info)
    image = make_plane_image(imagecodecs.png_decode(data), **fields)
    if (scale := dict(chunks).get(b"sCAL", b"")).startswith(b"\1"):  # in metres
        x, _, y = scale[1:].partition(b"\0")
        image.pixel_size = make_pixel_size(y, x, "m")
    image.native["chunks"] = [
        (chunk_type, payload)
        for chunk_type, payload in chunks
        if chunk_type != b"eXIf" and not REGENERATED_TEXT.match(payload)
    ]
    return [image]


def read_provenance(path: Path) -> str | None:
    with path.open("rb") as file:
        texts = [payload for _, payload in _iterate_chunks(file, {b"tEXt"})]
    records = (t[len(PROVENANCE_PREFIX) :] for t in texts if t.startswith(PROVENANCE_PREFIX))
    return next(records, b"").decode("ascii") or None


def write(file: BinaryIO, images: list[ImageData], path: Path) -> None:
    (image,) = images
    native_chunks: list[Chunk] = image.get_native_metadata("PNG").get("chunks", [])
    native_types = {chunk_type for chunk_type, _ in native_chunks} - TEXT_CHUNKS
    chunks = [c for c in native_chunks if c[0] != b"oFFs" or not image.is_cropped]
    chunks += [c for c in _make_metadata_chunks(image) if c[0] not in native_types]
    data = bytes(imagecodecs.png_encode(np.ascontiguousarray(image.pixels), level=3))
    file.writelines((data[:HEADER_SIZE], _join_chunks(chunks), data[HEADER_SIZE:]))


def _iterate_chunks(file: BinaryIO, chunk_types: Collection[bytes]) -> Iterator[Chunk]:
    """The chunks of ``chunk_types``. Raises ``ValueError`` if the file ends before IEND."""
    file.seek(SIGNATURE_SIZE)
    while len(header := file.read(8)) == 8:
        size, chunk_type = struct.unpack(">I4s", header)
        if chunk_type in chunk_types:
            yield chunk_type, file.read(size)
        else:
            file.seek(size, os.SEEK_CUR)
        if len(file.read(4)) == 4 and chunk_type == b"IEND":  # the CRC
            return
    raise ValueError("file is truncated: it has no IEND chunk")


def _join_chunks(chunks: list[Chunk]) -> bytes:
    buffer = io.BytesIO()
    for chunk in chunks:
        PngImagePlugin.putchunk(buffer, *chunk)
    return buffer.getvalue()


def _add_raw_profiles(fields: dict[str, Any], info: dict[Any, Any]) -> None:
    """A raw profile's lines are: empty, its name, its size, and then its bytes in hexadecimal."""
    profiles = {
        keyword.removeprefix(PROFILE_KEYWORD).lower(): bytes.fromhex(text.split("\n", 3)[3])
        for keyword, text in info.items()
        if str(keyword).startswith(PROFILE_KEYWORD)
    }
    fields["exif"] = fields["exif"] or profiles.get("exif") or profiles.get("app1")
    fields["xmp"] = fields["xmp"] or profiles.get("xmp")
    iptc = profiles.get("iptc", b"")
    is_resource = iptc.startswith(photoshop.SIGNATURE)
    fields["photoshop"] = iptc if is_resource else photoshop.add_iptc(profiles.get("8bim"), iptc)


def _make_metadata_chunks(image: ImageData) -> list[Chunk]:
    """Pillow encodes the chunks, as those of a 1×1 image."""
    info = PngImagePlugin.PngInfo()
    if image.xmp:
        info.add_itxt(XMP_KEYWORD, image.xmp)
    if resources := image.photoshop:
        profile = f"\nIPTC profile\n{len(resources):8d}\n{resources.hex(chr(10), -36)}\n"
        info.add_text(PROFILE_KEYWORD + "iptc", profile)
    if image.provenance:
        info.add(b"tEXt", PROVENANCE_PREFIX + image.provenance.encode())
    buffer = io.BytesIO()
    Image.new("L", (1, 1)).save(buffer, "PNG", pnginfo=info, **get_save_options(image))
    chunks = list(_iterate_chunks(buffer, METADATA_CHUNKS))
    if (size := image.pixel_size) and size.unit == "m":
        chunks.append((b"sCAL", f"\1{size.x!r}\0{size.y!r}".encode()))
    return chunks
