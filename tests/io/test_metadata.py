import base64
import io
import struct
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps, IptcImagePlugin, PngImagePlugin

from unblur.io.metadata.xmp import RDF
from unblur.io.registry import read_images

ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
CAPTION = b"\x1c\x02\x78\x00\x05Alps."
EXIF_SUFFIXES = ["jpg", "png", "tif", "webp", "heic", "avif"]


def save_image(name, pixels, **options):
    if name.endswith("heic"):
        pillow_heif.from_pillow(Image.fromarray(pixels)).save(name, **options)
    else:
        Image.fromarray(pixels).save(name, **options)


def open_image(path):
    if path.suffix == ".heic":
        return pillow_heif.open_heif(path).to_pillow()
    return Image.open(io.BytesIO(path.read_bytes()))


def make_xmp(content, attributes=""):
    return (
        f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{RDF}"><rdf:Description '
        'xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:xmp="http://ns.adobe.com/xap/1.0/" '
        f"{attributes}>{content}</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


def make_segment(app_index, payload):
    return struct.pack(">HH", 0xFFE0 + app_index, len(payload) + 2) + payload


def make_resource(resource_id, data):
    return b"8BIM" + struct.pack(">HHI", resource_id, 0, len(data)) + data + bytes(len(data) % 2)


def make_exif_with_thumbnail(thumbnail):
    first_directory = struct.pack("<HHHI4sI", 1, ExifTags.Base.Make, 2, 4, b"Pin\0", 26)
    second_directory = struct.pack("<HHHIIHHIII", 2, 513, 4, 1, 56, 514, 4, 1, len(thumbnail), 0)
    return b"Exif\0\0II*\0\x08\0\0\0" + first_directory + second_directory + thumbnail


@pytest.fixture
def thumbnail(rgb):
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, "JPEG")
    return buffer.getvalue()


@pytest.mark.parametrize("source", EXIF_SUFFIXES)
@pytest.mark.parametrize("target", EXIF_SUFFIXES)
def test_exif_and_icc_survive_conversion(convert, rgb, camera_exif, source, target):
    save_image(f"a.{source}", rgb, icc_profile=ICC, exif=camera_exif.tobytes(), dpi=(300, 300))
    output = open_image(convert(f"a.{source}", f"b.{target}"))
    exif = output.getexif()
    assert output.info["icc_profile"] == ICC
    assert exif[ExifTags.Base.Make] == "Pinhole"
    assert exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ISOSpeedRatings] == 640
    assert exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] == "N"
    if {source, target} <= {"jpg", "png", "tif"}:
        assert round(output.info["dpi"][0]) == 300


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("target", ["png", "webp"])
def test_crop_refers_to_displayed_image(convert, rgb, camera_exif, orientation, target):
    camera_exif[ExifTags.Base.Orientation] = orientation
    save_image("a.png", rgb, exif=camera_exif)
    expected = np.asarray(ImageOps.exif_transpose(open_image(Path("a.png"))))[2:12, 1:17]
    output = open_image(convert("a.png", f"b.{target}", crop=(1, 2, 16, 10)))
    assert output.getexif()[ExifTags.Base.Orientation] == (orientation if target == "png" else 1)
    np.testing.assert_array_equal(ImageOps.exif_transpose(output), expected)


def test_corrupt_exif_does_not_prevent_output(convert, rgb):
    save_image("a.jpg", rgb, exif=b"Exif\0\0not a TIFF header")
    assert open_image(convert("a.jpg")).size == (32, 24)


def test_png_metadata_after_pixels_is_read(rgb, camera_exif):
    save_image("a.png", rgb)
    camera_exif[ExifTags.Base.Orientation] = 6
    data, chunk = Path("a.png").read_bytes(), io.BytesIO()
    PngImagePlugin.putchunk(chunk, b"eXIf", camera_exif.tobytes()[6:])
    Path("a.png").write_bytes(data[:-12] + chunk.getvalue() + data[-12:])
    assert read_images(Path("a.png"))[0].size == (32, 24)


@pytest.mark.parametrize("intermediate", ["jpg", "png", "tif"])
def test_iptc_survives_conversion(convert, rgb, intermediate):
    segment = make_segment(13, b"Photoshop 3.0\0" + make_resource(0x0404, CAPTION))
    save_image("a.jpg", rgb, extra=segment)
    output = open_image(convert(convert("a.jpg", f"b.{intermediate}"), "c.jpg"))
    assert IptcImagePlugin.getiptcinfo(output) == {(2, 120): b"Alps."}


@pytest.mark.parametrize("intermediate", ["jpg", "png"])
def test_extended_xmp_survives_conversion(convert, rgb, intermediate):
    extension, extension_id = make_xmp(f"<dc:source>{'s' * 70000}</dc:source>"), "A" * 32
    segments = [
        make_segment(
            1,
            b"http://ns.adobe.com/xmp/extension/\0"
            + struct.pack(">32sII", extension_id.encode(), len(extension), offset)
            + extension[offset : offset + 60000],
        )
        for offset in (60000, 0)
    ]
    reference = f'xmlns:n="http://ns.adobe.com/xmp/note/" n:HasExtendedXMP="{extension_id}"'
    standard_packet = make_xmp("<dc:title>Alps</dc:title>", reference)
    save_image("a.jpg", rgb, xmp=standard_packet, extra=b"".join(segments))
    path = convert(convert("a.jpg", f"b.{intermediate}"), "c.jpg")
    assert b"<dc:title>Alps</dc:title>" in open_image(path).info["xmp"]
    assert b"s" * 70000 in read_images(path)[0].xmp


@pytest.mark.parametrize("source", ["jpg", "png", "webp", "heic"])
@pytest.mark.parametrize("is_same_format", [True, False])
def test_exif_thumbnail_is_removed(convert, rgb, thumbnail, source, is_same_format):
    save_image(f"a.{source}", rgb, exif=make_exif_with_thumbnail(thumbnail))
    assert thumbnail in Path(f"a.{source}").read_bytes()
    path = convert(f"a.{source}", None if is_same_format else "b.tif")
    assert thumbnail not in path.read_bytes()
    assert open_image(path).getexif()[ExifTags.Base.Make] == "Pin"


@pytest.mark.parametrize("target", [*EXIF_SUFFIXES, "jp2"])
def test_previews_in_other_blocks_are_removed(convert, rgb, camera_exif, thumbnail, target):
    encoded = base64.b64encode(thumbnail).decode()
    packet = make_xmp(
        f"<dc:title>Alps</dc:title><xmp:Thumbnails>{encoded}</xmp:Thumbnails>",
        f'xmlns:GImage="http://ns.google.com/photos/1.0/image/" GImage:Data="{encoded}"',
    )
    camera_exif[ExifTags.IFD.Exif][ExifTags.Base.MakerNote] = b"uncompressed preview"
    iptc = CAPTION + struct.pack(">BBBH", 0x1C, 2, 202, len(thumbnail)) + thumbnail
    resources = make_resource(0x040C, thumbnail) + make_resource(0x0404, iptc)
    segment = make_segment(13, b"Photoshop 3.0\0" + resources)
    save_image("a.jpg", rgb, exif=camera_exif, xmp=packet, extra=segment)
    data = convert("a.jpg", f"b.{target}").read_bytes()
    assert b"<dc:title>Alps</dc:title>" in data
    for preview in (thumbnail, encoded.encode(), b"uncompressed preview"):
        assert preview not in data
    assert thumbnail[:100].hex().encode() not in data.replace(b"\n", b"")


def test_png_raw_profile_loses_thumbnail_only(convert, rgb, thumbnail):
    exif, info = make_exif_with_thumbnail(thumbnail), PngImagePlugin.PngInfo()
    info.add_text("Raw profile type exif", f"\nexif\n{len(exif)}\n{exif.hex()}\n", zip=True)
    save_image("a.png", rgb, pnginfo=info)
    output = open_image(convert("a.png"))
    assert "Raw profile type exif" not in output.info
    assert thumbnail not in output.info["exif"]
    assert output.getexif()[ExifTags.Base.Make] == "Pin"


def test_heic_thumbnail_is_removed(convert, rgb):
    save_image("a.heic", np.tile(rgb, (3, 3, 1)), thumbnails=[32])
    assert pillow_heif.open_heif("a.heic").info["thumbnails"]
    assert not pillow_heif.open_heif(convert("a.heic")).info["thumbnails"]


def test_tiff_thumbnail_page_is_removed(convert, rgb):
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(rgb, metadata=None)
        writer.write(rgb[::3, ::3], metadata=None, subfiletype=1)
    with tifffile.TiffFile(convert("a.tif")) as tiff:
        assert [page.shape for page in tiff.pages] == [rgb.shape]
