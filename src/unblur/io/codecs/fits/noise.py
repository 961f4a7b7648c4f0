"""What a FITS file declares about its noise: error planes and the gain."""

import re
from collections.abc import Sequence

import numpy as np
from astropy.io import fits

from unblur.core.arrays import Array
from unblur.io.codecs.fits.header import get_name_words

# For each kind, by preference: its words, and the power of its values that is a variance.
ERROR_KINDS = {
    "deviation": (re.compile(r"ERR(OR)?S?|SIG(MA)?|RMS\w*|STD(DEV)?|UNC(ERT\w*)?|NOISE"), 2),
    "variance": (re.compile(r"VAR(IANCE)?|STAT"), 1),
    "inverse variance": (re.compile(r"IVAR|IVM|INVVAR(IANCE)?"), -1),
    "inverse deviation": (re.compile(r"IERR"), -2),
    "weight": (re.compile(r"WHT|WGT|WEIGHTS?"), -1),
}
# An ERR or UNCERT plane may declare another kind: Astropy's UTYPE, and ESO's HDUCLAS3.
DECLARED_KINDS = {
    "VarianceUncertainty": "variance",
    "InverseVariance": "inverse variance",
    "MSE": "variance",
    "INVMSE": "inverse variance",
    "INVRMSE": "inverse deviation",
}
PARTIAL_WORDS = {"POISSON", "RNOISE", "FLAT"}  # components of the variance, as in VAR_POISSON
COUNT_UNIT = re.compile(r"(adus?|dn|counts?|ct|data number)?")
ELECTRON_UNIT = re.compile(r"electrons?|e-?|photons?|ph")
MAX_GAIN = 30  # electrons per count; CMOS cameras put their amplifier's setting into GAIN
MAX_UNIT_RANGE_PEAK = 2
MEDIAN_DIFFERENCE_PER_SIGMA = 0.954  # between two samples of Gaussian noise
SAMPLE_ROW_COUNT = 256


def get_error_kind(header: fits.Header) -> str | None:
    """A key of ``ERROR_KINDS``, if the HDU's name marks it as an error plane."""
    words = get_name_words(header)
    for kind, (pattern, _) in ERROR_KINDS.items():
        if any(map(pattern.fullmatch, words)):
            return DECLARED_KINDS.get(header.get("UTYPE", header.get("HDUCLAS3")), kind)
    return None


def read_variance(
    hdus: fits.HDUList,
    index: int,
    science_indices: Sequence[int],
    error_indices: Sequence[int],
    pixels: Array,
) -> Array | None:
    """The variance of HDU ``index``, whose data are ``pixels``; infinite at a weight of zero."""
    candidates = [
        hdus[n]
        for n in error_indices
        if hdus[n].shape == pixels.shape
        and not PARTIAL_WORDS.intersection(get_name_words(hdus[n].header))
        and _find_science_index(hdus, n, science_indices) == index
    ]
    for kind, (_, power) in ERROR_KINDS.items():
        for hdu in candidates:
            # Pipelines allocate error planes that they leave at zero.
            if get_error_kind(hdu.header) == kind and (hdu.data > 0).any():
                with np.errstate(divide="ignore", over="ignore"):
                    variance = hdu.data.astype(np.float64).clip(min=0) ** power
                return _scale_to_noise(variance, pixels) if kind == "weight" else variance
    return None


def _find_science_index(hdus: fits.HDUList, error_index: int, indices: Sequence[int]) -> int:
    """The image with the error plane's name prefix, or else its EXTVER, or else the one before."""
    error = hdus[error_index]
    return max(
        indices,
        key=lambda n: (
            bool(re.match(rf"{re.escape(hdus[n].name)}[._ -]", error.name)),
            hdus[n].ver == error.ver,
            n < error_index,
            -abs(n - error_index),
        ),
    )


def _scale_to_noise(variance: Array, pixels: Array) -> Array | None:
    """Weights may be exposure times, so their scale comes from differences of adjacent pixels."""
    values, relative = (a.reshape(-1, pixels.shape[-1]) for a in (pixels, variance))
    rows = slice(None, None, len(values) // SAMPLE_ROW_COUNT + 1)
    mean_variance = (relative[rows, 1:] + relative[rows, :-1]) / 2
    differences = abs(np.diff(values[rows].astype(float)))
    is_valid = np.isfinite(mean_variance + differences) & (mean_variance > 0)
    if not is_valid.any():
        return None
    median = np.median(differences[is_valid] / np.sqrt(mean_variance[is_valid]))
    return variance * (median / MEDIAN_DIFFERENCE_PER_SIGMA) ** 2 if median else None


def get_gain(headers: Sequence[fits.Header], pixels: Array) -> float | None:
    """Electrons per unit of ``pixels``. The first of ``headers`` that has a keyword decides."""

    def get_value(keyword: str) -> object:
        return next((header[keyword] for header in headers if keyword in header), None)

    unit = str(get_value("BUNIT") or "").strip().lower()
    if ELECTRON_UNIT.fullmatch(unit):
        return 1.0
    values = (get_value(keyword) for keyword in ("EGAIN", "GAIN"))
    gains = [float(value) for value in values if isinstance(value, int | float)]
    gain = next((gain for gain in gains if 0 < gain <= MAX_GAIN), None)
    # The keywords describe counts, and survive a calibration or a scaling to the unit range.
    is_counts = gain and COUNT_UNIT.fullmatch(unit) and (pixels > MAX_UNIT_RANGE_PEAK).any()
    return gain if is_counts else None
