"""Photoshop image resource blocks, the container of IPTC metadata in JPEG files."""

import struct
from collections.abc import Iterator

SIGNATURE = b"8BIM"
IPTC = 0x0404
# Only resources known to hold no pixels are copied: IPTC, its digest, caption and copyright.
PRESERVED_IDS = (IPTC, 0x0425, 0x03F0, 0x040A, 0x040B)
PATH_IDS = range(0x07D0, 0x0BB8)  # vector paths, in coordinates relative to the image's size
IPTC_PREVIEW_DATASETS = ((2, 200), (2, 201), (2, 202))
IPTC_OBJECT_RECORDS = (7, 8, 9)


def remove_previews(resources: bytes | None, is_cropped: bool) -> bytes | None:
    """The resources that stay valid for an output. Paths are dropped if it ``is_cropped``."""
    blocks = [
        make_iptc_resource(_remove_iptc_previews(data)) if resource_id == IPTC else block
        for resource_id, data, block in _iterate_resources(resources or b"")
        if resource_id in PRESERVED_IDS or (resource_id in PATH_IDS and not is_cropped)
    ]
    return b"".join(blocks) or None


def get_iptc(resources: bytes | None) -> bytes | None:
    parsed = _iterate_resources(resources or b"")
    return next((data for resource_id, data, _ in parsed if resource_id == IPTC), None)


def add_iptc(resources: bytes | None, iptc: bytes | None) -> bytes | None:
    """``resources`` with the IPTC block that a file stores separately, unless they have one."""
    if not iptc or get_iptc(resources):
        return resources
    return make_iptc_resource(iptc) + (resources or b"")


def make_iptc_resource(iptc: bytes) -> bytes:
    return SIGNATURE + struct.pack(">HHI", IPTC, 0, len(iptc)) + iptc + bytes(len(iptc) % 2)


def _iterate_resources(resources: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each resource's id, data and complete block. Names and data are padded to even lengths."""
    offset = 0
    while resources.startswith(SIGNATURE, offset) and offset + 12 <= len(resources):
        resource_id, name_length = struct.unpack_from(">HB", resources, offset + 4)
        start = offset + 10 + (name_length + 2) // 2 * 2
        end = start + int.from_bytes(resources[start - 4 : start])
        padding = bytes((end - start) % 2)
        yield resource_id, resources[start:end], resources[offset:end] + padding
        offset = end + len(padding)


def _remove_iptc_previews(iptc: bytes) -> bytes:
    datasets, offset = [], 0
    while iptc.startswith(b"\x1c", offset) and offset + 5 <= len(iptc):
        record, dataset, size = struct.unpack_from(">BBH", iptc, offset + 1)
        start = offset + 5
        if size & 0x8000:  # an extended dataset: the low bits give the length of the size field
            start += size & 0x7FFF
            size = int.from_bytes(iptc[offset + 5 : start])
        if (record, dataset) not in IPTC_PREVIEW_DATASETS and record not in IPTC_OBJECT_RECORDS:
            datasets.append(iptc[offset : start + size])
        offset = start + size
    return b"".join(datasets)
