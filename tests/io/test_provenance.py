import json
import time
from pathlib import Path

import pytest
from astropy.io import fits
from PIL import Image, PngImagePlugin

from unblur.io.atomic import get_sidecar_path
from unblur.io.image_data import make_plane_image
from unblur.io.provenance import read_provenance
from unblur.io.registry import read_images, write_images

RECORD = json.dumps({"options": "a  'b' <c> & | \\ é" + " " * 150, "psf": [0.25] * 4})
SIDECAR_SUFFIXES = (".npy", ".bmp", ".gif", ".tga", ".ppm", ".j2k")


def test_read_provenance_returns_written_record(any_format_path, rgb):
    write_images(any_format_path, [make_plane_image(rgb, provenance=RECORD)])
    assert read_provenance(any_format_path) == RECORD
    has_sidecar = get_sidecar_path(any_format_path).exists()
    assert has_sidecar == (any_format_path.suffix in SIDECAR_SUFFIXES)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".npz", ".fits"])
def test_read_provenance_returns_record_over_64_kb(suffix, rgb):
    record, path = json.dumps(list(range(13000))), Path(f"a{suffix}")
    write_images(path, [make_plane_image(rgb, provenance=record)])
    assert read_provenance(path) == record


def test_read_provenance_ignores_truncated_file(any_format_path, rgb):
    write_images(any_format_path, [make_plane_image(rgb, provenance=RECORD)])
    data = any_format_path.read_bytes()
    for size in (0, 20, len(data) // 2, len(data) - 1):
        any_format_path.write_bytes(data[:size])
        assert read_provenance(any_format_path) is None


def test_read_provenance_ignores_fits_truncated_between_hdus(counts):
    images = [make_plane_image(counts, provenance=RECORD)] * 2
    write_images(path := Path("a.fits"), images)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert read_provenance(path) is None


def test_read_provenance_ignores_missing_and_foreign_files(rgb):
    Image.fromarray(rgb).save("a.png")
    Path("b.png").write_text("text")
    assert [read_provenance(Path(name)) for name in ("a.png", "b.png", "c.png", ".")] == [None] * 4


def test_write_images_does_not_carry_source_record(any_format_path, rgb):
    write_images(any_format_path, [make_plane_image(rgb, provenance=RECORD)])
    for record in (None, '"second"'):
        (image,) = read_images(any_format_path)
        assert image.provenance is None
        image.provenance = record
        write_images(any_format_path, [image])
        assert read_provenance(any_format_path) == record


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_write_images_output_does_not_depend_on_time(any_format_path, rgb, dtype, monkeypatch):
    is_scientific = any(name in any_format_path.name for name in (".fits", ".tif", ".np"))
    images = [make_plane_image(rgb.astype(dtype) if is_scientific else rgb, provenance=RECORD)]
    write_images(any_format_path, images)
    expected = any_format_path.read_bytes()
    monkeypatch.setattr(time, "time", lambda: 2e9)
    write_images(any_format_path, images)
    assert any_format_path.read_bytes() == expected


def test_write_images_keeps_user_text_beside_record(convert, rgb):
    info = PngImagePlugin.PngInfo()
    info.add_text("Comment", "mine")
    Image.fromarray(rgb).save("a.png", pnginfo=info)
    Image.fromarray(rgb).save("a.jpg", comment="mine")
    fits.writeto("a.fits", rgb[..., 0], fits.Header([("HISTORY", "mine")]))
    with Image.open(convert("a.png", provenance=RECORD)) as output:
        assert output.info["Comment"] == "mine"
    with Image.open(convert("a.jpg", provenance=RECORD)) as output:
        assert output.info["comment"] == b"mine"
    assert fits.getheader(convert("a.fits", provenance=RECORD))["HISTORY"][0] == "mine"
