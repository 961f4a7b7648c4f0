from pathlib import Path

import numpy as np
import pytest
import tifffile

from unblur.io.registry import read_images


def make_document(content, uuid="urn:uuid:0"):
    namespace = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
    return f'<?xml version="1.0"?><OME xmlns="{namespace}" UUID="{uuid}">{content}</OME>'


def make_image_element(entries):
    """Two channels of three slices."""
    planes = (f'<Plane TheC="{c}" TheZ="0" TheT="0" ExposureTime="{c + 1}"/>' for c in range(2))
    return (
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" '
        'SizeX="32" SizeY="24" SizeC="2" SizeZ="3" SizeT="1" PhysicalSizeX="0.1">'
        '<Channel ID="Channel:0:0" Name="DAPI"/><Channel ID="Channel:0:1" Name="GFP"/>'
        f"{''.join(entries)}{''.join(planes)}</Pixels></Image>"
    )


def write_pages(name, pixels, xml):
    options = {"photometric": "minisblack", "metadata": None, "ome": False}
    tifffile.imwrite(name, pixels, description=xml, **options)


def read_pixels_element(path):
    with tifffile.TiffFile(path) as tiff:
        return tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]


@pytest.mark.parametrize("has_companion", [False, True])
def test_multi_file_output_describes_only_its_own_planes(convert, counts, has_companion):
    stack = np.stack([counts + z for z in range(3)])
    content = make_image_element(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="3">'
        f'<UUID FileName="c{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in range(2)
    )
    if has_companion:
        Path("set.companion.ome").write_text(make_document(content, "urn:uuid:9"))
        content = '<BinaryOnly MetadataFile="set.companion.ome" UUID="urn:uuid:9"/>'
    for c in range(2):
        write_pages(f"c{c}.ome.tif", stack + 10 * c, make_document(content, f"urn:uuid:{c}"))
    assert "multi-file" in read_images(Path("c1.ome.tif"))[0].notices[0]
    path = convert("c1.ome.tif", transform=lambda pixels: pixels + 1)
    np.testing.assert_array_equal(tifffile.imread(path), stack + 11, strict=True)
    element = read_pixels_element(path)
    assert (element["Channel"]["Name"], element["PhysicalSizeX"]) == ("GFP", 0.1)
    assert (element["Plane"]["TheC"], element["Plane"]["ExposureTime"]) == (0, 2)
    assert b".ome" not in path.read_bytes()


def test_ome_keeps_irregular_page_order(convert, counts):
    pages = np.stack([counts + index for index in range(6)])
    entries = (f'<TiffData FirstC="{n % 2}" FirstZ="{n // 2}" IFD="{n}"/>' for n in range(6))
    write_pages("a.tif", pages, make_document(make_image_element(entries)))
    path = convert("a.tif")
    np.testing.assert_array_equal(tifffile.imread(path), tifffile.imread("a.tif"))
    np.testing.assert_array_equal(tifffile.imread(path, key=range(6)), pages)


def test_ome_describes_crop_and_dtype(convert, counts):
    stack = np.stack([[counts, counts // 2, counts // 3]] * 2)
    positions = {"PositionX": [10.0] * 6, "PositionXUnit": ["µm"] * 6}
    metadata = {"axes": "ZCYX", "PhysicalSizeX": 0.5, "SignificantBits": 12, "Plane": positions}
    tifffile.imwrite("a.tif", stack, ome=True, photometric="minisblack", metadata=metadata)
    path = convert("a.tif", crop=(4, 2, 8, 6), transform=lambda pixels: pixels.astype(np.float32))
    element = read_pixels_element(path)
    assert (element["Type"], element["SignificantBits"]) == ("float", 32)
    assert element["Plane"][0]["PositionX"] == pytest.approx(12)
    assert read_images(path)[0].axes == "ZCYX"
    np.testing.assert_array_equal(tifffile.imread(path), stack[..., 2:8, 4:12])


def test_ome_keeps_several_series(convert, counts, rgb):
    with tifffile.TiffWriter("a.tif", ome=True) as writer:
        writer.write(np.stack([counts] * 2), metadata={"axes": "TYX"})
        writer.write(rgb)
    with tifffile.TiffFile(convert("a.tif")) as tiff:
        assert [(s.kind, s.axes) for s in tiff.series] == [("ome", "TYX"), ("ome", "YXS")]
        np.testing.assert_array_equal(tiff.series[1].asarray(), rgb)


def test_ome_without_tiff_data_keeps_axes(convert, counts):
    write_pages("a.tif", np.stack([counts] * 6), make_document(make_image_element([])))
    assert read_images(convert("a.tif"))[0].axes == "CZYX"


def test_ome_reports_missing_companion(convert, counts):
    write_pages("a.tif", counts, make_document('<BinaryOnly MetadataFile="absent.ome" UUID="x"/>'))
    assert "companion file is missing" in read_images(Path("a.tif"))[0].notices[0]
    assert b"absent.ome" not in convert("a.tif").read_bytes()
