"""Writing a PSF to a file."""

from pathlib import Path

import numpy as np

from unblur.core.arrays import Array
from unblur.core.options import PixelSize
from unblur.io.atomic import write_atomically
from unblur.io.formats import TABLE, get_suffix_format
from unblur.io.image_data import Acquisition, ImageData
from unblur.io.registry import can_store_dtype, write_images

VOLUME_FORMAT_NAMES = ("TIFF", "FITS", "NumPy")


def check_psf_path(path: Path, is_volume: bool = False) -> None:
    file_format = get_suffix_format(path)
    if file_format and file_format.name in VOLUME_FORMAT_NAMES:
        return
    if is_volume:
        raise ValueError(
            f"cannot write {path}: a 3-D PSF needs .tif, .npy or .fits, not {path.suffix!r}"
        )
    if path.suffix.lower() not in (".png", *TABLE.suffixes):
        raise ValueError(
            f"cannot write {path}: a PSF needs .npy, .png, .tif, .fits, .csv or .txt, "
            f"not {path.suffix!r}"
        )


def write_psf(
    path: Path,
    psf: Array,
    pixel_size: PixelSize | None = None,
    provenance: str | None = None,
    plane_spacing: float | None = None,
) -> None:
    """Write a [[C×]Z×]Y×X ``psf`` exactly, or as 16 bits with the peak at 65535 if to a PNG.

    Text tables store neither ``pixel_size`` nor ``provenance``, and only TIFF ``plane_spacing``.
    """
    check_psf_path(path, psf.ndim > 2)
    image = ImageData(
        psf, "CZYX"[-psf.ndim :], "grey", pixel_size=pixel_size, provenance=provenance
    )
    if psf.ndim > 2:
        image.acquisition = Acquisition(plane_spacing=plane_spacing)
    if path.suffix.lower() in TABLE.suffixes:
        with write_atomically(path) as temporary_path:
            TABLE.load_codec().write(temporary_path, [image], TABLE.name)
        return
    if not can_store_dtype(path, image, psf.dtype):
        image.pixels = np.rint(psf.clip(0) * (65535 / psf.max())).astype(np.uint16)
    write_images(path, [image])
