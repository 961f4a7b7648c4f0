import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import nd2
import numpy as np
import pytest
import tifffile
import zarr
from microscope_files import LIF_CAMERA, write_czi, write_lif, write_ome_zarr

from unblur.core.optics import Optics
from unblur.core.options import RestoreOptions
from unblur.io.derived import crop_image
from unblur.io.metadata.optics import parse_imagej_optics
from unblur.io.provenance import read_provenance
from unblur.io.registry import read_images, write_images

VOXEL_SIZE = (300, 100, 100)
CONFOCAL = Optics(model="confocal", numerical_aperture=1.2, wavelength=509, refractive_index=1.333)


@pytest.fixture
def stack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return np.random.default_rng(0).integers(0, 4000, (2, 3, 10, 12), dtype=np.uint16)


@pytest.mark.parametrize("is_compressed", [False, True])
def test_czi_gives_each_scene_with_its_optics(stack, is_compressed):
    write_czi(Path("a.czi"), [stack, stack + 1], is_compressed=is_compressed)
    first, second = read_images(Path("a.czi"))
    np.testing.assert_array_equal([first.pixels, second.pixels], [stack, stack + 1])
    options = second.apply_to_options(RestoreOptions())
    assert (options.channel_axis, options.depth_axis, options.voxel_size) == (0, 1, VOXEL_SIZE)
    assert options.optics[0] == replace(CONFOCAL, pinhole=0.8)
    assert options.optics[1].is_transmitted


def test_lif_follows_the_order_of_sequential_scans(stack):
    write_lif(Path("a.lif"), [stack.swapaxes(0, 1).copy()])
    (image,) = read_images(Path("a.lif"))
    np.testing.assert_array_equal(image.pixels, stack)
    assert (image.axes, image.voxel_size) == ("CZYX", VOXEL_SIZE)
    shared = Optics(model="confocal", numerical_aperture=1.4, refractive_index=1.518, pinhole=1.5)
    assert image.acquisition.optics == tuple(replace(shared, wavelength=n) for n in (625, 450))


def test_lif_reads_camera_channels(stack):
    write_lif(Path("a.lif"), [stack.swapaxes(0, 1).copy()], LIF_CAMERA)
    first, second = read_images(Path("a.lif"))[0].acquisition.optics
    assert (first.model, first.wavelength, first.refractive_index) == ("widefield", 525, 1)
    assert second.is_transmitted


@pytest.mark.parametrize("is_calibrated", [True, False])
def test_nd2_gives_each_position_with_its_optics(stack, monkeypatch, is_calibrated):
    channel = SimpleNamespace(
        channel=SimpleNamespace(name="GFP", emissionLambdaNm=509, excitationLambdaNm=None),
        microscope=nd2.structures.Microscope(
            objectiveMagnification=60,
            objectiveNumericalAperture=1.2,
            immersionRefractiveIndex=1.333,
            pinholeDiameterUm=2 * 60 * 1.22 * 0.509 / 1.2,
            modalityFlags=["fluorescence", "spinningDiskConfocal"],
        ),
        volume=SimpleNamespace(
            axesCalibration=(0.1, 0.1, 0.3), axesCalibrated=(True, True, is_calibrated)
        ),
    )
    file = MagicMock(sizes=dict(zip("PZYX", stack.shape, strict=True)), is_rgb=False, text_info={})
    file.configure_mock(**{"metadata.channels": [channel], "asarray.return_value": stack})
    monkeypatch.setattr(nd2, "ND2File", lambda _: nullcontext(file))
    Path("a.nd2").write_bytes(b"\xda\xce\xbe\x0a")
    _, second = read_images(Path("a.nd2"))
    np.testing.assert_array_equal(second.pixels, stack[1])
    assert second.voxel_size == (VOXEL_SIZE if is_calibrated else None)
    assert second.acquisition.optics == (replace(CONFOCAL, pinhole=2),)


@pytest.mark.parametrize("name", ["a.czi", "a.lif"])
def test_truncated_file_is_refused(stack, name):
    (write_czi if name == "a.czi" else write_lif)(Path(name), [stack])
    Path(name).write_bytes(Path(name).read_bytes()[:-900])
    with pytest.raises(ValueError, match=f"cannot read {name}"):
        read_images(Path(name))


@pytest.mark.parametrize("name", ["b.ome.tif", "b.tif", "b.ome.zarr"])
def test_conversion_keeps_pixels_and_metadata(stack, name):
    write_czi(Path("a.czi"), [stack, stack[:, :2]])
    sources = read_images(Path("a.czi"))
    write_images(Path(name), [replace(source, provenance="record") for source in sources])
    for source, image in zip(sources, read_images(Path(name)), strict=True):
        np.testing.assert_array_equal(image.pixels, source.pixels)
        assert (image.axes, image.voxel_size) == ("CZYX", VOXEL_SIZE)
        assert image.acquisition.channel_names == ("EGFP", "Bright")
        assert image.acquisition.optics[0] == CONFOCAL
        assert image.acquisition.optics[1].is_transmitted
        assert "PinholeSizeAiry" in image.acquisition.original_metadata
    assert read_provenance(Path(name)) == "record"
    if name.endswith("tif"):
        with tifffile.TiffFile(name) as tiff:
            assert (tiff.series[1].kind, tiff.series[1].shape) == ("ome", (2, 2, 10, 12))


def test_ome_tiff_converts_units(stack):
    channels = {"EmissionWavelength": [0.5, 0.6], "EmissionWavelengthUnit": ["µm"] * 2}
    sizes = {"PhysicalSizeX": 0.1, "PhysicalSizeZ": 300, "PhysicalSizeZUnit": "nm"}
    tifffile.imwrite("a.ome.tif", stack, metadata={"axes": "CZYX", "Channel": channels} | sizes)
    (image,) = read_images(Path("a.ome.tif"))
    assert image.voxel_size == VOXEL_SIZE
    assert [optics.wavelength for optics in image.acquisition.optics] == [500, 600]


IMAGEJ_INFO = """Experiment|Objective|LensNA #1 = 0.3
Information|Image|Channel|AcquisitionMode #1 = LaserScanningConfocalMicroscopy
Information|Image|Channel|EmissionWavelength #2 = 610
Information|Image|Channel|EmissionWavelength #1 = 509
Information|Image|ObjectiveSettings|RefractiveIndex = 1.333
Information|Instrument|Objective|LensNA = 1.2"""


def test_imagej_gives_spacing_and_optics(stack):
    metadata = {"axes": "ZCYX", "spacing": 0.3, "unit": "micron", "Info": IMAGEJ_INFO}
    pixels = stack.swapaxes(0, 1)
    tifffile.imwrite("a.tif", pixels, imagej=True, resolution=(10, 10), metadata=metadata)
    options = read_images(Path("a.tif"))[0].apply_to_options(RestoreOptions())
    assert (options.depth_axis, options.voxel_size) == (0, VOXEL_SIZE)
    assert options.optics == (CONFOCAL, replace(CONFOCAL, wavelength=610))


def test_imagej_wavelength_is_unknown_after_a_split_into_channels():
    assert parse_imagej_optics(IMAGEJ_INFO, 1) == (replace(CONFOCAL, wavelength=None),)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_crop_keeps_version_and_coordinates(stack, version):
    pixels = np.tile(stack, (1, 1, 1, 1, 50))
    write_ome_zarr(Path("a.zarr"), pixels, version)
    (image,) = read_images(Path("a.zarr"))
    assert (image.axes, image.voxel_size) == ("CZYX", VOXEL_SIZE)
    write_images(Path("b.zarr"), [crop_image(image, (10, 2, 580, 8))])
    group = zarr.open_group("b.zarr")
    attributes = group.attrs["ome"] if version == "0.5" else group.attrs
    assert (group.attrs["project"], len(attributes["omero"]["channels"])) == ("mitosis", 2)
    full, half = attributes["multiscales"][0]["datasets"]
    expected = pixels[..., 2:, 10:590]
    np.testing.assert_array_equal(group[full["path"]], expected)
    means = expected.reshape(1, 2, 3, 4, 2, 290, 2).mean((4, 6))
    np.testing.assert_allclose(group[half["path"]], means, atol=0.5)
    scale, translation = half["coordinateTransformations"]
    assert scale["scale"] == pytest.approx([1, 1, 0.3, 0.2, 0.2])
    assert translation["translation"] == pytest.approx([0, 0, 5, 10.25, 21.05])


def test_ome_zarr_plate_keeps_its_wells(stack):
    root = zarr.open_group("a.zarr", mode="w", zarr_format=2)
    root.attrs["plate"] = {"wells": [{"path": "B/3"}]}
    root.require_group("B/3").attrs["well"] = {"images": [{"path": "0"}]}
    write_ome_zarr(Path("a.zarr/B/3/0"), stack[None])
    write_images(Path("b.zarr"), read_images(Path("a.zarr")))
    (image,) = read_images(Path("b.zarr"))
    assert image.native["source"].group_path == "B/3/0"
    np.testing.assert_array_equal(image.pixels, stack)


def test_plain_zarr_array_is_refused(stack):
    zarr.create_array("a.zarr", data=stack)
    with pytest.raises(ValueError, match="it is no OME-Zarr"):
        read_images(Path("a.zarr"))


def test_failed_write_keeps_the_earlier_store(stack):
    write_ome_zarr(Path("a.zarr"), stack[None])
    (image,) = read_images(Path("a.zarr"))
    with pytest.raises(ValueError, match="cannot hold the axes"):
        write_images(Path("a.zarr"), [replace(image, axes="QQYX", format="")])
    np.testing.assert_array_equal(read_images(Path("a.zarr"))[0].pixels, stack)
    assert list(Path().iterdir()) == [Path("a.zarr")]


@pytest.mark.parametrize(
    ("name", "library", "extra"), [("czi", "czifile", "microscopy"), ("raw", "rawpy", "raw")]
)
def test_missing_extra_is_named_in_one_line(command, monkeypatch, name, library, extra):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"unblur.io.codecs.{name}", raising=False)
    Path(f"a.{name}").write_bytes(b"ZISRAWFILE" if name == "czi" else b"II*\0")
    status, _, errors = command(f"a.{name}")
    assert (status, errors.count("\n")) == (1, 1)
    assert f"needs the {extra!r} extra" in errors
