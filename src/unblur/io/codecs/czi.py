"""Reading Zeiss CZI, through czifile."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, fromstring

import imagecodecs
import numpy as np

from unblur.core.arrays import Array
from unblur.core.errors import require_extra
from unblur.core.optics import Optics
from unblur.core.options import PixelSize
from unblur.io.codecs.microscope import split_images
from unblur.io.image_data import Acquisition, ImageData, check_size
from unblur.io.metadata.optics import get_immersion_index, get_model, parse_positive
from unblur.io.metadata.units import make_pixel_size

with require_extra("microscopy", "CZI"):
    import czifile

ZSTD0, ZSTD1 = 5, 6  # compression schemes that czifile lacks on Python 3.11
HIGH_LOW_CHUNK = 1  # in a zstd1 header: whether all low bytes precede all high bytes


def read(path: Path, format_name: str) -> list[ImageData]:
    """One image for each scene. A mosaic's tiles are placed at their stored positions."""
    with czifile.CziFile(str(path), multifile=False) as czi:
        pixel_size, acquisition = parse_metadata(czi.metadata() or "<ImageDocument/>")
        scenes = defaultdict(list)
        for entry in sorted(czi.subblock_directory, key=lambda entry: entry.mosaic_index or 0):
            if entry.file_part:
                raise ValueError("it is one of several files; save it as a single CZI file")
            if np.all(np.greater_equal(entry.stored_shape, entry.shape)):  # not a pyramid level
                scenes[dict(zip(entry.axes, entry.start, strict=True)).get("S", 0)].append(entry)
        if not scenes:
            raise ValueError("file has no pixels")
        check_size(sum(int(np.prod(_get_bounds(scene)[1][:-1])) for scene in scenes.values()))
        images = []
        for index, entries in sorted(scenes.items()):
            dimensions = [{"S": "scene", "0": "S"}.get(axis, axis) for axis in entries[0].axes]
            named = replace(acquisition, name=f"Scene {index + 1}" if len(scenes) > 1 else "")
            images += split_images(_assemble_scene(entries), dimensions, pixel_size, named)
    return images


def _get_bounds(entries: list[Any]) -> tuple[Array, Array]:
    """The start and the shape of the box around all subblocks."""
    start = np.min([entry.start for entry in entries], 0)
    return start, np.max([np.add(entry.start, entry.shape) for entry in entries], 0) - start


def _assemble_scene(entries: list[Any]) -> Array:
    origin, shape = _get_bounds(entries)
    pixels = np.zeros(shape, np.result_type(*{np.dtype(entry.dtype).base for entry in entries}))
    for entry in entries:
        start = entry.start - origin
        pixels[tuple(map(slice, start, start + entry.shape))] = _decode_subblock(entry)
    return pixels


def _decode_subblock(entry: Any) -> Array:
    if entry.compression not in (ZSTD0, ZSTD1):
        return np.asarray(entry.data_segment().data())
    data = entry.data_segment().data(raw=True)
    header = data[: data[0]] if entry.compression == ZSTD1 else b""
    decoded = np.frombuffer(imagecodecs.zstd_decode(data[len(header) :]), np.uint8)
    dtype = np.dtype(entry.dtype).base
    if len(header) == 3 and header[1] == HIGH_LOW_CHUNK and header[2] & 1 and dtype.itemsize == 2:
        decoded = decoded.reshape(2, -1).T.ravel()
    pixels: Array = decoded.view(dtype).reshape(entry.shape)
    return pixels[..., [2, 1, 0, 3][: pixels.shape[-1]]] if pixels.shape[-1] > 2 else pixels


def parse_metadata(xml: str) -> tuple[PixelSize | None, Acquisition]:
    root = fromstring(xml)
    x, y, z = (root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{a}']/Value") for a in "XYZ")
    image = "Metadata/Information/Image"
    objectives = root.findall("Metadata/Information/Instrument/Objectives/Objective")
    for reference in root.iterfind(f"{image}/ObjectiveSettings/ObjectiveRef"):
        objectives = [item for item in objectives if item.get("Id") == reference.get("Id")]
    objective = objectives[0] if len(objectives) == 1 else Element("Objective")
    index = (
        parse_positive(root.findtext(f"{image}/ObjectiveSettings/RefractiveIndex"))
        or parse_positive(objective.findtext("ImmersionRefractiveIndex"))
        or get_immersion_index(objective.findtext("Immersion"))
    )
    channels = root.findall(f"{image}/Dimensions/Channels/Channel")
    optics = (
        Optics(
            model=get_model(channel.findtext("AcquisitionMode")),
            numerical_aperture=parse_positive(objective.findtext("LensNA")),
            wavelength=parse_positive(channel.findtext("EmissionWavelength")),
            refractive_index=index,
            excitation_wavelength=parse_positive(channel.findtext("ExcitationWavelength")),
            pinhole=parse_positive(channel.findtext("PinholeSizeAiry")),
            is_transmitted=channel.findtext("IlluminationType") == "Transmitted",
        )
        for channel in channels
    )
    time_step = root.findtext(f"{image}/Dimensions/T/Positions/Interval/Increment")
    return make_pixel_size(y, x, "m"), Acquisition(
        plane_spacing=parse_positive(z, 1e9),
        time_step=parse_positive(time_step),
        optics=tuple(optics),
        channel_names=tuple(channel.get("Name", "") for channel in channels),
        original_metadata=xml,
    )
