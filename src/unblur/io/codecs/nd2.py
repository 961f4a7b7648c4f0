"""Reading Nikon ND2, through nd2."""

from pathlib import Path
from typing import Any, Literal

from unblur.core.errors import require_extra
from unblur.core.optics import Optics
from unblur.io.codecs.microscope import split_images
from unblur.io.image_data import Acquisition, ImageData, check_size
from unblur.io.metadata.optics import parse_positive
from unblur.io.metadata.units import make_pixel_size

with require_extra("microscopy", "ND2"):
    import nd2

CONFOCAL_FLAGS = {"laserScanConfocal", "spinningDiskConfocal", "sweptFieldConfocalPinhole"}
WIDEFIELD_FLAGS = {"fluorescence", "camera"}  # with any further flag, it is another technique
UNMODELLED_FLAGS = {"multiphoton", "sora", "liveSR", "RCM", "iSIM", "SIM"}
TRANSMITTED_FLAGS = {"brightfield", "phaseContrast", "diContrast", "transmitDetector"}


def read(path: Path, format_name: str) -> list[ImageData]:
    """One image for each stage position."""
    with nd2.ND2File(path) as file:
        check_size(*(size for axis, size in file.sizes.items() if axis != "S"))
        channels = getattr(file.metadata, "channels", None) or []
        lengths = [None] * 3  # the library reports 1 µm for an uncalibrated axis
        if channels:
            volume = channels[0].volume
            pairs = zip(volume.axesCalibration, volume.axesCalibrated, strict=True)
            lengths = [length if is_calibrated else None for length, is_calibrated in pairs]
        periods = [loop.parameters.periodMs for loop in file.experiment if loop.type == "TimeLoop"]
        acquisition = Acquisition(
            plane_spacing=parse_positive(lengths[2], 1e3),
            time_step=parse_positive(next(iter(periods), None), 1e-3),
            optics=tuple(map(_get_optics, channels)),
            channel_names=tuple(channel.channel.name for channel in channels),
            original_metadata="\n".join(f"{k}: {v}" for k, v in file.text_info.items()),
        )
        pixels = file.asarray().copy()  # a single frame is a view of the mapped file
        if file.is_rgb and not file.is_legacy:
            pixels = pixels[..., ::-1]
        pixel_size = make_pixel_size(lengths[1], lengths[0], "um")
        return split_images(pixels, list(file.sizes), pixel_size, acquisition)


def _get_optics(channel: Any) -> Optics:
    microscope, flags = channel.microscope, set(channel.microscope.modalityFlags)
    model: Literal["widefield", "confocal"] | None = None
    if flags & CONFOCAL_FLAGS and not flags & UNMODELLED_FLAGS:
        model = "confocal"
    elif "fluorescence" in flags and flags <= WIDEFIELD_FLAGS:
        model = "widefield"
    aperture = parse_positive(microscope.objectiveNumericalAperture)
    wavelength = parse_positive(channel.channel.emissionLambdaNm)
    magnification, pinhole = parse_positive(microscope.objectiveMagnification), None
    if aperture and wavelength and magnification:
        airy_unit = 1.22e-3 * wavelength / aperture * magnification  # in µm, at the pinhole
        pinhole = parse_positive(microscope.pinholeDiameterUm, 1 / airy_unit)
    is_transmitted = bool(flags & TRANSMITTED_FLAGS)
    return Optics(
        model=model,
        numerical_aperture=aperture,
        wavelength=None if is_transmitted else wavelength,
        refractive_index=parse_positive(microscope.immersionRefractiveIndex),
        excitation_wavelength=parse_positive(channel.channel.excitationLambdaNm),
        pinhole=pinhole,
        is_transmitted=is_transmitted,
    )
