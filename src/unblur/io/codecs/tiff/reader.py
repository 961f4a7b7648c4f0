"""Reading a TIFF as images: one for each series, or for each run of like pages."""

import itertools
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from unblur.core.arrays import Array
from unblur.core.axes import MAX_COLOUR_CHANNELS
from unblur.io.codecs.tiff import calibration, ome, tags
from unblur.io.codecs.tiff.exif import read_exif
from unblur.io.codecs.tiff.samples import decode_samples
from unblur.io.formats import is_representable
from unblur.io.image_data import Acquisition, ImageData, check_size
from unblur.io.metadata.ome import parse_acquisitions, select_channels
from unblur.io.metadata.optics import parse_imagej_optics, parse_positive
from unblur.io.metadata.photoshop import add_iptc
from unblur.io.metadata.units import METRES_PER_UNIT, make_pixel_size

# Disables the series readers that open other files, or assume like pages without checking all.
READER_FLAGS = dict.fromkeys(("is_ome", "is_mmstack", "is_ndtiff", "is_uniform"), False)
# Descriptions that declare the file's structure. They are regenerated, never copied.
STRUCTURAL_DESCRIPTION = re.compile(rb'ImageJ=|shape=|\{.*"shape":|.*OME>\s*$', re.DOTALL)
PARTIAL_OME_NOTICE = "part of a multi-file OME-TIFF; the output describes this file's planes only"
INVALID_OME_NOTICE = "the OME-XML is malformed or its companion file is missing; it is not copied"


def read(path: Path, format_name: str) -> list[ImageData]:
    with tifffile.TiffFile(path, **READER_FLAGS) as tiff:
        _check_complete(tiff)
        if tags.DNG_VERSION in tiff.pages.first.tags:
            raise ValueError("it is a DNG; give it the extension .dng")
        is_ome = tiff.pages.first.is_ome
        if is_ome and (images := _read_ome(path, tiff)):
            return images
        is_generic = all(series.kind == "generic" for series in tiff.series)
        images = _read_generic(path, tiff) if is_generic else _read_series(path, tiff)
    images[0].notices += (INVALID_OME_NOTICE,) * is_ome
    return images


def read_provenance(path: Path) -> str | None:
    """The record is the last thing in the file, so a truncated file has none."""
    with tifffile.TiffFile(path, **READER_FLAGS) as tiff:
        text = tags.read_tag_bytes(tiff.pages.first, tags.PROVENANCE) or b""
    is_record = text.startswith(tags.PROVENANCE_PREFIX) and text.endswith(b"\0")
    return text[len(tags.PROVENANCE_PREFIX) : -1].decode("ascii") if is_record else None


def _check_complete(tiff: Any) -> None:
    """tifffile reads what it can of a truncated stack, and only logs the rest."""
    if not tiff.pages:
        raise ValueError("file is truncated or has no pages")
    file, last_page = tiff.filehandle, tiff.pages[-1]
    expected_size = np.add(last_page.dataoffsets, last_page.databytecounts).max()
    if expected_size > file.size:
        raise ValueError(f"file is truncated: expected {expected_size} bytes, got {file.size}")
    file.seek(tiff.pages.next_page_offset)
    if any(file.read(tiff.tiff.offsetsize)):
        raise ValueError(f"file is truncated after page {len(tiff.pages)}")
    declared_count = (tiff.imagej_metadata or {}).get("images", 0)
    if declared_count > 1 and not tiff.pages.first.is_ome:
        plane_count = sum(series.size // series.keyframe.size for series in tiff.series)
        if plane_count < declared_count:
            raise ValueError(
                f"file is truncated: expected {declared_count} planes, got {plane_count}"
            )


def _check_page_sizes(pages: list[Any]) -> None:
    check_size(sum(page.size // page.samplesperpixel for page in pages))


def _read_ome(path: Path, tiff: Any) -> list[ImageData]:
    pages = [page.aspage() for page in tiff.pages]
    all_series = ome.parse_series(pages[0].description, path, pages)
    if not all_series:
        return []
    _check_page_sizes(pages)
    images, acquisitions = [], parse_acquisitions(all_series[0].xml)
    for series in all_series:
        lengths = dict(zip(series.axes, map(len, series.positions), strict=True))
        series_pages = [pages[index] for index in series.planes]
        image = _read_pages(path, series_pages, lengths if series.is_regular else None)
        image.native["ome"] = series
        channels = series.positions[series.axes.index("C")]
        image.acquisition = select_channels(acquisitions[series.image_index], channels)
        image.pixel_size = series.pixel_size or image.pixel_size
        image.notices = (PARTIAL_OME_NOTICE,) * series.is_partial
        images.append(image)
    described_indices = {index for series in all_series for index in series.planes}
    other_pages = [p for n, p in enumerate(pages) if n not in described_indices]
    return images + _read_page_runs(path, [page for page in other_pages if not page.is_reduced])


def _read_generic(path: Path, tiff: Any) -> list[ImageData]:
    """tifffile's generic series would reorder pages by shape, and take small ones for a pyramid."""
    pages = [page.aspage() for top in tiff.pages for page in (top, *(top.pages or ()))]
    pages = [page for page in pages if page.shape and not page.is_reduced] or pages[:1]
    _check_page_sizes(pages)
    return _read_page_runs(path, pages)


def _read_page_runs(path: Path, pages: list[Any]) -> list[ImageData]:
    """Consecutive pages form a stack if they differ in nothing but pixels and copied tags."""

    def get_stack_key(page: Any) -> tuple[Any, ...]:
        codes = (tags.ORIENTATION, tags.COLORMAP, tags.XMP, tags.ICC_PROFILE, tags.GDAL_NODATA)
        return page.hash, page.resolution, *(tags.read_tag_bytes(page, code) for code in codes)

    return [_read_pages(path, list(run)) for _, run in itertools.groupby(pages, get_stack_key)]


def _read_pages(path: Path, pages: list[Any], lengths: dict[str, int] | None = None) -> ImageData:
    """Stack ``pages`` along the axes in ``lengths``, by default along one axis named I."""
    first = pages[0]
    stack_shape = {a: n for a, n in (lengths or {"I": len(pages)}).items() if n > 1}
    pixels = np.empty((len(pages), *first.shape), first.dtype)
    for index, page in enumerate(pages):
        pixels[index] = page.asarray()
    pixels = pixels.reshape(*stack_shape.values(), *first.shape)
    image = _make_image(path, first, pixels, "".join(stack_shape) + first.axes)
    image.native["pages"] = [_read_page_metadata(page) for page in pages]
    return image


def _read_series(path: Path, tiff: Any) -> list[ImageData]:
    selected = [s for s in tiff.series if not s.keyframe.is_reduced and s.name != "Thumbnail"]
    selected = selected or tiff.series[:1]
    check_size(sum(series.size // series.keyframe.samplesperpixel for series in selected))
    images = []
    for series in selected:
        image = _make_image(path, series.keyframe, series.asarray(), series.axes)
        pages = [series.keyframe]
        if series.kind == "imagej":
            image.native["imagej"] = tiff.imagej_metadata
            image.acquisition = _read_imagej_acquisition(tiff.imagej_metadata)
        elif series.kind == "shaped":
            metadata = image.native["shaped"] = tiff.shaped_metadata[tiff.series.index(series)]
            if isinstance(size := metadata.get("unblur_pixel_size"), list) and len(size) == 3:
                image.pixel_size = make_pixel_size(*size)
            spacing = parse_positive(metadata.get("unblur_plane_spacing"))
            image.acquisition = Acquisition(plane_spacing=spacing)
            # tifffile stores an H×W×6 array as H pages, and records nothing about its axes.
            is_unlabelled = set(image.axes[:-2]) == {"Q"} and "axes" not in metadata
            image.has_declared_axes = not is_unlabelled or image.size[1] <= MAX_COLOUR_CHANNELS
        elif series.ndim == series.keyframe.ndim + 1 and len(series.pages) == series.shape[0]:
            pages = [page.aspage() for page in series.pages]
        image.native["pages"] = [_read_page_metadata(page) for page in pages]
        images.append(image)
    return images


def _read_imagej_acquisition(metadata: dict[str, Any]) -> Acquisition:
    unit = str(metadata.get("zunit", metadata.get("unit"))).lower()
    spacing = str(metadata.get("spacing")).removeprefix("-")
    info = str(metadata.get("Info", ""))
    return Acquisition(
        plane_spacing=parse_positive(spacing, 1e9 * METRES_PER_UNIT.get(unit, 0)),
        time_step=None if "tunit" in metadata else parse_positive(metadata.get("finterval")),
        optics=parse_imagej_optics(info, metadata.get("channels", 1)),
        original_metadata=info,
    )


def _read_page_metadata(page: Any) -> tuple[bytes | None, list[tags.ExtraTag]]:
    description = (tags.read_tag_bytes(page, tags.DESCRIPTION) or b"").rstrip(b"\0")
    is_copied = description and not STRUCTURAL_DESCRIPTION.match(description)
    return description if is_copied else None, tags.read_copied_tags(page)


def _read_nodata(page: Any) -> float | None:
    try:
        nodata = float(page.tags.valueof(tags.GDAL_NODATA, "").replace(",", "."))
    except (ValueError, AttributeError):
        return None
    return nodata if is_representable(nodata, page.dtype) else None


def _to_standard_axes(pixels: Array, axes: str, page: Any) -> tuple[Array, str]:
    """Reorder the axes so that they end in YX or YXS."""
    if "S" in axes:
        pixels, axes = np.moveaxis(pixels, axes.index("S"), -1), axes.replace("S", "") + "S"
    if re.search("YXS?$", axes):
        return pixels, axes
    if re.search("YX.$", axes):  # for example, YXC
        return pixels, axes[:-1] + "S"
    plane_shape = (page.imagelength, page.imagewidth, page.samplesperpixel)
    plane_shape = plane_shape[: 2 + (page.samplesperpixel > 1)]
    if pixels.size == math.prod(plane_shape):
        return pixels.reshape(plane_shape), "YXS"[: len(plane_shape)]
    raise ValueError(f"axes {axes} are not supported; Y and X must be last, or precede channels")


def _make_image(path: Path, page: Any, pixels: Array, axes: str) -> ImageData:
    image = decode_samples(*_to_standard_axes(pixels, axes, page), page, _read_nodata(page))
    resolution = calibration.get_resolution(page)
    image.native["is_bigtiff"] = page.parent.is_bigtiff
    image.native["is_planar"] = page.planarconfig == tifffile.PLANARCONFIG.SEPARATE
    image.native["storage_options"] = {
        "tile": (page.tilelength, page.tilewidth) if page.is_tiled else None,
        "compression": None if page.compression == tifffile.COMPRESSION.NONE else "zlib",
        "resolution": resolution,
        "resolutionunit": page.resolutionunit if resolution else None,
    }
    image.icc = page.iccprofile
    image.exif = read_exif(path, page)
    image.xmp = tags.read_tag_bytes(page, tags.XMP)
    image.photoshop = add_iptc(*(tags.read_tag_bytes(page, c) for c in (tags.PHOTOSHOP, tags.IPTC)))
    image.dpi = calibration.get_dpi(page)
    image.pixel_size = calibration.get_pixel_size(page, page.parent.imagej_metadata)
    image.orientation = int(page.tags.valueof(tags.ORIENTATION, 1))
    return image
