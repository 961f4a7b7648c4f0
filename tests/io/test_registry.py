import struct
import sys
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from unblur.core.options import PixelSize
from unblur.io.image_data import make_plane_image
from unblur.io.registry import (
    can_store_dtype,
    get_image_suffix,
    read_images,
    read_plane_image,
    write_images,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".npy", ".npz", ".jp2"])
@given(st.integers(1, 4), st.sampled_from(["u1", "u2"]), st.integers(1, 9), st.integers(5, 9))
def test_lossless_format_round_trips(suffix, channel_count, dtype, height, width):
    shape = (height, width, channel_count)[: 2 + (channel_count > 1)]
    pixels = np.random.default_rng(0).integers(0, 2**16, shape).astype(dtype)
    write_images(path := Path(f"a{suffix}"), [make_plane_image(pixels)])
    (image,) = read_images(path)
    np.testing.assert_array_equal(image.pixels, pixels, strict=True)
    assert image.has_alpha == (channel_count % 2 == 0)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *((mode, "png") for mode in ("L", "LA", "RGBA", "P")),
        *((mode, "tif") for mode in ("P", "LA", "CMYK", "LAB")),
        *((mode, "bmp") for mode in ("1", "L", "P", "RGB")),
        *((mode, "tga") for mode in ("LA", "RGBA")),
        *((mode, "pnm") for mode in ("1", "L", "RGB")),
        *((mode, "gif") for mode in ("L", "P")),
        ("RGBA", "jp2"),
        ("RGBA", "webp"),
    ],
)
def test_write_images_keeps_channels_and_values(convert, rgb, mode, suffix):
    source = Image.fromarray(rgb).convert(mode)
    if mode in ("LA", "RGBA"):
        source.putalpha(Image.linear_gradient("L").resize(source.size))
    source.save(f"a.{suffix}", lossless=True, exact=True)
    expected = source.convert({"P": "RGB", "1": "L"}.get(mode, mode))
    with Image.open(convert(f"a.{suffix}")) as output:
        assert output.mode == expected.mode or suffix == "gif"
        np.testing.assert_array_equal(output.convert(expected.mode), expected)


def test_jpeg_keeps_cmyk(convert, rgb):
    Image.fromarray(rgb).convert("CMYK").save("a.jpg")
    with Image.open(convert("a.jpg")) as output, Image.open("a.jpg") as source:
        assert output.mode == "CMYK"
        assert np.abs(np.asarray(output, int) - np.asarray(source)).mean() < 3


def test_gif_keeps_transparency(rgb):
    pixels = np.dstack([rgb, 255 * (rgb[..., 0] > 100).astype(np.uint8)])
    write_images(Path("a.gif"), [make_plane_image(pixels)])
    np.testing.assert_array_equal(read_images(Path("a.gif"))[0].pixels[..., 3], pixels[..., 3])


def test_ppm_keeps_12_bit_values_and_comment(convert, counts):
    data = b"P6\n# camera 2\n32 24\n4095\n" + np.dstack([counts] * 3).astype(">u2").tobytes()
    Path("a.ppm").write_bytes(data)
    np.testing.assert_array_equal(read_images(Path("a.ppm"))[0].pixels[..., 1], counts)
    assert convert("a.ppm").read_bytes() == data


@pytest.mark.parametrize("bit_depth", [8, 10])
def test_heic_keeps_bit_depth(convert, rgb, bit_depth):
    mode, pixels = ("RGB", rgb) if bit_depth == 8 else ("RGB;16", rgb * np.uint16(257))
    pillow_heif.from_bytes(mode, (32, 24), pixels.tobytes()).save("a.heic", quality=95, chroma=444)
    output = pillow_heif.open_heif(convert("a.heic"))
    assert output.info["bit_depth"] == bit_depth
    assert np.abs(np.asarray(output, int) - rgb).mean() < 3


@pytest.mark.parametrize(
    ("shape", "dtype", "target", "advice"),
    [
        ((8, 8), "uint16", "b.jpg", "uint16.*PNG"),
        ((8, 8, 3), "float32", "b.png", "float32.*TIFF"),
        ((5, 8, 8), "uint8", "b.png", "stack.*TIFF"),
        ((8, 8, 2), "uint8", "b.jpg", "transparency.*PNG"),
    ],
)
def test_write_images_names_format_that_can_store_image(convert, shape, dtype, target, advice):
    np.save("a.npy", np.zeros(shape, dtype))
    with pytest.raises(ValueError, match=advice):
        convert("a.npy", target)


@pytest.mark.parametrize("dtype", ["uint16", "int32", "float32"])
def test_can_store_dtype_predicts_write_into_own_format(any_format_path, convert, rgb, dtype):
    write_images(any_format_path, [make_plane_image(rgb)])
    (image,) = read_images(any_format_path)
    pixels, target = image.pixels.astype(dtype) * 3, Path(f"b{get_image_suffix(any_format_path)}")
    if can_store_dtype(target, image, dtype):
        convert(any_format_path, target, transform=lambda _: pixels)
        np.testing.assert_array_equal(read_images(target)[0].pixels, pixels, strict=True)
    else:
        with pytest.raises(ValueError, match=f"cannot hold {dtype}"):
            convert(any_format_path, target, transform=lambda _: pixels)


def test_can_store_dtype_requires_representable_nodata(counts):
    image = make_plane_image(counts.astype(np.float32), nodata=-9999)
    assert can_store_dtype(Path("a.tif"), image, "int16")
    assert not can_store_dtype(Path("a.tif"), image, "uint16")


@pytest.mark.parametrize("fraction", [0, 0.05, 0.6, 0.9])
def test_read_images_refuses_truncated_file(any_format_path, rgb, fraction):
    write_images(any_format_path, [make_plane_image(np.tile(rgb, (2, 2, 1)))])
    data = any_format_path.read_bytes()
    any_format_path.write_bytes(data[: int(fraction * len(data))])
    with pytest.raises(ValueError, match=f"cannot read .*{any_format_path.name}"):
        read_images(any_format_path)


def test_read_images_refuses_huge_image_from_header(rgb):
    write_images(path := Path("a.png"), [make_plane_image(rgb)])
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(ValueError, match="2,500 megapixels exceed the limit"):
        read_images(path)


def test_read_images_detects_format_from_content(rgb):
    Image.fromarray(rgb).save("a.jpg", "PNG")
    assert read_images(Path("a.jpg"))[0].format == "PNG"


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp"])
def test_read_images_refuses_animation(rgb, suffix):
    frames = [Image.fromarray(rgb), Image.fromarray(255 - rgb)]
    frames[0].save(f"a{suffix}", save_all=True, append_images=frames[1:])
    with pytest.raises(ValueError, match="animations are not supported"):
        read_images(Path(f"a{suffix}"))


def test_read_images_refuses_10_bit_avif(rgb):
    Path("a.avif").write_bytes(imagecodecs.avif_encode(rgb * np.uint16(4), bitspersample=10))
    with pytest.raises(ValueError, match="more than 8 bits"):
        read_images(Path("a.avif"))


def test_read_images_refuses_object_array():
    np.save("a.npy", np.array([[print]], object), allow_pickle=True)
    with pytest.raises(ValueError, match="Python objects"):
        read_images(Path("a.npy"))


def test_write_images_gives_install_command_of_missing_extra(monkeypatch, rgb):
    monkeypatch.delitem(sys.modules, "unblur.io.codecs.heic", raising=False)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[heic\]"'):
        write_images(Path("a.heic"), [make_plane_image(rgb)])


@pytest.mark.parametrize(
    ("name", "expected"),
    [("a.b.JPG", ".JPG"), ("a.fits.gz", ".fits.gz"), ("a.tar.gz", None), ("fits", None)],
)
def test_get_image_suffix_handles_compound_suffixes(name, expected):
    assert get_image_suffix(Path(name)) == expected


@pytest.mark.parametrize("suffix", [".png", ".tif", ".fits"])
def test_read_plane_image_keeps_pixel_size(counts, suffix):
    size = PixelSize(1.3e-7, 6.5e-8, "m")
    write_images(path := Path(f"a{suffix}"), [make_plane_image(counts, pixel_size=size)])
    assert read_plane_image(path).pixel_size == size
