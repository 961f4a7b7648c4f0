"""EXIF blocks, rebuilt without thumbnails and maker notes."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from PIL import ExifTags, Image

from unblur.io.image_data import ImageData

Tag, IFD = ExifTags.Base, ExifTags.IFD
JPEG_SIGNATURE = b"\xff\xd8\xff"
SUBDIRECTORIES = (IFD.Exif, IFD.GPSInfo)
# Tags that hold a preview or point to one. Maker notes also hold offsets that a rewrite breaks.
PREVIEW_TAGS = {
    Tag.StripOffsets,
    Tag.StripByteCounts,
    Tag.SubIFDs,
    Tag.JpegIFOffset,
    Tag.JpegIFByteCount,
    Tag.XMLPacket,
    Tag.ImageResources,
    Tag.MakerNote,
    Tag.DNGPrivateData,
}


def parse_exif(block: bytes | None) -> Image.Exif:
    exif = Image.Exif()
    exif.load(bytes(block or b""))
    return exif


def rebuild_exif(image: ImageData) -> bytes | None:
    """The block to write for ``image``, which is in stored orientation.

    The thumbnail directory (IFD1) is not copied. The orientation and dimensions are updated.
    """
    exif = Image.Exif()
    with suppress(Exception):  # a corrupt block is copied as far as Pillow can parse it
        source = parse_exif(image.exif)
        exif.endian = source.endian  # UserComment may be UTF-16 in this byte order
        exif.update(select_entries(source, None))
        for code in SUBDIRECTORIES:
            if entries := select_entries(source.get_ifd(code), code):
                exif[code] = entries
        if IFD.Interop in source.get_ifd(IFD.Exif):
            exif[IFD.Exif][IFD.Interop] = select_entries(source.get_ifd(IFD.Interop), None)
    if Tag.Orientation in exif or image.orientation != 1:
        exif[Tag.Orientation] = image.orientation
    height, width = image.size
    for directory, codes in (
        (exif, (Tag.ImageWidth, Tag.ImageLength)),
        (exif.get(IFD.Exif, {}), (Tag.ExifImageWidth, Tag.ExifImageHeight)),
    ):
        lengths = zip(codes, (width, height), strict=True)
        directory.update({code: length for code, length in lengths if code in directory})
    return exif.tobytes() if exif else None


def select_entries(entries: Mapping[int, Any], directory_code: int | None) -> dict[int, Any]:
    """The entries of one directory that are neither pointers nor previews."""
    excluded_codes = {*PREVIEW_TAGS, *SUBDIRECTORIES, IFD.Interop}
    return {
        code: value
        for code, value in entries.items()
        if code not in excluded_codes
        and not (isinstance(value, bytes) and JPEG_SIGNATURE in value)
        and _is_serializable(code, value, directory_code)
    }


def _is_serializable(code: int, value: Any, directory_code: int | None) -> bool:
    """Cameras write some tags with a type other than the standard's, which Pillow rejects."""
    exif = Image.Exif()
    try:
        exif.update({code: value} if directory_code is None else {directory_code: {code: value}})
        exif.tobytes()
    except Exception:
        return False
    return True
