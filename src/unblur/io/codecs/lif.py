"""Reading Leica LIF, through liffile."""

from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from unblur.core.errors import require_extra
from unblur.core.optics import Optics
from unblur.io.codecs.microscope import split_images
from unblur.io.image_data import Acquisition, ImageData, check_size
from unblur.io.metadata.optics import get_immersion_index, parse_positive
from unblur.io.metadata.units import METRES_PER_UNIT, SECONDS_PER_UNIT, make_pixel_size

with require_extra("microscopy", "LIF"):
    import liffile

DIMENSION_IDS = {"X": 1, "Y": 2, "Z": 3, "T": 4}
CONFOCAL_SETTING = "ATLConfocalSettingDefinition"
MAX_EMISSION_OFFSET = 25  # nm; a wide detection band starts just below the dye's peak


def read(path: Path, format_name: str) -> list[ImageData]:
    """One image for each series, and for each tile of a tile scan."""
    with liffile.LifFile(path) as file:
        usable = [s for s in file.images if not s.is_flim and {"Y", "X"} <= set(s.dims)]
        if not usable:
            raise ValueError("it holds no image with Y and X axes")
        check_size(sum(series.size // series.sizes.get("S", 1) for series in usable))
        images = []
        for series in usable:
            element = series.xml_element
            x, y, z, t = (_get_step(element, axis) for axis in "XYZT")
            optics = _parse_optics(element)
            acquisition = Acquisition(
                name=series.path,
                plane_spacing=parse_positive(z, 1e9),
                time_step=parse_positive(t),
                optics=optics if len(optics) in (1, series.sizes.get("C", 1)) else (),
                original_metadata=tostring(element, "unicode"),
            )
            pixel_size = make_pixel_size(y, x, "m")
            images += split_images(series.asarray(), series.dims, pixel_size, acquisition)
        omitted = ", ".join(series.path for series in file.images if series not in usable)
    images[0].notices += (f"series that are not images are omitted: {omitted}",) * bool(omitted)
    return images


def _get_step(element: Element, axis: str) -> float | None:
    """In metres or seconds. ``Length`` spans from the first sample to the last."""
    path = f"Data/Image/ImageDescription/Dimensions/*[@DimID='{DIMENSION_IDS[axis]}']"
    for dimension in element.iterfind(path):
        units = SECONDS_PER_UNIT if axis == "T" else METRES_PER_UNIT
        factor, count = (
            units.get(dimension.get("Unit", "")),
            int(dimension.attrib["NumberOfElements"]),
        )
        if factor and count > 1:
            return abs(float(dimension.attrib["Length"])) * factor / (count - 1)
    return None


def _parse_optics(element: Element) -> tuple[Optics, ...]:
    """The optics of each channel, or one item without a wavelength if those are not listed."""
    hardware = "Data/Image/Attachment[@Name='HardwareSetting']"
    confocal = element.find(f"{hardware}/{CONFOCAL_SETTING}")
    setting = (
        element.find(f"{hardware}/ATLCameraSettingDefinition") if confocal is None else confocal
    )
    if setting is None:
        return ()
    shared = Optics(
        model="widefield" if confocal is None else "confocal",
        numerical_aperture=parse_positive(setting.get("NumericalAperture")),
        refractive_index=parse_positive(setting.get("RefractionIndex"))
        or get_immersion_index(setting.get("Immersion")),
        pinhole=parse_positive(setting.get("PinholeAiry")),
    )
    if confocal is None:
        channels = [_parse_camera_channel(e, shared) for e in setting.iter("WideFieldChannelInfo")]
    else:
        scans = element.findall(f"{hardware}//LDM_Block_Sequential_List/{CONFOCAL_SETTING}")
        channels = [
            _parse_detector(detector, [scan, setting], shared)
            for scan in scans or [setting]
            for detector in scan.iterfind(".//Detector[@IsActive='1']")
        ]
    channel_count = len(element.findall("Data/Image/ImageDescription/Channels/ChannelDescription"))
    return tuple(channels) if len(channels) == channel_count else (shared,)


def _parse_camera_channel(channel: Element, shared: Optics) -> Optics:
    if channel.get("ContrastingMethodName", "").startswith("TL"):
        return replace(shared, is_transmitted=True)
    return replace(shared, wavelength=parse_positive(channel.get("EmissionWavelength")))


def _parse_detector(detector: Element, settings: list[Element], shared: Optics) -> Optics:
    """The detector's band is in the first of ``settings`` that lists it."""
    if "trans" in (detector.get("Name", "") + detector.get("ScanType", "")).lower():
        return replace(shared, is_transmitted=True)
    for band in (band for setting in settings for band in setting.iter("MultiBand")):
        start, end = (parse_positive(band.get(name)) for name in ("LeftWorld", "RightWorld"))
        if band.get("Channel") == detector.get("Channel") and start and end:
            wavelength = min((start + end) / 2, start + MAX_EMISSION_OFFSET)
            return replace(shared, wavelength=round(wavelength))
    return shared
