"""Writing a TIFF in its source's dialect: ImageJ, OME, tifffile's shaped series, or plain pages."""

import itertools
import math
from dataclasses import astuple
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image

from unblur.io.codecs.tiff import ome, tags
from unblur.io.codecs.tiff.exif import append_subdirectories, make_exif_tags
from unblur.io.codecs.tiff.samples import encode_samples
from unblur.io.image_data import Acquisition, ImageData
from unblur.io.metadata.exif import parse_exif
from unblur.io.metadata.ome import TYPE_NAMES, can_describe, create_xml
from unblur.io.metadata.photoshop import get_iptc

MAX_CLASSIC_SIZE = 2**32 - 2**25  # bytes of pixels, leaving room for metadata
IMAGEJ_DTYPES = ("uint8", "uint16", "int16", "float32")
DERIVED_KEYS = ("shape", "truncated", "ImageJ", "images", "channels", "slices", "frames")
IMAGEJ_DISPLAY_KEYS = ("min", "max", "Ranges")
IMAGEJ_CALIBRATION_KEYS = ("cf", "c0", "c1", "c2", "c3", "c4")
IMAGEJ_REGION_KEYS = ("ROI", "Overlays")


def write(file: BinaryIO, images: list[ImageData], path: Path) -> None:
    first = images[0]
    ome_xml = _format_ome_xml(images)
    if ome_xml is None and _prefers_ome(first, path) and all(map(can_describe, images)):
        ome_xml = create_xml(images, is_tiff=True)
    is_imagej = len(images) == 1 and _is_imagej_compatible(first) and ome_xml is None
    is_bigtiff = first.get_native_metadata("TIFF").get("is_bigtiff") or (
        sum(image.pixels.nbytes for image in images) > MAX_CLASSIC_SIZE
    )
    exif = parse_exif(first.exif)
    file_tags = make_exif_tags(exif)
    if first.provenance:
        file_tags.append((tags.PROVENANCE, tags.ASCII, 0, "", True))  # filled in at the end
    is_paged = ome_xml is not None or all(map(_is_page_sequence, images))
    with tifffile.TiffWriter(
        file, bigtiff=is_bigtiff and not is_imagej, imagej=is_imagej, ome=False, byteorder="<"
    ) as writer:
        for image in images:
            if is_paged:
                _write_pages(writer, image, file_tags, ome_xml)
            else:
                _write_series(writer, image, file_tags, is_imagej)
            file_tags, ome_xml = [], None
    _append_metadata(file, exif, first.provenance)


def _prefers_ome(image: ImageData, path: Path) -> bool:
    """Whether the name asks for OME, or only OME would keep a microscope's metadata."""
    is_converted = image.format != "TIFF" and image.acquisition != Acquisition()
    return is_converted or path.stem.lower().endswith(".ome")


def _is_imagej_compatible(image: ImageData) -> bool:
    dtypes = ("uint8",) if "S" in image.axes else IMAGEJ_DTYPES
    return "imagej" in image.get_native_metadata("TIFF") and image.pixels.dtype.name in dtypes


def _is_page_sequence(image: ImageData) -> bool:
    """Whether the source is a series of pages with no declared axes that would be lost."""
    native = image.get_native_metadata("TIFF")
    return (
        bool(native)
        and native.keys().isdisjoint(("imagej", "shaped", "ome"))
        and (len(native["pages"]) == _count_planes(image))
    )


def _count_planes(image: ImageData) -> int:
    return math.prod(image.pixels.shape[: image.axes.index("Y")])


def _format_ome_xml(images: list[ImageData]) -> bytes | None:
    """None unless the source is an OME-TIFF and OME can describe the new pixels."""
    described = [image for image in images if "ome" in image.get_native_metadata("TIFF")]
    if not described or not all(
        image.pixels.dtype.name in TYPE_NAMES and image.samples == image.native["sample_count"]
        for image in described
    ):
        return None
    page_indices = [0, *itertools.accumulate(map(_count_planes, described[:-1]))]
    return ome.format_xml(described, page_indices)


def _prepare_write(image: ImageData) -> tuple[Any, str, list[tags.ExtraTag], dict[str, Any]]:
    """The stored pixels and their axes, and the tags and options that all their pages share."""
    native = image.get_native_metadata("TIFF")
    image, sample_options = encode_samples(image)
    pixels, axes = image.pixels, image.axes
    options = dict(native.get("storage_options", {})) | sample_options
    options.update(iccprofile=image.icc, software=False)
    if not options.get("resolution") and image.dpi:
        options.update(resolution=image.dpi, resolutionunit="inch")
    if "S" in axes:
        options["planarconfig"] = "separate" if native.get("is_planar") else "contig"
        if native.get("is_planar"):
            pixels, axes = np.moveaxis(pixels, -1, -3), axes[:-3] + "SYX"
    blocks = {tags.XMP: image.xmp, tags.PHOTOSHOP: image.photoshop}
    extra_tags: list[tags.ExtraTag] = [
        (c, tags.BYTE, len(data), data, True) for c, data in blocks.items() if data
    ]
    if iptc := get_iptc(image.photoshop):
        extra_tags.append((tags.IPTC, tags.UNDEFINED, len(iptc), iptc, True))
    if image.orientation != 1:
        extra_tags.append((tags.ORIENTATION, tags.SHORT, 1, image.orientation, False))
    if image.nodata is not None:
        extra_tags.append((tags.GDAL_NODATA, tags.ASCII, 0, f"{image.nodata:.17g}", False))
    return pixels, axes, extra_tags, options


def _merge_tags(*tag_lists: list[tags.ExtraTag]) -> list[tags.ExtraTag]:
    """One tag for each code; later lists take precedence."""
    return list({tag[0]: tag for tag in itertools.chain(*tag_lists)}.values())


def _write_pages(
    writer: Any, image: ImageData, file_tags: list[tags.ExtraTag], ome_xml: bytes | None
) -> None:
    """Write each plane with the description and tags of its source page."""
    pixels, _, shared_tags, options = _prepare_write(image)
    pages, plane_count = image.get_native_metadata("TIFF").get("pages", []), _count_planes(image)
    pages = pages + [(None, [])] * (plane_count - len(pages))
    planes = pixels.reshape(len(pages), *pixels.shape[-2 - ("S" in image.axes) :])
    for plane, (description, page_tags) in zip(planes, pages, strict=True):
        extra_tags = _merge_tags(file_tags, shared_tags, tags.adapt_tags(page_tags, image))
        writer.write(
            plane,
            description=ome_xml or description,
            metadata=None,
            extratags=extra_tags,
            **options,
        )
        file_tags, ome_xml = [], None


def _write_series(
    writer: Any, image: ImageData, file_tags: list[tags.ExtraTag], is_imagej: bool
) -> None:
    """Write all planes at once, with a description that declares their axes."""
    pixels, axes, shared_tags, options = _prepare_write(image)
    native = image.get_native_metadata("TIFF")
    description, page_tags = native["pages"][0] if native else (_describe_foreign(image), [])
    metadata = _adapt_imagej_metadata(image) if "imagej" in native else native.get("shaped", {})
    metadata = {key: value for key, value in metadata.items() if key not in DERIVED_KEYS}
    if "Q" not in axes or "axes" in metadata:
        metadata["axes"] = axes
    if not is_imagej:
        options["description"] = description
        if "imagej" in native:  # JSON cannot hold its lookup tables and regions
            metadata = {k: v for k, v in metadata.items() if isinstance(v, str | int | float)}
        if spacing := image.acquisition.plane_spacing:
            metadata["unblur_plane_spacing"] = spacing
        if size := image.pixel_size:
            metadata["unblur_pixel_size"] = astuple(size)
            # Resolution tags are 32-bit fractions, so they cannot hold every size.
            if size.unit == "m" and 1e-11 < min(size.x, size.y) < 1 and "shaped" not in native:
                options.update(resolution=(0.01 / size.x, 0.01 / size.y), resolutionunit=3)
    extra_tags = _merge_tags(file_tags, shared_tags, tags.adapt_tags(page_tags, image))
    writer.write(pixels, metadata=metadata, extratags=extra_tags, **options)


def _describe_foreign(image: ImageData) -> bytes | None:
    """A FITS header, or the caption in an EXIF block."""
    if image.format == "FITS":
        from unblur.io.codecs.fits.header import format_header

        return format_header(image.native["header"], image.margins).encode()
    return str(parse_exif(image.exif).get(tags.DESCRIPTION, "")).encode() or None


def _adapt_imagej_metadata(image: ImageData) -> dict[str, Any]:
    obsolete_keys: tuple[str, ...] = IMAGEJ_REGION_KEYS if image.is_cropped else ()
    if image.is_uncertainty:
        obsolete_keys += IMAGEJ_DISPLAY_KEYS + IMAGEJ_CALIBRATION_KEYS
    metadata = {k: v for k, v in image.native["imagej"].items() if k not in obsolete_keys}
    for key, offset in (("xorigin", image.margins.left), ("yorigin", image.margins.top)):
        if offset:
            metadata[key] = metadata.get(key, 0) - offset
    return metadata


def _append_metadata(file: BinaryIO, exif: Image.Exif, provenance: str | None) -> None:
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        append_subdirectories(file, tiff.pages.first, exif)
        if provenance:
            record = tags.PROVENANCE_PREFIX + provenance.encode()
            tiff.pages.first.tags[tags.PROVENANCE].overwrite(record)  # longer values are appended
