import json
import struct
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
import tifffile
from camera_files import decode_srgb, sample_mosaic, write_dng
from PIL import Image

from unblur.core.options import RestoreOptions
from unblur.io.codecs import raw
from unblur.io.metadata.exif import IFD, Tag, parse_exif
from unblur.io.registry import read_images, write_images
from unblur.session.files import FileSession, Upload

FAST_OPTIONS = ("--psf", "disk:2", "--method", "wiener", "--json")
COLOUR = np.array([0.5, 0.2, 0.02])


@pytest.fixture(autouse=True)
def dng(tmp_path, monkeypatch):
    """A uniform colour with an overexposed corner, from a camera that was turned clockwise."""
    monkeypatch.chdir(tmp_path)
    scene = np.ones((48, 64, 3)) * COLOUR
    scene[:16, :16] = 3
    write_dng("photo.dng", sample_mosaic(scene), orientation=6)


def test_raw_has_known_gamma_and_clips_at_the_maximum():
    (image,) = read_images(Path("photo.dng"))
    assert image.pixels.shape == (64, 48, 3)
    assert (image.pixels[:10, -10:] == 65535).all()
    assert image.apply_to_options(RestoreOptions()).gamma == 2.2


def test_raw_is_written_as_srgb_with_exif():
    write_images(Path("a.tif"), read_images(Path("photo.dng")))
    (image,) = read_images(Path("a.tif"))
    np.testing.assert_allclose(decode_srgb(image.pixels[40, 20] / 65535), COLOUR, atol=1e-3)
    assert image.pixels[4, -4].min() > 65500
    exif = parse_exif(image.exif)
    assert (exif[Tag.Model], exif.get_ifd(IFD.Exif)[Tag.ISOSpeedRatings]) == ("Bayer", 800)
    assert image.icc


@pytest.mark.parametrize(
    ("options", "name", "white_level"),
    [
        ((), "photo.unblurred.tif", 65535),
        (("-o", "a.jpg"), "a.jpg", 255),
        (("--dtype", "float32"), "photo.unblurred.tif", 1),
    ],
)
def test_command_writes_srgb_in_any_type(command, options, name, white_level):
    status, output, errors = command("photo.dng", *FAST_OPTIONS, *options)
    assert status == 0, errors
    assert json.loads(output)["gamma"] == 2.2
    pixels = read_images(Path(name))[0].pixels
    np.testing.assert_allclose(decode_srgb(pixels[48, 12] / white_level), COLOUR, atol=0.02)


def test_directory_gives_namesakes_distinct_outputs(command):
    Path("shoot").mkdir()
    for name in ("a.DNG", "b.dng"):
        Path("shoot", name).write_bytes(Path("photo.dng").read_bytes())
    for name in ("a.jpg", "b.tif"):
        Image.new("RGB", (32, 32), "grey").save(f"shoot/{name}")
    for expected in ("restored", "skipped"):
        _, output, _ = command("shoot", "-o", "out", *FAST_OPTIONS)
        assert [json.loads(line)["status"] for line in output.splitlines()] == [expected] * 4
    assert {path.name for path in Path("out").iterdir()} == {"a.tif", "a.jpg", "b.tif", "b.dng.tif"}


def test_session_shows_and_writes_what_the_command_does(command, tmp_path):
    command("photo.dng", *FAST_OPTIONS)
    session, options = (
        FileSession(tmp_path, [Upload(Path("photo.dng"), "photo.dng")]),
        RestoreOptions(psf="disk:2", method="wiener"),
    )
    output = session.restore_files(options, lambda _: None)
    assert output.paths[0].read_bytes() == Path("photo.unblurred.tif").read_bytes()
    preview = session.compute_preview(options, (0, 0, 48, 64), lambda _: None)
    np.testing.assert_allclose(preview.pixels[32:], output.pixels[32:], atol=1)


def test_corrupt_raw_is_refused():
    tifffile.imwrite("a.NEF", np.zeros((8, 8), np.uint8))
    with pytest.raises(ValueError, match=r"cannot read a\.NEF: .* not a RAW file"):
        read_images(Path("a.NEF"))


def test_raw_is_not_written():
    with pytest.raises(ValueError, match=r"the extension '\.dng' names none of"):
        write_images(Path("a.dng"), read_images(Path("photo.dng")))


def test_cr3_exif_comes_from_its_boxes():
    data = b"\0\0\0\x0cftypcrx "
    for name, entries in {b"CMT1": {Tag.Make: "Canon"}, b"CMT2": {Tag.LensModel: "50 mm"}}.items():
        exif = Image.Exif()
        exif.update(entries)
        block = exif.tobytes().removeprefix(b"Exif\0\0")
        data += struct.pack(">I4s", len(block) + 8, name) + block
    exif = parse_exif(raw._read_exif(data, MagicMock()))
    assert (exif[Tag.Make], exif.get_ifd(IFD.Exif)[Tag.LensModel]) == ("Canon", "50 mm")
