"""An image read from a file, with the metadata that an output must preserve."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from unblur.core.arrays import Array
from unblur.core.optics import Optics, VoxelSize
from unblur.core.options import ChannelAxis, PixelSize, RestoreOptions

MAX_PIXELS = 600_000_000  # in all planes of a file; the largest cameras reach 400 million

Colour = Literal["grey", "rgb", "cmyk", "lab", "premultiplied", "separate"]


class Margins(NamedTuple):
    """The numbers of columns and rows that cropping has removed from each edge."""

    left: int = 0
    top: int = 0
    right: int = 0
    bottom: int = 0


@dataclass(frozen=True, kw_only=True)
class Acquisition:
    """What a microscope's file declares besides the pixel size."""

    name: str = ""
    plane_spacing: float | None = None  # along Z, in nanometres
    time_step: float | None = None  # along T, in seconds
    optics: tuple[Optics, ...] = ()  # for each channel, or one for all
    channel_names: tuple[str, ...] = ()
    original_metadata: str = ""  # the file's own text or XML, which a converted file retains


@dataclass
class ImageData:
    """Pixels and metadata. Codecs adapt the metadata to the pixels' current shape and dtype."""

    pixels: Array  # in display orientation
    axes: str  # ends in YX, or YXS where pixels have samples; C marks separate channels
    colour: Colour  # grey and rgb may carry alpha as a last sample
    format: str = ""  # of the source file
    bits: int | None = None  # per sample, where fewer than the dtype's
    icc: bytes | None = None
    exif: bytes | None = None
    xmp: bytes | None = None
    photoshop: bytes | None = None  # image resource blocks, which include IPTC
    dpi: tuple[float, float] | None = None  # x, y
    orientation: int = 1  # of the source file, in EXIF's numbering
    nodata: float | None = None  # the value, possibly NaN, of pixels that are not data
    pixel_size: PixelSize | None = None  # physical or angular; never a default such as 72 dpi
    acquisition: Acquisition = field(default_factory=Acquisition)
    gamma: float | None = None  # the exponent from pixels to linear light, where it is certain
    camera_matrix: Array | None = None  # from that light to sRGB, if it is a camera's own RGB
    variance: Array | None = None  # like pixels, in their units squared
    gain: float | None = None  # photons per unit of pixels
    offset: float | None = None  # the value of pixels without light
    provenance: str | None = None  # one line of ASCII to write; reading leaves it None
    notices: tuple[str, ...] = ()  # for the user: parts of the source file that are not restored
    margins: Margins = field(default_factory=Margins)  # by which codecs shift coordinates
    has_declared_axes: bool = True  # False where ``axes`` is inferred from the shape
    is_uncertainty: bool = False  # only the source's geometry applies to these pixels
    is_dtype_requested: bool = False  # if so, floats are never stored as scaled integers
    native: dict[str, Any] = field(default_factory=dict)  # metadata specific to ``format``

    @property
    def samples(self) -> int:
        """The number of samples per pixel."""
        return self.pixels.shape[-1] if self.axes.endswith("S") else 1

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        row_axis = self.axes.index("Y")
        return self.pixels.shape[row_axis], self.pixels.shape[row_axis + 1]

    @property
    def voxel_size(self) -> VoxelSize | None:
        """Z, Y and X in nanometres, if all are declared."""
        spacing = self.acquisition.plane_spacing
        if not (spacing and self.pixel_size and self.pixel_size.unit == "m"):
            return None
        lengths = spacing, 1e9 * self.pixel_size.y, 1e9 * self.pixel_size.x
        z, y, x = (float(f"{length:.9g}") for length in lengths)
        return z, y, x

    @property
    def has_alpha(self) -> bool:
        return self.layout["colour"] and self.samples in (2, 4)

    @property
    def is_cropped(self) -> bool:
        return any(self.margins)

    @property
    def layout(self) -> dict[str, Any]:
        """``channel_axis`` and ``colour``, as ``restore`` takes them."""
        if self.axes.endswith("S"):
            return {"channel_axis": -1, "colour": self.colour in ("grey", "rgb", "premultiplied")}
        return {"channel_axis": self.axes.index("C") if "C" in self.axes else None, "colour": False}

    def get_native_metadata(self, format_name: str) -> dict[str, Any]:
        """``native`` if the source file's format is ``format_name``, and otherwise nothing."""
        return self.native if self.format == format_name else {}

    def apply_to_options(self, options: RestoreOptions) -> RestoreOptions:
        """Complete ``options`` from the file's metadata. Values that the user gave take precedence.

        ``channel_axis="auto"`` counts as not given, and stays if the file declares no axes.
        """
        defaults: dict[str, Any] = {
            name: getattr(self, name)
            for name in (
                "nodata",
                "pixel_size",
                "variance",
                "gain",
                "offset",
                "gamma",
                "voxel_size",
            )
        }
        if "Z" in self.axes and options.channel_axis != self.axes.index("Z"):
            defaults["depth_axis"] = self.axes.index("Z")
        options = replace(options, optics=options.optics or self.acquisition.optics)
        if self.colour in ("cmyk", "lab"):  # no power of these values is linear light
            defaults["gamma"] = 1.0
        if options.channel_axis != "auto":
            defaults["colour"] = False
        elif self.has_declared_axes:
            defaults["colour"] = self.layout["colour"]
            options = replace(options, channel_axis=self.layout["channel_axis"])
        return replace(
            options, **{k: v for k, v in defaults.items() if getattr(options, k) is None}
        )

    def assign_channel_axis(self, channel_axis: ChannelAxis) -> "ImageData":
        """Relabel undeclared ``axes`` to agree with ``channel_axis``, so that Y and X are right."""
        ndim = self.pixels.ndim
        if self.has_declared_axes or channel_axis == "auto" or ndim < 3:
            return self
        if channel_axis in (-1, ndim - 1):
            colour = self.colour if "S" in self.axes else "separate"
            return replace(self, axes="YXS".rjust(ndim, "Q"), colour=colour)
        return replace(self, axes="YX".rjust(ndim, "Q"), colour="grey")


def make_plane_image(pixels: Array, **fields: Any) -> ImageData:
    """A single grey or RGB plane, with or without alpha. ``fields`` are those of ``ImageData``."""
    colour: Colour = "rgb" if pixels.ndim == 3 and pixels.shape[2] > 2 else "grey"
    return ImageData(pixels, "YXS"[: pixels.ndim], fields.pop("colour", colour), **fields)


def check_size(*lengths: int, advice: str = "restore it as a Dask array from Python") -> None:
    """Refuse a header whose ``lengths`` multiply to over ``MAX_PIXELS``, before decoding."""
    if math.prod(lengths) > MAX_PIXELS:
        raise ValueError(
            f"{math.prod(lengths) / 1e6:,.0f} megapixels exceed the limit of "
            f"{MAX_PIXELS // 10**6}; {advice}"
        )
