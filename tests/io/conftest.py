from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image

from unblur.io.derived import crop_image
from unblur.io.registry import read_images, write_images

WRITABLE_SUFFIXES = [".png", ".jpg", ".tif", ".webp", ".heic", ".avif", ".jp2", ".j2k", ".bmp"]
WRITABLE_SUFFIXES += [".gif", ".tga", ".ppm", ".fits", ".fits.gz", ".fits.fz", ".npy", ".npz"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=WRITABLE_SUFFIXES)
def any_format_path(request, tmp_path):
    return tmp_path / f"output{request.param}"


@pytest.fixture
def rgb():
    return np.random.default_rng(0).integers(0, 256, (24, 32, 3), dtype=np.uint8)


@pytest.fixture
def counts():
    return np.random.default_rng(0).integers(100, 3000, (24, 32), dtype=np.uint16)


@pytest.fixture
def camera_exif():
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "Pinhole"
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ISOSpeedRatings: 640}
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N"}
    return exif


@pytest.fixture
def convert(tmp_path):
    """Read a file, optionally change its pixels or other fields, and write it again."""

    def convert_file(source, target=None, crop=None, transform=np.asarray, **fields):
        images = read_images(tmp_path / source)
        images = [crop_image(image, crop) if crop else image for image in images]
        target_path = tmp_path / (target or f"output{(tmp_path / source).suffix}")
        write_images(
            target_path, [replace(i, pixels=transform(i.pixels), **fields) for i in images]
        )
        return target_path

    return convert_file
