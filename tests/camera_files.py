"""A Bayer DNG, written from the format's specification."""

import numpy as np
import tifffile
from PIL import Image

from unblur.io.codecs.tiff.exif import append_subdirectories, make_exif_tags
from unblur.io.metadata.exif import parse_exif

BLACK_LEVEL, WHITE_LEVEL = 512, 15000
NEUTRAL = np.array([0.5, 1.0, 0.65])  # the sensor's response to white
CAMERA_TO_SRGB = np.array([[1.7, -0.55, -0.15], [-0.2, 1.55, -0.35], [0.03, -0.5, 1.47]])
SRGB_TO_XYZ = np.array(
    [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]
)
SRGB_TO_SENSOR = NEUTRAL[:, None] * np.linalg.inv(CAMERA_TO_SRGB)


def decode_srgb(encoded):
    return np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


def sample_mosaic(linear):
    """The RGGB sensor's response to H×W×3 linear sRGB, with green saturating at 1."""
    rows, columns = np.indices(linear.shape[:2])
    return (linear @ SRGB_TO_SENSOR.T)[rows, columns, rows % 2 + columns % 2]


def write_dng(path, mosaic, orientation=1):
    def make_rational_tag(code, dtype, values):
        pairs = [n for value in np.ravel(values) for n in (round(value * 10**5), 10**5)]
        return code, dtype, len(pairs) // 2, pairs

    exif = Image.Exif()
    exif.update({271: "Generic", 272: "Bayer", 34665: {34855: 800, 33434: 0.125}})
    exif = parse_exif(exif.tobytes())
    tags = [
        (274, "H", 1, orientation),
        (33421, "H", 2, (2, 2)),  # CFARepeatPatternDim
        (33422, "B", 4, (0, 1, 1, 2)),  # CFAPattern
        (50706, "B", 4, (1, 4, 0, 0)),  # DNGVersion
        (50708, "s", 0, "Generic Bayer"),  # UniqueCameraModel
        (50714, "H", 1, BLACK_LEVEL),
        (50717, "H", 1, WHITE_LEVEL),
        make_rational_tag(50721, "2i", SRGB_TO_SENSOR @ np.linalg.inv(SRGB_TO_XYZ)),  # ColorMatrix1
        make_rational_tag(50728, "2I", NEUTRAL),  # AsShotNeutral
        (50778, "H", 1, 21),  # CalibrationIlluminant1: D65
        *make_exif_tags(exif),
    ]
    counts = np.rint(BLACK_LEVEL + mosaic * (WHITE_LEVEL - BLACK_LEVEL)).clip(0, WHITE_LEVEL)
    tifffile.imwrite(path, np.uint16(counts), photometric="cfa", extratags=tags, metadata=None)
    with open(path, "r+b") as file, tifffile.TiffFile(file) as tiff:
        append_subdirectories(file, tiff.pages.first, exif)
