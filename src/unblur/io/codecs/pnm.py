"""PGM, PPM and PBM. Only PBM goes through Pillow, which rescales samples of other depths."""

import math
import re
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL.PpmImagePlugin import PpmImageFile

from unblur.io.codecs.pillow import from_pillow
from unblur.io.image_data import ImageData, check_size, make_plane_image

HEADER = re.compile(rb"P([2356])" + 3 * rb"(?:\s|#[^\r\n]*+)++(\d+)" + rb"\s")
COMMENT = re.compile(rb"#[^\r\n]*")


def read(path: Path, format_name: str) -> list[ImageData]:
    data = path.read_bytes()
    header = HEADER.match(data)
    if header is None:
        with PpmImageFile(path) as source:
            return [from_pillow(source)]
    variant, width, height, max_value = map(int, header.groups())
    check_size(height, width)
    if not 0 < max_value < 2**16:
        raise ValueError(f"the maximum value must be from 1 to 65535, not {max_value}")
    shape = (height, width, 3) if variant in (3, 6) else (height, width)
    dtype, count, body = np.min_scalar_type(max_value), math.prod(shape), data[header.end() :]
    if variant in (2, 3):  # plain text
        values = np.array(COMMENT.sub(b"", body).split()).astype(dtype)
    else:
        values = np.frombuffer(body, dtype.newbyteorder(">"), len(body) // dtype.itemsize)
    if len(values) < count:
        raise ValueError(f"file is truncated: expected {count} samples, got {len(values)}")
    if variant in (5, 6) and HEADER.match(body[count * dtype.itemsize :].lstrip()):
        raise ValueError("PNM with several images is not supported; split the file first")
    pixels = values[:count].astype(dtype).reshape(shape)
    if max_value < 255:
        pixels = np.rint(pixels * (255 / max_value)).astype(np.uint8)
    bits = max_value.bit_length() if 255 < max_value < 2**15 else None
    native = {"comments": b"".join(line + b"\n" for line in COMMENT.findall(header[0]))}
    return [make_plane_image(pixels, bits=bits, native=native)]


def write(file: BinaryIO, images: list[ImageData], path: Path) -> None:
    (image,) = images
    (height, width), pixels = image.size, image.pixels
    file.write(b"P6\n" if image.samples == 3 else b"P5\n")
    file.write(image.get_native_metadata("PNM").get("comments", b""))
    file.write(b"%d %d\n%d\n" % (width, height, 2 ** (image.bits or 8 * pixels.itemsize) - 1))
    file.write(pixels.astype(pixels.dtype.newbyteorder(">")).tobytes())
