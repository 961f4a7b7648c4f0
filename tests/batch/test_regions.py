from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from unblur.batch.options import JobOptions
from unblur.batch.restoration import restore_image_data
from unblur.cli.output import format_result
from unblur.core.options import RestoreOptions
from unblur.io.image_data import make_plane_image
from unblur.io.maps import write_psf
from unblur.psf.field import PsfField
from unblur.psf.loading import NamedPsf, load_psfs
from unblur.psf.mosaic import encode_field, quantize_psfs
from unblur.psf.parametric import make_disk_psf
from unblur.psf.region import confine_psfs, load_region
from unblur.psf.volume import is_volume_psf

SHAPE, BOX = (40, 60), (10, 8, 30, 20)
REGION_FIELD = confine_psfs([quantize_psfs(make_disk_psf(2))], load_region(BOX, SHAPE))
GRID_FIELD = PsfField.from_grid(quantize_psfs(np.random.default_rng(0).random((2, 3, 5, 7))), SHAPE)


@pytest.mark.parametrize("field", [REGION_FIELD, GRID_FIELD])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".npy", ".fits", ".csv", ".txt"])
def test_saved_field_round_trips(tmp_path, field, suffix):
    path = tmp_path / f"field{suffix}"
    write_psf(path, encode_field(field))
    (psf,) = load_psfs(path, 1)
    assert psf.field.shape == SHAPE
    np.testing.assert_allclose(psf.field.to_grid(), field.to_grid())
    assert not is_volume_psf(path)
    assert not is_volume_psf(field)


@pytest.mark.parametrize(
    "keywords",
    [
        {"restore": RestoreOptions(psf="disk:2", region=BOX)},
        {"restore": RestoreOptions(psf=REGION_FIELD)},
        {
            "restore": RestoreOptions(region=BOX, blur="defocus"),
            "estimated_psf": NamedPsf("", make_disk_psf(2), REGION_FIELD),
        },
    ],
)
def test_crop_moves_the_field(monkeypatch, keywords):
    monkeypatch.setattr("unblur.api.restore_with_options", lambda *arguments: arguments[1])
    image = make_plane_image(np.zeros(SHAPE))
    options = restore_image_data(image, JobOptions(crop=(5, 3, 20, 20), **keywords))
    (psf,) = options.psf
    assert (psf.field.origin, options.region, options.blur) == ((3, 5), None, None)
    np.testing.assert_array_equal(psf.field.labels, REGION_FIELD.labels)


@pytest.fixture
def images(command):
    pixels = np.random.default_rng(0).integers(0, 255, SHAPE, np.uint8)
    Path("in").mkdir()
    Image.fromarray(pixels).save("in/a.png")
    Image.fromarray(load_region(BOX, SHAPE)).save("in/subject.png")


@pytest.mark.usefixtures("images")
def test_region_file_is_protected_and_recorded(command):
    options = ("--psf", "disk:2", "--region", "in/subject.png")
    assert "is an input" in command("in/a.png", *options, "-o", "in/subject.png", "--overwrite")[2]
    assert "1 restored, 0 skipped, 0 failed, 1 left out" in command("in", *options)[1]
    errors = command("in", *options[:-1], "10,8,30,20")[2]
    assert "--region was a file with sha256:" in errors
    assert "now 10,8,30,20" in errors


@pytest.mark.usefixtures("images")
@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("--region=1,2,3", 2),
        ("--region=1,2,0,4", 2),
        ("--blur=haze", 2),
        ("--region=absent.png", 1),
    ],
)
def test_invalid_region_or_blur_is_refused(command, option, expected):
    assert command("in/a.png", option)[0] == expected


def test_closing_line_gives_confidence_and_advice():
    record = {"output": "a", "noise": 1, "seconds": 1, "method": "network", "dtype": "uint8"}
    record |= {"promoted": False, "scale": 1, "clipped_flux": 0, "blur": "no blur found"}
    line = format_result(record | {"confidence": 0.3}, True)
    assert line.startswith("a: no blur found, noise 1, 1.0 s; method network; low confidence 0.30")
    assert line.endswith("with --blur or the subject with --region")
    assert "; confidence 0.80" in format_result(record | {"confidence": 0.8}, True)
