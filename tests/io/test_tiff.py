from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
import tifffile

from unblur.io.derived import crop_image, make_uncertainty_image
from unblur.io.registry import read_images, write_images

GEO_KEYS = (34735, 3, 8, (1, 1, 0, 1, 1024, 0, 1, 1), True)
PIXEL_SCALE = (33550, 12, 3, (30.0, 20.0, 0.0), True)
TIEPOINT = (33922, 12, 6, (0.0, 0.0, 0.0, 5000.0, 9000.0, 0.0), True)
NODATA = (42113, 2, None, "-9999", True)
FEI_TAG = (34682, 2, None, "[Scan]\r\nPixelWidth=1.2e-009\r\nPixelHeight=1.3e-009\r\n", True)


def to_float32(pixels):
    return pixels.astype(np.float32)


def list_pages(path):
    with tifffile.TiffFile(path) as tiff:
        return [(page.description, page.asarray().tolist()) for page in tiff.pages]


@pytest.mark.parametrize(
    "steps", [(1, 3, 1), (1, 1, 1), (1, 2, 4), (1, 1, 1, 3, 1, 1, 1, 1, 1)], ids=str
)
def test_tiff_keeps_page_order_and_descriptions(convert, counts, steps):
    with tifffile.TiffWriter("a.tif") as writer:
        for index, step in enumerate(steps):
            writer.write(counts[::step, ::step] + index, metadata=None, description=f"page {index}")
    assert list_pages(convert("a.tif")) == list_pages("a.tif")


def test_tiff_reads_like_pages_as_one_stack(counts):
    tifffile.imwrite("a.tif", np.stack([counts] * 5), metadata=None)
    assert [image.axes for image in read_images(Path("a.tif"))] == ["IYX"]


def test_tiff_keeps_tiles_planes_and_bigtiff(convert, rgb):
    pixels = np.moveaxis(rgb, -1, 0) / 7
    options = {"photometric": "rgb", "planarconfig": "separate", "compression": "lzw"}
    tifffile.imwrite("a.tif", pixels, bigtiff=True, tile=(16, 16), description="mine", **options)
    with tifffile.TiffFile(convert("a.tif", provenance="{}")) as tiff:
        assert (tiff.is_bigtiff, tiff.pages[0].is_tiled, tiff.series[0].axes) == (True, True, "SYX")
        assert tiff.pages[0].description == "mine"
        np.testing.assert_array_equal(tiff.asarray(), pixels)


@pytest.mark.parametrize(
    ("extra_sample", "colour"), [(0, "separate"), (1, "premultiplied"), (2, "rgb")]
)
def test_tiff_fourth_sample_is_alpha_only_if_declared(convert, rgb, extra_sample, colour):
    tifffile.imwrite(
        "a.tif", rgb[..., [0, 1, 2, 0]], photometric="rgb", extrasamples=[extra_sample]
    )
    (image,) = read_images(convert("a.tif"))
    assert (image.colour, image.has_alpha) == (colour, extra_sample > 0)


def test_tiff_keeps_16_bit_values_and_lookup_table(convert, counts):
    colormap = np.outer([0, 1, 0], np.arange(65536)).astype(np.uint16)
    tifffile.imwrite("a.tif", counts, colormap=colormap, metadata=None)
    with tifffile.TiffFile(convert("a.tif")) as tiff:
        np.testing.assert_array_equal(tiff.asarray(), counts, strict=True)
        np.testing.assert_array_equal(tiff.pages[0].colormap, colormap)


def test_tiff_expands_unordered_16_bit_palette(counts):
    colormap = np.random.default_rng(0).integers(0, 65536, (3, 65536), dtype=np.uint16)
    tifffile.imwrite("a.tif", counts, colormap=colormap, metadata=None)
    (image,) = read_images(Path("a.tif"))
    np.testing.assert_array_equal(image.pixels, colormap.T[counts], strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {"bitspersample": 12},
        {"photometric": "miniswhite"},
        {"colormap": np.tile(np.arange(65536, dtype=np.uint16), (3, 1))},
        {"imagej": True},
    ],
    ids=lambda options: next(iter(options)),
)
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint32"])
def test_tiff_stores_other_dtype_exactly(convert, counts, options, dtype):
    tifffile.imwrite("a.tif", counts, **options)
    expected = counts.astype(dtype) * 1000
    (image,) = read_images(convert("a.tif", transform=lambda _: expected))
    np.testing.assert_array_equal(image.pixels, expected, strict=True)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"imagej": True, "resolution": (10, 5), "metadata": {"unit": "micron"}}, (2e-7, 1e-7)),
        ({"imagej": True, "resolution": (300, 300), "metadata": {"unit": "inch"}}, None),
        ({"ome": True, "metadata": {"PhysicalSizeX": 65, "PhysicalSizeXUnit": "nm"}}, (65e-9,) * 2),
        ({"extratags": [FEI_TAG]}, (1.3e-9, 1.2e-9)),
        ({"extratags": [GEO_KEYS, PIXEL_SCALE]}, (20, 30)),
        ({"resolution": (1e5, 1e5), "resolutionunit": "centimeter"}, (1e-7, 1e-7)),
        ({"resolution": (1e5, 1e5), "resolutionunit": "none"}, None),
        *(({"resolution": (dpi, dpi), "resolutionunit": "inch"}, None) for dpi in (72, 300, 4800)),
    ],
)
def test_tiff_pixel_size_survives_crop_and_uncertainty(convert, counts, options, expected):
    tifffile.imwrite("a.tif", counts, **options)
    (image,) = read_images(Path("a.tif"))
    write_images(Path("u.tif"), [make_uncertainty_image(Path("u.tif"), image, counts / 9)])
    for path in (Path("a.tif"), convert("a.tif", crop=(1, 2, 8, 8)), Path("u.tif")):
        size = read_images(path)[0].pixel_size
        assert (size and astuple(size)[:2]) == (
            expected and pytest.approx(expected, rel=1e-9, abs=0)
        )


def test_tiff_keeps_fei_metadata(convert, counts):
    tifffile.imwrite("a.tif", counts, metadata=None, extratags=[FEI_TAG])
    with tifffile.TiffFile(convert("a.tif")) as tiff:
        assert tiff.fei_metadata["Scan"]["PixelWidth"] == 1.2e-9


def test_geotiff_crop_shifts_tiepoint_and_keeps_nodata(convert, counts):
    tags = [GEO_KEYS, PIXEL_SCALE, TIEPOINT, NODATA]
    tifffile.imwrite("a.tif", to_float32(counts), metadata=None, extratags=tags)
    image = crop_image(read_images(Path("a.tif"))[0], (4, 2, 8, 8))
    write_images(Path("u.tif"), [make_uncertainty_image(Path("u.tif"), image, image.pixels)])
    for path, nodata in ((convert("a.tif", crop=(4, 2, 8, 8)), -9999), (Path("u.tif"), None)):
        assert read_images(path)[0].nodata == nodata
        with tifffile.TiffFile(path) as tiff:
            assert tiff.pages[0].tags[33922].value == (0, 0, 0, 5120, 8960, 0)


def test_geotiff_crop_shifts_rotated_transformation(convert, counts):
    matrix = np.array([[3, 4, 0, 100], [4, -3, 0, 200], [0, 0, 0, 0], [0, 0, 0, 1.0]])
    tifffile.imwrite("a.tif", counts, extratags=[(34264, 12, 16, tuple(matrix.flat), True)])
    with tifffile.TiffFile(convert("a.tif", crop=(4, 2, 8, 8))) as tiff:
        shifted = np.reshape(tiff.pages[0].tags[34264].value, (4, 4))
    np.testing.assert_array_equal(shifted @ (1, 1, 0, 1), matrix @ (5, 3, 0, 1))


def test_imagej_keeps_axes_and_shifts_origin(convert, counts):
    stack = np.stack([[counts, counts // 2, counts // 3]] * 2)
    metadata = {"axes": "ZCYX", "spacing": 0.4, "unit": "um", "Info": "acquired"}
    tifffile.imwrite("a.tif", stack, imagej=True, resolution=(8, 8), metadata=metadata)
    with tifffile.TiffFile("a.tif") as source:
        expected = source.imagej_metadata | {"xorigin": -4, "yorigin": -2}
    path = convert("a.tif", crop=(4, 2, 8, 8), transform=to_float32, provenance="{}")
    with tifffile.TiffFile(path) as tiff:
        assert (tiff.imagej_metadata, tiff.pages[0].resolution) == (expected, (8, 8))
        np.testing.assert_array_equal(tiff.asarray(), stack[..., 2:10, 4:12])
    assert read_images(path)[0].layout == {"channel_axis": 1, "colour": False}


def test_tiff_without_axes_leaves_them_undeclared():
    tifffile.imwrite("a.tif", np.zeros((32, 40, 6), np.float32))
    assert not read_images(Path("a.tif"))[0].has_declared_axes


@pytest.mark.parametrize(
    "options", [{}, {"imagej": True}, {"ome": True}, {"compression": "zlib", "metadata": None}]
)
def test_tiff_refuses_truncated_stack(counts, options):
    tifffile.imwrite(path := Path("a.tif"), np.stack([counts] * 6), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match="cannot read"):
        read_images(path)
