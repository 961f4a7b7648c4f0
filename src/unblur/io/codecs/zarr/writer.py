"""Writing an OME-Zarr chunk by chunk, in its source's version and layout, with a new pyramid."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr

from unblur.core.arrays import cast_values
from unblur.io.codecs.zarr.reader import (
    PROVENANCE_KEY,
    XML_PATH,
    ZarrSource,
    get_axis_letter,
    get_ome_attributes,
)
from unblur.io.codecs.zarr.streaming import store_in_order
from unblur.io.image_data import ImageData
from unblur.io.metadata import ome
from unblur.io.metadata.optics import parse_positive

MAX_TOP_LEVEL_SIZE = 512  # the pyramid ends with the first level of at most this height and width
CHUNK_LENGTHS = {"Z": 16, "Y": 256, "X": 256}


def write_directory(directory: Path, images: list[ImageData]) -> None:
    """Fill the empty ``directory``. Lazy pixels are computed in this thread, one task at a time."""
    images = list(map(_move_samples_to_channels, images))
    sources = [
        image.get_native_metadata("OME-Zarr").get("source")
        or _describe_foreign(image, str(index) if len(images) > 1 else "")
        for index, image in enumerate(images)
    ]
    root = zarr.open_group(directory, mode="w-", zarr_format=sources[0].zarr_format)
    for image, source in zip(images, sources, strict=True):
        for path, attributes in copy.deepcopy(source.attributes_by_path).items():
            group = root.require_group(path) if path else root
            if path == source.group_path:
                multiscales = get_ome_attributes(attributes)["multiscales"]
                del multiscales[1:]
                multiscales[0].pop("coordinateTransformations", None)  # each level includes them
                multiscales[0].pop("metadata", None)  # of the source's downsampling
                multiscales[0].update(type="mean", datasets=_write_pyramid(group, image, source))
            attributes.pop(PROVENANCE_KEY, None)
            group.attrs.update(attributes)
    has_metadata = any(i.acquisition.optics or i.acquisition.original_metadata for i in images)
    if has_metadata and all(map(ome.can_describe, images)):
        root.require_group("OME")
        (directory / XML_PATH).write_bytes(ome.create_xml(images, is_tiff=False))
    if images[0].provenance:
        root.attrs[PROVENANCE_KEY] = images[0].provenance


def _move_samples_to_channels(image: ImageData) -> ImageData:
    if "S" not in image.axes:
        return image
    pixels, axes = np.moveaxis(image.pixels, -1, -3), image.axes[:-3] + "CYX"
    return replace(image, pixels=pixels, axes=axes, colour="grey")


def _describe_foreign(image: ImageData, group_path: str) -> ZarrSource:
    """The description in version 0.5 of an image from another format."""
    stack_axes, acquisition = ome.get_stack_axes(image), image.acquisition
    if stack_axes is None:
        raise ValueError(f"OME-Zarr cannot hold the axes {image.axes}; write TIFF (.tif) instead")
    letters = [letter for letter in "TCZYX" if letter in stack_axes + "YX"]
    steps = {"T": acquisition.time_step, "Z": parse_positive(acquisition.plane_spacing, 1e-3)}
    if image.pixel_size and image.pixel_size.unit == "m":
        steps["Y"], steps["X"] = (
            parse_positive(length, 1e6) for length in (image.pixel_size.y, image.pixel_size.x)
        )
    axes = [
        {"name": letter.lower(), "type": {"T": "time", "C": "channel"}.get(letter, "space")}
        | ({"unit": "second" if letter == "T" else "micrometer"} if steps.get(letter) else {})
        for letter in letters
    ]
    attributes: dict[str, Any] = {"multiscales": [{"name": acquisition.name, "axes": axes}]}
    lineage = {"": {"bioformats2raw.layout": 3}} | {group_path: attributes}
    return ZarrSource(
        3,
        {path: {"ome": {"version": "0.5", **values}} for path, values in lineage.items()},
        axes,
        [steps.get(letter) or 1.0 for letter in letters],
        [0.0] * len(letters),
        tuple(CHUNK_LENGTHS.get(letter, 1) for letter in letters),
    )


def _arrange_pixels(image: ImageData, source: ZarrSource) -> Any:
    """The pixels as a Dask array with the axes of ``source``."""
    letters = list(map(get_axis_letter, source.axes))
    axes = image.axes if "Q" in letters else f"{ome.get_stack_axes(image)}YX"
    pixels = da.asarray(image.pixels).transpose([axes.index(a) for a in letters if a in axes])
    return pixels[tuple(slice(None) if letter in axes else None for letter in letters)]


def _write_pyramid(group: Any, image: ImageData, source: ZarrSource) -> list[dict[str, Any]]:
    """Write each level from the stored one above it, and return their ``datasets`` entries."""
    pixels = _arrange_pixels(image, source)
    datasets: list[dict[str, Any]] = []
    scale, translation = np.array(source.scale), np.array(source.translation)
    translation[-2:] += scale[-2:] * (image.margins.top, image.margins.left)
    options: dict[str, Any] = {"dimension_names": [axis["name"] for axis in source.axes]}
    if source.zarr_format == 2:
        options = {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
    spatial_ndim = sum(get_axis_letter(axis) in "ZYX" for axis in source.axes)
    while True:
        name, chunks = str(len(datasets)), tuple(map(min, source.chunks, pixels.shape))
        array = group.create_array(
            name, shape=pixels.shape, dtype=pixels.dtype, chunks=chunks, **options
        )
        store_in_order(pixels.rechunk(chunks), array, spatial_ndim)
        transformations = [
            {"type": "scale", "scale": scale.tolist()},
            {"type": "translation", "translation": translation.tolist()},
        ]
        datasets.append({"path": name, "coordinateTransformations": transformations})
        if max(pixels.shape[-2:]) <= MAX_TOP_LEVEL_SIZE or min(pixels.shape[-2:]) < 2:
            return datasets
        factors = {pixels.ndim - 2: 2, pixels.ndim - 1: 2}
        means = da.coarsen(np.mean, da.from_zarr(array), factors, trim_excess=True)
        pixels = means.map_blocks(cast_values, pixels.dtype, dtype=pixels.dtype)
        translation[-2:] += scale[-2:] / 2
        scale[-2:] *= 2
