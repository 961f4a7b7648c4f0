"""JPEG 2000, written losslessly. OpenJPEG handles the pixels, as Pillow cuts colour to 8 bits."""

import struct
from pathlib import Path
from typing import BinaryIO
from uuid import UUID

import imagecodecs
import numpy as np

from unblur.io.codecs.boxes import iterate_boxes, make_box
from unblur.io.image_data import ImageData, check_size, make_plane_image
from unblur.io.metadata import xmp

CODESTREAM_SIGNATURE = b"\xff\x4f\xff\x51"
CODESTREAM_SUFFIXES = (".j2k", ".j2c")  # files without boxes, and so without metadata
XMP_UUID = UUID("be7acfcb-97a9-42e8-9c71-999491e3afac").bytes
GEOJP2_UUID = UUID("b14bf8bd-083d-4b43-a5ae-8cd7d5a6ce03").bytes
ICC_METHOD = b"\x02\0\0"  # the start of a colr box that holds a profile


def read(path: Path, format_name: str) -> list[ImageData]:
    data = path.read_bytes()
    boxes = _list_boxes(data)
    codestream = dict(boxes)[b"jp2c"]
    width, height, left, top = struct.unpack_from(">4I", codestream, 8)  # the SIZ marker
    check_size(height - top, width - left)
    header = dict(iterate_boxes(dict(boxes).get(b"jp2h", b"")))
    pixels = imagecodecs.jpeg2k_decode(data)
    if pixels.ndim == 3 and pixels.shape[2] > 4:
        raise ValueError(f"JPEG 2000 with {pixels.shape[2]} bands is not supported; use TIFF")
    image = make_plane_image(pixels, xmp=_get_xmp(boxes))
    if image.samples in (2, 4) and b"jp2h" in dict(boxes) and b"cdef" not in header:
        image.colour = "separate"  # only a channel definition box declares alpha
    if 8 < (bits := (codestream[42] & 0x7F) + 1) < 16 and pixels.dtype == np.uint16:
        image.bits = bits
    if header.get(b"colr", b"").startswith(ICC_METHOD):
        image.icc = header[b"colr"][len(ICC_METHOD) :]
    image.native["georeferencing"] = b"".join(
        make_box(box_type, payload)
        for box_type, payload in boxes
        if box_type in (b"asoc", b"xml ") or payload.startswith(GEOJP2_UUID)
    )
    return [image]


def read_provenance(path: Path) -> str | None:
    return xmp.get_provenance(_get_xmp(_list_boxes(path.read_bytes())))


def write(file: BinaryIO, images: list[ImageData], path: Path) -> None:
    (image,) = images
    georeferencing = image.get_native_metadata("JPEG 2000").get("georeferencing", b"")
    if georeferencing and image.is_cropped:
        raise ValueError("a crop cannot shift JPEG 2000 georeferencing; convert to GeoTIFF first")
    is_codestream = path.suffix.lower() in CODESTREAM_SUFFIXES
    data = imagecodecs.jpeg2k_encode(
        np.ascontiguousarray(image.pixels),
        codecformat="J2K" if is_codestream else "JP2",
        colorspace="SRGB" if image.samples > 2 else "GRAY",
        planar=False,
        bitspersample=image.bits,
        reversible=True,
    )
    if is_codestream:
        file.write(data)
        return
    for box_type, payload in iterate_boxes(bytes(data)):
        if box_type == b"jp2h":
            payload = _edit_header(payload, image)
        file.write(make_box(box_type, payload))
    file.write(georeferencing)
    if packet := xmp.add_provenance(image.xmp, image.provenance):
        file.write(make_box(b"uuid", XMP_UUID + packet))


def _edit_header(payload: bytes, image: ImageData) -> bytes:
    boxes = dict(iterate_boxes(payload))
    if image.icc:
        boxes[b"colr"] = ICC_METHOD + image.icc
    boxes.pop(b"cdef", None)
    if image.has_alpha:  # a count, then each channel's index, type and associated colour
        colours = [field for n in range(image.samples - 1) for field in (n, 0, n + 1)]
        fields = (image.samples, *colours, image.samples - 1, 1, 0)
        boxes[b"cdef"] = struct.pack(f">{len(fields)}H", *fields)
    return b"".join(make_box(*box) for box in boxes.items())


def _list_boxes(data: bytes) -> list[tuple[bytes, bytes]]:
    return [(b"jp2c", data)] if data.startswith(CODESTREAM_SIGNATURE) else list(iterate_boxes(data))


def _get_xmp(boxes: list[tuple[bytes, bytes]]) -> bytes | None:
    return next((data[len(XMP_UUID) :] for _, data in boxes if data.startswith(XMP_UUID)), None)
