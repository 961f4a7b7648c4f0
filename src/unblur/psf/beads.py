"""Extracting a PSF from a z-stack of fluorescent beads."""

import numpy as np
from scipy import ndimage

from unblur.core.arrays import Array, to_float
from unblur.psf.background import estimate_background, estimate_sigma
from unblur.psf.geometry import trim_psf

DETECTION_SIGMA = 0.7  # voxels, of the smoothing before peaks are located
MIN_BEAD_SNR = 10
MIN_BEAD_FRACTION = 0.15  # of the brightest bead's peak
MAX_BRIGHTNESS_RATIO = 1.6  # to the median bead; a brighter one is an aggregate
# In full widths at half maximum:
MIN_BEAD_SEPARATION = 4  # nearer peaks are lobes of one PSF
MAX_CENTRE_OFFSET = 2  # a farther peak is a bead's position and not the PSF's asymmetry
MIN_BORDER_DISTANCE = 1
MAX_WINDOW_RADIUS = 20
SMOOTHING_SIGMAS = (1, 2, 4, 8)  # pixels; a quarter as many planes
MIN_VOXEL_SNR = 4


def extract_psf(stack: Array, name: str) -> tuple[Array, int]:
    """The PSF in a Z×Y×X ``stack``, and the number of beads that were averaged for it.

    A stack with one central peak and no background is a PSF already: it is returned with count 0.
    """
    values = to_float(stack)
    smoothed = ndimage.gaussian_filter(values, DETECTION_SIGMA)
    smoothed -= np.median(smoothed)
    peaks, widths = _find_beads(smoothed)
    focal_plane = values[peaks[0, 0]].astype(np.float64)
    is_central = np.abs(peaks[0] - np.array(stack.shape) // 2) <= MAX_CENTRE_OFFSET * widths
    if len(peaks) == 1 and is_central.all() and not estimate_background(focal_plane):
        return values.astype(np.float64), 0
    if smoothed.max() <= MIN_BEAD_SNR * estimate_sigma(smoothed[peaks[0, 0]]):
        raise ValueError(f"{name} is neither a PSF nor a stack of beads on a dark background")
    selected = _select_beads(stack, smoothed, peaks, widths, name)
    psf = _average_beads(values, smoothed, selected, peaks, widths)
    offset, sigma = _measure_corners(psf)
    return trim_psf(_suppress_noise(psf - offset, sigma)), len(selected)


def _find_beads(smoothed: Array) -> tuple[Array, Array]:
    """The N×3 indices of laterally separate peaks, brightest first, and their 3 widths."""
    from skimage.feature import peak_local_max

    brightest = np.array(np.unravel_index(smoothed.argmax(), smoothed.shape))
    labels, _ = ndimage.label(smoothed >= min(smoothed.max(), smoothed.max() / 2))
    widths = np.ptp(np.argwhere(labels == labels[tuple(brightest)]), axis=0) + 1
    projection = smoothed.max(0)
    noise_limit = np.median(projection) + MIN_BEAD_SNR * estimate_sigma(smoothed[brightest[0]])
    positions = peak_local_max(
        projection,
        MIN_BEAD_SEPARATION * int(widths[1:].max()),
        threshold_abs=max(MIN_BEAD_FRACTION * projection.max(), noise_limit),
        exclude_border=False,
    )
    peaks = [(smoothed[:, y, x].argmax(), y, x) for y, x in positions]
    return (np.array(peaks) if peaks else brightest[None]), widths


def _select_beads(stack: Array, smoothed: Array, peaks: Array, widths: Array, name: str) -> Array:
    """The peaks that are not saturated, not cut by the border and not aggregates."""
    margins = np.minimum(peaks, np.array(stack.shape) - 1 - peaks)
    is_usable = (margins >= MIN_BORDER_DISTANCE * widths - 1).all(1)
    if stack.dtype.kind in "iu":  # a camera of any bit depth saturates in a plateau
        cores = (stack[tuple(slice(max(n - 1, 0), n + 2) for n in peak)] for peak in peaks)
        is_power_of_two = (int(stack.max()) + 1).bit_count() == 1 and stack.max() >= 255
        is_usable &= [not is_power_of_two or (core == stack.max()).sum() < 2 for core in cores]
    if not is_usable.any():
        raise ValueError(f"every bead in {name} is saturated or at the stack's border")
    heights = smoothed[tuple(peaks[is_usable].T)]
    return np.asarray(peaks[is_usable][heights <= MAX_BRIGHTNESS_RATIO * np.median(heights)])


def _locate_centre(smoothed: Array, peak: Array, widths: Array) -> Array:
    """The centroid of the part of a bead that exceeds half its peak."""
    starts = np.maximum(peak - widths, 0)
    core = smoothed[tuple(map(slice, starts, peak + widths + 1))]
    return np.asarray(starts + ndimage.center_of_mass((core - smoothed[tuple(peak)] / 2).clip(0)))


def _average_beads(
    values: Array, smoothed: Array, selected: Array, peaks: Array, widths: Array
) -> Array:
    """The mean of the aligned beads, each over the voxels that are nearer to it than to others."""
    from scipy.spatial import KDTree

    tree = KDTree(peaks[:, 1:])
    margins = np.minimum(selected, np.array(values.shape) - 1 - selected)
    separations = tree.query(selected[:, 1:], [2])[0]  # infinite for a single bead
    margins[:, 1:] = np.minimum(margins[:, 1:], separations / 2)
    radii = np.minimum(np.median(margins, 0).astype(int), MAX_WINDOW_RADIUS * widths)
    offsets = np.indices(2 * radii + 1) - radii[:, None, None, None]
    total, height_sum, count = np.zeros((3, *offsets.shape[1:]))
    level = np.median(values[int(np.median(selected[:, 0]))])
    for peak in selected:
        points = offsets + _locate_centre(smoothed, peak, widths)[:, None, None, None]
        nearest = peaks[tree.query(np.moveaxis(points[1:, 0], 0, -1))[1]]
        is_inside = (points > -1) & (points < np.reshape(values.shape, (3, 1, 1, 1)))
        is_valid = is_inside.all(0) & (nearest == peak).all(-1)
        starts = np.maximum(peak - radii - widths, 0)
        window = values[tuple(map(slice, starts, peak + radii + widths + 1))] - level
        shifts = points[:, 0, 0, 0] - starts
        total += is_valid * ndimage.affine_transform(
            window, np.ones(3), shifts, total.shape, mode="mirror"
        )
        height_sum += is_valid * smoothed[tuple(peak)]
        count += is_valid
    # Dividing by the heights keeps the mean continuous where a bead's voxels end.
    scale = height_sum.max() / count.max()
    return np.asarray(level + scale * total / np.maximum(height_sum, 1e-300))


def _measure_corners(psf: Array) -> tuple[float, float]:
    """The mean and the noise deviation where a PSF is darkest: near focus and far from the axis."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in psf.shape[1:]), indexing="ij")
    corners = psf[max(len(psf) // 2 - 1, 0) : len(psf) // 2 + 2, np.hypot(y, x) >= 1]
    sigma, median = estimate_sigma(corners), np.median(corners)
    return float(corners[np.abs(corners - median) <= MIN_VOXEL_SNR * sigma].mean()), sigma


def _suppress_noise(psf: Array, sigma: float) -> Array:
    """Replace each insignificant voxel by the narrowest significant mean of its like, or else 0.

    A threshold alone would remove a widefield PSF's defocused cone, which is faint but holds most
    of the flux.
    """
    is_pending = psf <= MIN_VOXEL_SNR * sigma
    result = np.where(is_pending, 0, psf)
    for scale in SMOOTHING_SIGMAS:
        total, weight = (
            ndimage.gaussian_filter(x * is_pending, (scale / 4, scale, scale), mode="constant")
            for x in (psf, 1.0)
        )
        weight = np.maximum(weight, 1e-9)
        sample_count = 4 * np.pi * scale**2 * max(1, np.sqrt(np.pi) * scale / 2) * weight
        noise = sigma / np.sqrt(sample_count)
        is_significant = is_pending & (total / weight > MIN_VOXEL_SNR * noise)
        result[is_significant] = (total / weight)[is_significant]
        is_pending &= ~is_significant
    return result
