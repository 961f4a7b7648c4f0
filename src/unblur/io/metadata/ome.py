"""The acquisition that OME-XML describes: reading it, and a new document for other sources."""

import itertools
import math
import re
from dataclasses import replace
from typing import Any
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

from unblur.core.optics import Optics
from unblur.io.image_data import Acquisition, ImageData
from unblur.io.metadata.optics import get_immersion_index, get_model, parse_positive
from unblur.io.metadata.units import METRES_PER_UNIT, SECONDS_PER_UNIT

NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
TYPE_NAMES = {"float32": "float", "float64": "double"}
TYPE_NAMES |= {name: name for name in ("int8", "int16", "int32", "uint8", "uint16", "uint32")}
ACQUISITION_MODES = {"widefield": "WideField", "confocal": "LaserScanningConfocalMicroscopy"}
INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def parse_acquisitions(xml: str) -> list[Acquisition]:
    """One for each ``Image`` element of a document."""
    root = fromstring(xml)
    return [_parse_acquisition(root, image, xml) for image in root.iterfind("{*}Image")]


def select_channels(acquisition: Acquisition, indices: list[int]) -> Acquisition:
    """``acquisition`` for a file that holds only the channels at ``indices``."""
    if max(indices) >= len(acquisition.optics):
        return replace(acquisition, optics=(), channel_names=())
    return replace(
        acquisition,
        optics=tuple(acquisition.optics[index] for index in indices),
        channel_names=tuple(acquisition.channel_names[index] for index in indices),
    )


def _get_attributes(parent: Element, path: str) -> dict[str, str]:
    element = parent.find(path)
    return {} if element is None else element.attrib


def _get_nanometres(attributes: dict[str, str], name: str, default_unit: str) -> float | None:
    unit = attributes.get(f"{name}Unit", default_unit).lower()
    return parse_positive(attributes.get(name), 1e9 * METRES_PER_UNIT.get(unit, 0))


def _parse_acquisition(root: Element, image: Element, xml: str) -> Acquisition:
    pixels = _get_attributes(image, "{*}Pixels")
    settings = _get_attributes(image, "{*}ObjectiveSettings")
    objectives = [element.attrib for element in root.iterfind("{*}Instrument/{*}Objective")]
    if settings:
        objectives = [item for item in objectives if item.get("ID") == settings.get("ID")]
    objective = objectives[0] if len(objectives) == 1 else {}
    channels = [element.attrib for element in image.iterfind("{*}Pixels/{*}Channel")]
    optics = (
        Optics(
            model=get_model(channel.get("AcquisitionMode")),
            numerical_aperture=parse_positive(objective.get("LensNA")),
            wavelength=_get_nanometres(channel, "EmissionWavelength", "nm"),
            refractive_index=parse_positive(settings.get("RefractiveIndex"))
            or get_immersion_index(objective.get("Immersion")),
            excitation_wavelength=_get_nanometres(channel, "ExcitationWavelength", "nm"),
            is_transmitted=channel.get("IlluminationType") == "Transmitted",
        )
        for channel in channels
    )
    time_unit = SECONDS_PER_UNIT.get(pixels.get("TimeIncrementUnit", "s"), 0)
    return Acquisition(
        name=image.get("Name", ""),
        plane_spacing=_get_nanometres(pixels, "PhysicalSizeZ", "µm"),
        time_step=parse_positive(pixels.get("TimeIncrement"), time_unit),
        optics=tuple(optics),
        channel_names=tuple(channel.get("Name", "") for channel in channels),
        original_metadata=xml,
    )


def get_stack_axes(image: ImageData) -> str | None:
    """The axes before Y in OME's terms, or None if it has none for them. An unnamed one is Z."""
    axes = re.sub("[IQ]", "Z", image.axes[: image.axes.index("Y")])
    return axes if len(set(axes) & set("TCZ")) == len(axes) else None


def can_describe(image: ImageData) -> bool:
    return get_stack_axes(image) is not None and image.pixels.dtype.name in TYPE_NAMES


def create_xml(images: list[ImageData], is_tiff: bool) -> bytes:
    """A document for ``images``. In a TIFF their planes are consecutive pages."""
    root = Element("OME", xmlns=NAMESPACE, Creator="unblur")
    instrument = SubElement(root, "Instrument", ID="Instrument:0")
    originals = list(dict.fromkeys(image.acquisition.original_metadata for image in images))
    plane_counts = [math.prod(image.pixels.shape[: image.axes.index("Y")]) for image in images]
    first_pages = [0, *itertools.accumulate(plane_counts)]
    for index, image in enumerate(images):
        acquisition = image.acquisition
        element = _add(root, "Image", ID=f"Image:{index}", Name=acquisition.name or None)
        optics = next(iter(acquisition.optics), Optics())
        objective_id = f"Objective:{index}"
        _add(instrument, "Objective", ID=objective_id, LensNA=optics.numerical_aperture)
        _add(element, "InstrumentRef", ID="Instrument:0")
        _add(element, "ObjectiveSettings", ID=objective_id, RefractiveIndex=optics.refractive_index)
        pixels = _add_pixels(element, image, index)
        if is_tiff:
            _add(pixels, "TiffData", IFD=first_pages[index], PlaneCount=plane_counts[index])
        else:
            _add(pixels, "MetadataOnly")
        if original := acquisition.original_metadata:
            _add(element, "AnnotationRef", ID=f"Annotation:{originals.index(original)}")
    annotations = SubElement(root, "StructuredAnnotations")
    for index, original in enumerate(originals):
        if original:
            comment = _add(annotations, "CommentAnnotation", ID=f"Annotation:{index}")
            SubElement(comment, "Description").text = "The source file's metadata"
            SubElement(comment, "Value").text = original
    text = INVALID_XML_CHARACTERS.sub("", tostring(root, "unicode"))
    return b'<?xml version="1.0" encoding="UTF-8"?>' + text.encode()


def _add(parent: Element, tag: str, **attributes: Any) -> Element:
    return SubElement(parent, tag, {k: str(v) for k, v in attributes.items() if v is not None})


def _add_pixels(parent: Element, image: ImageData, index: int) -> Element:
    acquisition, stack_axes = image.acquisition, get_stack_axes(image) or ""
    sizes = dict.fromkeys("TCZ", 1) | dict(zip(stack_axes, image.pixels.shape, strict=False))
    size = image.pixel_size if image.pixel_size and image.pixel_size.unit == "m" else None
    pixels = _add(
        parent,
        "Pixels",
        ID=f"Pixels:{index}",
        DimensionOrder="XY" + "".join(dict.fromkeys(stack_axes[::-1] + "ZCT")),
        Type=TYPE_NAMES[image.pixels.dtype.name],
        SizeX=image.size[1],
        SizeY=image.size[0],
        SizeZ=sizes["Z"],
        SizeC=sizes["C"] * image.samples,
        SizeT=sizes["T"],
        PhysicalSizeX=size and parse_positive(size.x, 1e6),
        PhysicalSizeY=size and parse_positive(size.y, 1e6),
        PhysicalSizeZ=parse_positive(acquisition.plane_spacing, 1e-3),
        TimeIncrement=acquisition.time_step,
        Interleaved="true" if image.samples > 1 else None,
    )
    all_optics, names = dict(enumerate(acquisition.optics)), acquisition.channel_names
    for channel in range(sizes["C"]):
        optics = all_optics.get(channel, Optics())
        _add(
            pixels,
            "Channel",
            ID=f"Channel:{index}:{channel}",
            Name=dict(enumerate(names)).get(channel) or None,
            SamplesPerPixel=image.samples,
            IlluminationType="Transmitted" if optics.is_transmitted else None,
            AcquisitionMode=ACQUISITION_MODES.get(optics.model or ""),
            ExcitationWavelength=optics.excitation_wavelength,
            EmissionWavelength=optics.wavelength,
        )
    return pixels
