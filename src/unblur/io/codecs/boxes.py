"""The box structure that JPEG 2000, HEIC and AVIF files share (ISO/IEC 14496-12)."""

import struct
from collections.abc import Iterator


def iterate_boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The type and payload of each top-level box. Raises ``ValueError`` if one is truncated."""
    offset = 0
    while offset + 8 <= len(data):
        size, box_type = struct.unpack_from(">I4s", data, offset)
        start = offset + 8
        if size == 1:  # a 64-bit size follows
            size, start = int.from_bytes(data[start : start + 8]), start + 8
        end = offset + size if size else len(data)
        if not start <= end <= len(data):
            raise ValueError(f"file is truncated: expected {end} bytes, got {len(data)}")
        yield box_type, data[start:end]
        offset = end


def make_box(box_type: bytes, payload: bytes) -> bytes:
    return struct.pack(">I4s", len(payload) + 8, box_type) + payload


def check_boxes(data: bytes) -> None:
    """Raise ``ValueError`` if the file's content ``data`` is truncated."""
    for _ in iterate_boxes(data):
        pass
