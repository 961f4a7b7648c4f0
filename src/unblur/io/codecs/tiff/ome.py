"""OME-XML, rewritten to describe one file only, so that no output refers to an unrestored file."""

import itertools
import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError

import tifffile

from unblur.core.options import PixelSize
from unblur.io.image_data import ImageData
from unblur.io.metadata.ome import TYPE_NAMES
from unblur.io.metadata.units import METRES_PER_UNIT, make_pixel_size

Coordinate = tuple[int, ...]  # along OmeSeries.axes

DEFAULT_LENGTH_UNIT = "µm"


@dataclass(frozen=True)
class OmeSeries:
    """The planes of one ``Image`` element that are stored in one file."""

    xml: str  # the whole document
    image_index: int
    axes: str  # Z, C and T, from the slowest to the fastest
    planes: dict[int, Coordinate]  # by page index, in ascending order
    pixel_size: PixelSize | None
    is_partial: bool  # whether other files hold further planes

    @property
    def positions(self) -> list[list[int]]:
        """For each axis, the sorted indices that occur in this file."""
        return [sorted(set(column)) for column in zip(*self.planes.values(), strict=True)]

    @property
    def is_regular(self) -> bool:
        """Whether the pages fill the grid of ``positions`` in row-major order."""
        is_full = len(self.planes) == math.prod(map(len, self.positions))
        return is_full and list(self.planes.values()) == sorted(set(self.planes.values()))


def parse_series(xml: str, path: Path, pages: list[Any]) -> list[OmeSeries]:
    """The series that have planes among ``pages``, which are those of the file at ``path``."""
    try:
        root: Any = minidom.parseString(xml).documentElement
    except ExpatError:
        return []
    file_uuid = root.getAttribute("UUID")
    for reference in _find(root, "BinaryOnly"):
        with suppress(OSError, ValueError, ExpatError):
            xml = _read_companion(path.with_name(reference.getAttribute("MetadataFile")))
            root = minidom.parseString(xml).documentElement
    if len(elements := _find(root, "Pixels")) == 1 and not _find(root, "TiffData"):
        _add_default_tiff_data(elements[0])
        xml = root.ownerDocument.toxml()
    file_names = {reference.getAttribute("FileName") for reference in _find(root, "UUID")}
    file_name = file_names.pop() if len(file_names) == 1 else path.name  # it may be renamed
    series = []
    for image_index, element in enumerate(_find(root, "Pixels")):
        axes = element.getAttribute("DimensionOrder")[:1:-1]
        entries = _find(element, "TiffData")
        local_entries = [entry for entry in entries if _is_local(entry, file_uuid, file_name)]
        if planes := _map_planes(element, local_entries, axes, pages):
            is_partial = len(local_entries) < len(entries)
            size = _get_pixel_size(element)
            series.append(OmeSeries(xml, image_index, axes, planes, size, is_partial))
    return series


def format_xml(images: list[ImageData], first_page_indices: list[int]) -> bytes:
    """The source's document, describing only ``images``, which start at the given pages."""
    document = minidom.parseString(images[0].native["ome"].xml)
    root: Any = document.documentElement
    elements = dict(enumerate(_find(root, "Pixels")))
    for image, page_index in zip(images, first_page_indices, strict=True):
        series = image.native["ome"]
        element = elements.pop(series.image_index)
        _select_planes(element, series, image.samples)
        _replace_tiff_data(element, series, page_index)
        _describe_pixels(element, image)
    absent_images = [element.parentNode for element in elements.values()]
    absent_ids = {element.getAttribute("ID") for element in absent_images}
    obsolete = [e for e in _find(root, "ImageRef") if e.getAttribute("ID") in absent_ids]
    obsolete += absent_images + _find(root, "Thumbnail")
    if images[0].is_cropped:
        obsolete += _find(root, "ROI") + _find(root, "ROIRef")
    for element in obsolete:
        element.parentNode.removeChild(element)
    if root.hasAttribute("UUID"):  # it identifies the source file
        root.removeAttribute("UUID")
    return document.toxml("UTF-8")


def _find(parent: Any, name: str) -> list[Any]:
    return list(parent.getElementsByTagNameNS(parent.namespaceURI, name))


def _get_integer(element: Any, name: str, default: int = 0) -> int:
    return int(element.getAttribute(name) or default)


def _read_companion(path: Path) -> str:
    if path.suffix.lower() in (".ome", ".xml"):
        return path.read_text("utf-8")
    with tifffile.TiffFile(path) as tiff:
        return str(tiff.pages.first.description)


def _add_default_tiff_data(element: Any) -> None:
    """An empty entry assigns all pages to the planes in order."""
    name = element.tagName.replace("Pixels", "TiffData")
    entry = element.ownerDocument.createElementNS(element.namespaceURI, name)
    element.insertBefore(entry, next(iter(_find(element, "Plane")), None))


def _is_local(entry: Any, file_uuid: str, file_name: str) -> bool:
    for reference in _find(entry, "UUID"):
        if file_uuid and reference.firstChild:
            return bool(reference.firstChild.data.strip() == file_uuid)
        return bool(reference.getAttribute("FileName") == file_name)
    return True


def _map_planes(
    element: Any, entries: list[Any], axes: str, pages: list[Any]
) -> dict[int, Coordinate]:
    sizes = {axis: _get_integer(element, f"Size{axis}", 1) for axis in axes}
    planes = {}
    for entry in entries:
        first_page = _get_integer(entry, "IFD")
        samples = pages[min(first_page, len(pages) - 1)].samplesperpixel
        shape = [max(sizes[a] // samples, 1) if a == "C" else sizes[a] for a in axes]
        strides = [math.prod(shape[n + 1 :]) for n in range(len(shape))]
        start = sum(
            _get_integer(entry, f"First{a}") * s for a, s in zip(axes, strides, strict=True)
        )
        default_count = 1 if entry.hasAttribute("IFD") else len(pages)
        count = _get_integer(entry, "PlaneCount", default_count) or len(pages)
        count = min(count, math.prod(shape) - start)
        if first_page + count > len(pages):
            raise ValueError(
                f"file is truncated: expected {first_page + count} pages, got {len(pages)}"
            )
        for n in range(count):
            coordinate = ((start + n) // s % size for s, size in zip(strides, shape, strict=True))
            planes[first_page + n] = tuple(coordinate)
    return dict(sorted(planes.items()))


def _get_length(element: Any, name: str) -> float | None:
    """An attribute in metres."""
    unit = element.getAttribute(f"{name}Unit") or DEFAULT_LENGTH_UNIT
    size = make_pixel_size(element.getAttribute(name), 1, unit)
    return size.y if size else None


def _get_pixel_size(element: Any) -> PixelSize | None:
    x = _get_length(element, "PhysicalSizeX")
    return make_pixel_size(_get_length(element, "PhysicalSizeY") or x, x, "m")


def _select_planes(element: Any, series: OmeSeries, samples: int) -> None:
    """Reduce the sizes, channels and plane records to those of this file, and renumber them."""
    positions = dict(zip(series.axes, series.positions, strict=True))
    for axis, indices in positions.items():
        element.setAttribute(f"Size{axis}", str(len(indices) * (samples if axis == "C" else 1)))
    for index, channel in enumerate(_find(element, "Channel")):
        if index not in positions["C"] and series.is_partial:
            element.removeChild(channel)
    coordinates = set(series.planes.values())
    for plane in _find(element, "Plane"):
        coordinate = tuple(_get_integer(plane, f"The{axis}") for axis in series.axes)
        if coordinate not in coordinates:
            element.removeChild(plane)
            continue
        for axis, index in zip(series.axes, coordinate, strict=True):
            plane.setAttribute(f"The{axis}", str(positions[axis].index(index)))


def _replace_tiff_data(element: Any, series: OmeSeries, first_page_index: int) -> None:
    entries = [{"IFD": first_page_index, "PlaneCount": len(series.planes)}]
    if not series.is_regular:
        names, positions = [f"First{axis}" for axis in series.axes], series.positions
        entries = [
            dict(zip(names, map(list.index, positions, coordinate), strict=True), IFD=page_index)
            for page_index, coordinate in zip(
                itertools.count(first_page_index), series.planes.values(), strict=False
            )
        ]
    old_entries = _find(element, "TiffData")
    for attributes in entries:
        entry = element.ownerDocument.createElementNS(element.namespaceURI, old_entries[0].tagName)
        for name, value in attributes.items():
            entry.setAttribute(name, str(value))
        element.insertBefore(entry, old_entries[0])
    for entry in old_entries:
        element.removeChild(entry)


def _describe_pixels(element: Any, image: ImageData) -> None:
    dtype, (height, width) = image.pixels.dtype, image.size
    attributes = {"SizeX": width, "SizeY": height, "Type": TYPE_NAMES[dtype.name]}
    if element.hasAttribute("BigEndian"):
        attributes["BigEndian"] = "false"
    if bits := _get_integer(element, "SignificantBits"):
        is_valid = dtype == image.native["dtype"] and image.pixels.max() < 2**bits
        attributes["SignificantBits"] = bits if is_valid else 8 * dtype.itemsize
    for name, value in attributes.items():
        element.setAttribute(name, str(value))
    if image.is_cropped and (size := image.pixel_size):
        offsets = {"X": image.margins.left * size.x, "Y": image.margins.top * size.y}
        for plane, (axis, offset) in itertools.product(_find(element, "Plane"), offsets.items()):
            factor = METRES_PER_UNIT.get(plane.getAttribute(f"Position{axis}Unit").lower())
            if factor and (position := plane.getAttribute(f"Position{axis}")):
                plane.setAttribute(f"Position{axis}", repr(float(position) + offset / factor))
