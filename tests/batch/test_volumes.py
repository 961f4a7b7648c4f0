import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from microscope_files import CZI_XML, write_czi, write_lif, write_ome_zarr
from scipy import signal

from unblur.batch.options import JobOptions
from unblur.batch.provenance import describe_options
from unblur.batch.restoration import restore_image_data
from unblur.core.options import RestoreOptions
from unblur.io import registry
from unblur.io.image_data import ImageData
from unblur.psf.volume import load_volume_psfs
from unblur.session.files import FileSession, Upload

SPEC = "confocal:na=1.2,wavelength=509,index=1.333,pinhole=0.8"
SHAPE, POINT = (8, 24, 24), (4, 12, 11)


@pytest.fixture(scope="module")
def stack():
    """Two channels of one point source on a faint background."""
    scene = np.zeros(SHAPE)
    scene[POINT] = 20000
    (psf,) = load_volume_psfs(SPEC, 1, SHAPE, (300, 100, 100), ())
    expected = 5 + signal.fftconvolve(scene, psf.values, "same")
    return np.random.default_rng(0).poisson([expected] * 2).astype(np.uint16)


def run_json(command, *arguments):
    status, output, errors = command(*arguments, "--json")
    assert status == 0, errors
    return [json.loads(line) for line in output.splitlines()]


def test_czi_is_restored_in_3d_from_its_optics(command, stack, tmp_path):
    write_czi(Path("a.czi"), [stack])
    status, output, _ = command("a.czi", "--save-psf", "psf.tif")
    assert status == 0
    assert "PSF confocal:na=1.2," in output
    assert "method poisson-3d" in output
    (image,) = registry.read_images(Path("a.unblurred.ome.tif"))
    assert image.pixels[0][POINT] > 3 * stack[0][POINT]
    assert image.pixels[1][POINT] == pytest.approx(stack[1][POINT], rel=0.1)  # transmitted light
    (record,) = run_json(command, "a.czi", "--psf", "psf.tif", "-o", "b.tif")
    assert record["blur"] == "psf.tif"
    np.testing.assert_allclose(tifffile.imread("b.tif")[0], image.pixels[0], rtol=0.02, atol=2)
    result = FileSession(tmp_path, [Upload(Path("a.czi"), "a.czi")]).restore_files(
        RestoreOptions(), lambda _: None
    )
    assert result.paths[0].read_bytes() == Path("a.unblurred.ome.tif").read_bytes()


def test_plain_tiff_takes_optics_from_the_options(command, stack):
    tifffile.imwrite("a.tif", stack[0])
    status, _, errors = command("a.tif", "--psf", SPEC)
    assert status == 1
    assert "the voxel size is unknown; give it as in --voxel-size" in errors
    arguments = ("a.tif", "--psf", SPEC, "--voxel-size", "300,100,100", "--crop", "2,2,20,20")
    assert "a 3-D PSF needs .tif" in command(*arguments, "--save-psf", "psf.png")[2]
    run_json(command, *arguments, "-o", "b.ome.tif")
    (image,) = registry.read_images(Path("b.ome.tif"))
    assert (image.axes, image.size, image.voxel_size) == ("ZYX", (20, 20), (300, 100, 100))
    assert image.pixels[4, 10, 9] > 3 * stack[0][POINT]


def test_incomplete_optics_restore_planes_with_a_notice(command, stack):
    write_czi(Path("a.czi"), [stack[:, 3:5]], CZI_XML.replace("509", "0"))
    (record,) = run_json(command, "a.czi", "--method", "wiener")
    assert record["method"] == "wiener"
    assert record["notices"] == [
        "restored plane by plane, not in 3-D, as the emission wavelength is unknown; "
        "give it as in --psf confocal:wavelength=520"
    ]


def test_3d_psf_skips_single_planes_beside_stacks(command, stack):
    write_lif(Path("a.lif"), [stack[0, :, None].copy(), stack[0, :1, None].copy()])
    (record,) = run_json(command, "a.lif", "--psf", SPEC)
    assert "poisson-3d" in record["method"]
    assert "images without depth" in record["notices"][0]


def test_lazy_store_equals_eager_one_and_is_skipped_on_rerun(command, stack, monkeypatch):
    write_ome_zarr(Path("in/a.ome.zarr"), stack[None, :1])
    run_json(command, "in/a.ome.zarr/", "--psf", SPEC, "-o", "eager.tif", "--dtype", "float32")
    monkeypatch.setattr(registry, "MAX_EAGER_PIXELS", 0)
    (record,) = run_json(command, "in", "--psf", SPEC)
    assert (record["output"], record["dtype"]) == (str(Path("in/a.unblurred.ome.zarr")), "float32")
    (image,) = registry.read_images(Path(record["output"]))
    np.testing.assert_allclose(image.pixels, tifffile.imread("eager.tif"), rtol=1e-4)
    assert [record["status"] for record in run_json(command, "in", "--psf", SPEC)] == ["skipped"]
    assert "--gain was the default, now 2" in command("in", "--psf", SPEC, "--gain", 2)[2]


def test_store_never_replaces_other_data(command, stack):
    write_ome_zarr(Path("a.zarr"), stack[None])
    tifffile.imwrite("a.zarr/inner.tif", stack[0, 0])
    Path("notes.zarr").mkdir()
    for source, target, message in (
        ("a.zarr", "a.zarr/", "is an input"),
        ("a.zarr/inner.tif", "a.zarr", "is an input"),
        ("a.zarr", "a.zarr/inner.tif", "is an input"),
        ("a.zarr", "notes.zarr", "it is a directory"),
    ):
        assert message in command(source, "-o", target, "--psf", "none", "--overwrite")[2]


@pytest.mark.parametrize(
    "option",
    ["--voxel-size=0.2,0.065,0.065", "--voxel-size=200,65", "--psf=widefield:1.4", "--gain=0"],
)
def test_malformed_option_is_a_usage_error(command, option):
    assert command("a.tif", option)[0] == 2


def test_provenance_records_only_the_given_options():
    options = RestoreOptions(voxel_size=(200.0, 65.0, 65.0), gain=2.0, offset=0.0, method="poisson")
    expected = {"voxel_size": [200, 65, 65], "gain": 2, "offset": 0, "method": "poisson"}
    assert describe_options(JobOptions(options)) == expected


def test_crop_applies_to_the_variance(monkeypatch):
    monkeypatch.setattr("unblur.api.restore_with_options", lambda *arguments: arguments)
    pixels = np.arange(600.0).reshape(2, 15, 20)
    image = ImageData(pixels, "CYX", "grey", variance=2 * pixels)
    cropped, options, _ = restore_image_data(
        image, JobOptions(RestoreOptions(psf="none"), (1, 2, 8, 9))
    )
    np.testing.assert_array_equal(options.variance, 2 * cropped)


def test_saved_psf_declares_the_pixel_size(command, stack):
    tifffile.imwrite(
        "a.tif", stack[0, 4], imagej=True, resolution=(10, 10), metadata={"unit": "um"}
    )
    run_json(command, "a.tif", "--save-psf", "psf.tif", "--method", "wiener")
    assert registry.read_plane_image(Path("psf.tif")).pixel_size.x == pytest.approx(1e-7)
