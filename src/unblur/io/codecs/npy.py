"""NumPy's ``.npy`` and ``.npz``. Object arrays, which would need unpickling, are refused."""

import zipfile
from pathlib import Path
from typing import BinaryIO

import numpy as np

from unblur.core.axes import MAX_COLOUR_CHANNELS
from unblur.io.image_data import ImageData, check_size

PROVENANCE_PREFIX = b"unblur provenance "
MAX_ZIP_COMMENT_SIZE = 65535


def read(path: Path, format_name: str) -> list[ImageData]:
    native = {}
    if _is_archive(path):
        with np.load(path, allow_pickle=False) as archive:
            if len(archive.files) != 1:
                names = ", ".join(archive.files)
                raise ValueError(f"it holds {len(archive.files)} arrays ({names}); expected 1")
            native["name"] = archive.files[0]
            with archive.zip.open(archive.zip.namelist()[0]) as member:
                np.lib.format.read_magic(member)
                _check_shape(np.lib.format.read_array_header_1_0(member)[0])
            pixels = archive[native["name"]]
    else:
        pixels = np.load(path, mmap_mode="r", allow_pickle=False)
        _check_shape(pixels.shape)
    if pixels.dtype.kind not in "biuf":
        raise ValueError(f"dtype must be a real type, not {pixels.dtype}")
    pixels = np.array(pixels, pixels.dtype.newbyteorder("="), ndmin=2)
    has_samples = _has_sample_axis(pixels.shape)
    return [
        ImageData(
            pixels,
            ("YXS" if has_samples else "YX").rjust(pixels.ndim, "Q"),
            "rgb" if has_samples and pixels.shape[-1] > 2 else "grey",
            has_declared_axes=False,
            native=native,
        )
    ]


def read_provenance(path: Path) -> str | None:
    if not _is_archive(path):
        return None
    with zipfile.ZipFile(path) as archive:
        comment = archive.comment
    # The final newline shows that the comment, which ends the file, is complete.
    is_record = comment.startswith(PROVENANCE_PREFIX) and comment.endswith(b"\n")
    return comment[len(PROVENANCE_PREFIX) : -1].decode("ascii") if is_record else None


def write(file: BinaryIO, images: list[ImageData], path: Path) -> None:
    (image,) = images
    if path.suffix.lower() != ".npz":
        np.lib.format.write_array(file, image.pixels, allow_pickle=False)
        return
    name = image.get_native_metadata("NumPy").get("name", "image")
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array(member, image.pixels, allow_pickle=False)
        comment = PROVENANCE_PREFIX + f"{image.provenance}\n".encode()
        if image.provenance and len(comment) <= MAX_ZIP_COMMENT_SIZE:
            archive.comment = comment


def _is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def _has_sample_axis(shape: tuple[int, ...]) -> bool:
    return len(shape) > 2 and shape[-1] <= MAX_COLOUR_CHANNELS


def _check_shape(shape: tuple[int, ...]) -> None:
    check_size(*(shape[:-1] if _has_sample_axis(shape) else shape))
