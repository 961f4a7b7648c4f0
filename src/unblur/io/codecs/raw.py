"""Developing camera RAW, through rawpy.

The result is white-balanced camera RGB, stored as ``linear ** (1 / GAMMA)``. The colour matrix is
applied only on writing, since it would move clipped values off the maximum and mix the noise.
"""

import io
from contextlib import suppress
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image

from unblur.core.arrays import Array
from unblur.core.errors import require_extra
from unblur.io.image_data import ImageData, check_size, make_plane_image
from unblur.io.metadata.exif import IFD, SUBDIRECTORIES, Tag, parse_exif, select_entries
from unblur.io.rendering import WHITE_LEVEL

with require_extra("raw", "Camera RAW"):
    import rawpy

GAMMA = 2.2  # that of the network's training images
SRGB_TO_XYZ = np.array(
    [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]
)
TEXT_TAGS = (Tag.Make, Tag.Model, Tag.DateTime, Tag.Artist, Tag.Copyright, Tag.ImageDescription)
CR3_BOXES = {b"CMT1": None, b"CMT2": IFD.Exif, b"CMT4": IFD.GPSInfo}  # each holds one directory
ICC_DATE = slice(24, 36)


def read(path: Path, format_name: str) -> list[ImageData]:
    data = path.read_bytes()
    try:
        with rawpy.imread(io.BytesIO(data)) as raw:
            check_size(raw.sizes.raw_height, raw.sizes.raw_width)
            linear, matrix = _develop(raw)
            exif = _read_exif(data, raw)
    except rawpy.LibRawError as error:
        (reason,) = (a.decode() if isinstance(a, bytes) else a for a in error.args[:1] or ["?"])
        raise ValueError(f"it is corrupt, or not a RAW file that LibRaw knows ({reason})") from None
    curve = np.rint(WHITE_LEVEL * np.linspace(0, 1, WHITE_LEVEL + 1) ** (1 / GAMMA))
    pixels = curve.astype(np.uint16)[linear[..., 0] if len(matrix) == 1 else linear]
    icc = _make_srgb_profile() if len(matrix) == 3 else None
    return [make_plane_image(pixels, gamma=GAMMA, camera_matrix=matrix, exif=exif, icc=icc)]


def _develop(raw: Any) -> tuple[Array, Array]:
    """Upright H×W×C linear values between the black and white levels, and their matrix to sRGB."""
    matrix = _get_camera_matrix(raw)
    # Many sensors saturate below LibRaw's nominal level, at one that the maker notes give.
    levels = [n for n in raw.camera_white_level_per_channel or () if n > raw.white_level / 2]
    white_level = min(levels, default=raw.white_level)
    span = white_level - min(raw.black_level_per_channel)  # what user_sat is compared with
    linear = raw.postprocess(
        use_camera_wb=True,
        output_color=rawpy.ColorSpace.sRGB if matrix is None else rawpy.ColorSpace.raw,
        output_bps=16,
        gamma=(1, 1),
        no_auto_bright=True,
        adjust_maximum_thr=0,
        user_sat=span if white_level < raw.white_level else None,
    )
    return linear, np.eye(linear.shape[2], dtype=np.float32) if matrix is None else matrix


def _get_camera_matrix(raw: Any) -> Array | None:
    """From white-balanced camera RGB to linear sRGB; None if only LibRaw can convert."""
    if raw.num_colors != 3:
        return None
    if (embedded := raw.color_matrix[:, :3])[0, 0] > 0.125 and not raw.rgb_xyz_matrix.any():
        return np.asarray(embedded, np.float32)
    srgb_to_camera = raw.rgb_xyz_matrix[:3] @ SRGB_TO_XYZ
    if not srgb_to_camera.sum(1).all():
        return None
    return np.linalg.inv(srgb_to_camera / srgb_to_camera.sum(1, keepdims=True)).astype(np.float32)


def _make_srgb_profile() -> bytes:
    profile = bytearray(imagecodecs.cms_profile("srgb"))
    profile[ICC_DATE] = np.array([2000, 1, 1, 0, 0, 0], ">u2").tobytes()  # reproducible outputs
    return bytes(profile)


def _read_exif(data: bytes, raw: Any) -> bytes | None:
    """The EXIF of the file's own directories, completed from that of its preview."""
    directories: dict[int | None, dict[int, Any]] = {None: {}} | {c: {} for c in SUBDIRECTORIES}

    def add_block(block: bytes, directory_code: int | None = None) -> None:
        with suppress(Exception):  # a corrupt block is copied as far as Pillow can parse it
            source = parse_exif(block)
            directories[directory_code].update(source)
            for code in SUBDIRECTORIES if directory_code is None else ():
                directories[code].update(source.get_ifd(code))

    with suppress(rawpy.LibRawError, OSError):
        if isinstance(preview := raw.extract_thumb().data, bytes):
            add_block(Image.open(io.BytesIO(preview)).info.get("exif", b""))
    if byte_order := {b"II": b"II*\0", b"MM": b"MM\0*"}.get(data[:2]):
        add_block(byte_order + data[4:])  # Olympus and Panasonic alter TIFF's magic number
    elif data[4:12] == b"ftypcrx ":
        for name, code in CR3_BOXES.items():
            if (start := data.find(name)) > 0:
                size = int.from_bytes(data[start - 4 : start])
                add_block(data[start + 4 : start - 4 + size], code)
    exif = Image.Exif()
    main_entries = select_entries(directories[None], None)
    exif.update({code: main_entries[code] for code in TEXT_TAGS if code in main_entries})
    directories[IFD.Exif].pop(Tag.CFAPattern, None)
    directories[IFD.Exif][Tag.ColorSpace] = 1  # sRGB
    for code in SUBDIRECTORIES:
        if entries := select_entries(directories[code], code):
            exif[code] = entries
    return exif.tobytes()
