"""Reading the full resolution of each image in an OME-Zarr, which may be a series or a plate."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr

from unblur.io.image_data import Acquisition, ImageData
from unblur.io.metadata.ome import parse_acquisitions
from unblur.io.metadata.optics import parse_positive
from unblur.io.metadata.units import METRES_PER_UNIT, SECONDS_PER_UNIT, make_pixel_size

PROVENANCE_KEY = "unblur:provenance"
XML_PATH = "OME/METADATA.ome.xml"
LABELS_NOTICE = "its label images are not copied"


@dataclass(frozen=True)
class ZarrSource:
    """Where an image was in its store, and how it was described."""

    zarr_format: int
    attributes_by_path: dict[str, dict[str, Any]]  # of the groups from the root to the image
    axes: list[dict[str, Any]]  # including those of length 1, as do the fields below
    scale: list[float]
    translation: list[float]
    chunks: tuple[int, ...]

    @property
    def group_path(self) -> str:
        return list(self.attributes_by_path)[-1]


def get_ome_attributes(attributes: dict[str, Any]) -> Any:
    """Version 0.5 nests what 0.4 has at the top."""
    return attributes.get("ome", attributes)


def read(path: Path, format_name: str) -> list[ImageData]:
    try:
        root = zarr.open_group(path, mode="r")
    except (zarr.errors.GroupNotFoundError, zarr.errors.ContainsArrayError):
        raise ValueError("it is no OME-Zarr; restore a plain Zarr array from Python") from None
    found = list(_find_images(root, {}))
    if not found:
        raise ValueError("it is no OME-Zarr, as no group has multiscales metadata")
    acquisitions = []
    if (path / XML_PATH).is_file():
        acquisitions = parse_acquisitions((path / XML_PATH).read_text("utf-8"))
    if len(acquisitions) != len(found):
        acquisitions = [Acquisition()] * len(found)
    return [_read_image(*item, other) for item, other in zip(found, acquisitions, strict=True)]


def read_provenance(path: Path) -> str | None:
    record = zarr.open_group(path, mode="r").attrs.get(PROVENANCE_KEY)
    return record if isinstance(record, str) else None


def _find_images(
    group: Any, ancestors: dict[str, dict[str, Any]]
) -> Iterator[tuple[Any, dict[str, dict[str, Any]]]]:
    lineage = ancestors | {group.path: dict(group.attrs)}
    attributes = get_ome_attributes(lineage[group.path])
    if "multiscales" in attributes:
        yield group, lineage
    elif "plate" in attributes:
        for well in attributes["plate"]["wells"]:
            yield from _find_images(group[well["path"]], lineage)
    elif "well" in attributes:
        for image in attributes["well"]["images"]:
            yield from _find_images(group[image["path"]], lineage)
    else:  # a series, as bioformats2raw writes it
        for name in itertools.takewhile(group.__contains__, map(str, itertools.count())):
            yield from _find_images(group[name], lineage)


def _compose_transformations(multiscale: Any, ndim: int) -> tuple[list[float], list[float]]:
    scale, translation = np.ones(ndim), np.zeros(ndim)
    for holder in (multiscale["datasets"][0], multiscale):
        for step in holder.get("coordinateTransformations", ()):
            factors = step.get("scale", 1)
            scale, translation = scale * factors, translation * factors + step.get("translation", 0)
    return scale.tolist(), translation.tolist()


def _read_image(group: Any, lineage: dict[str, Any], acquisition: Acquisition) -> ImageData:
    attributes = get_ome_attributes(lineage[group.path])
    multiscale = attributes["multiscales"][0]
    axes = multiscale.get("axes", ())
    if not axes or not all(isinstance(axis, dict) for axis in axes):
        version = multiscale.get("version", attributes.get("version"))
        raise ValueError(f"OME-Zarr {version} is not supported; convert it to 0.4 or 0.5")
    array = group[multiscale["datasets"][0]["path"]]
    names = "".join(map(get_axis_letter, axes))
    if not names.endswith("YX") or len(names) != array.ndim:
        raise ValueError(f"axes {[axis['name'] for axis in axes]} must end in y and x")
    scale, translation = _compose_transformations(multiscale, array.ndim)
    units = METRES_PER_UNIT | SECONDS_PER_UNIT
    steps = {
        name: step * units.get(axis.get("unit"), 0)
        for name, step, axis in zip(names, scale, axes, strict=True)
    }
    labels = (item.get("label", "") for item in attributes.get("omero", {}).get("channels", ()))
    is_kept = [length > 1 or name in "YX" for name, length in zip(names, array.shape, strict=True)]
    pixels = da.from_zarr(array)[tuple(slice(None) if flag else 0 for flag in is_kept)]
    source = ZarrSource(group.metadata.zarr_format, lineage, axes, scale, translation, array.chunks)
    return ImageData(
        pixels.astype(pixels.dtype.newbyteorder("=")),
        "".join(itertools.compress(names, is_kept)),
        "grey",
        pixel_size=make_pixel_size(steps["Y"], steps["X"], "m"),
        acquisition=replace(
            acquisition,
            name=acquisition.name or multiscale.get("name") or "",
            plane_spacing=parse_positive(steps.get("Z"), 1e9),
            time_step=parse_positive(steps.get("T")),
            channel_names=tuple(labels) or acquisition.channel_names,
        ),
        notices=(LABELS_NOTICE,) * ("labels" in group),
        native={"source": source},
    )


def get_axis_letter(axis: dict[str, Any]) -> str:
    """The letter for ``ImageData.axes``."""
    name = axis["name"].upper()
    default = name if name in tuple("TCZYX") else "Q"
    return {"time": "T", "channel": "C"}.get(axis.get("type", ""), default)
