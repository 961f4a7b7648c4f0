"""Photometry on generated star fields: flux, false sources, uncertainty and time.

python benchmarks/photometry.py [METHOD]
"""

import sys
import time
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, signal

import unblur

SIZE, MARGIN = 192, 12
APERTURE_FWHMS = 1.5
MIN_STAR_SNR = 10


@dataclass
class Field:
    """``image`` is ``scene``, blurred and with noise. ``scene`` is ``stars`` plus diffuse light."""

    image: np.ndarray
    psf: np.ndarray
    scene: np.ndarray
    stars: np.ndarray
    sigma: float  # of the sky
    fwhm: float


def make_moffat_psf(fwhm, beta=3.5):
    radius = np.hypot(*np.mgrid[-MARGIN : MARGIN + 1, -MARGIN : MARGIN + 1])
    psf = (1 + (2 ** (1 / beta) - 1) * (2 * radius / fwhm) ** 2) ** -beta
    return psf / psf.sum()


def draw_stars(rng, count, min_flux, size, is_subpixel):
    """A power law of fluxes. Stars between pixel centres are shared by four pixels."""
    stars = np.zeros((size + 1, size + 1))
    fluxes = min_flux * rng.uniform(0.02, 1, count) ** -1.8
    for flux, position in zip(fluxes, rng.uniform(0, size - 1, (count, 2)), strict=True):
        (row, column), (u, v) = position.astype(int), position % 1 * is_subpixel
        stars[row : row + 2, column : column + 2] += flux * np.outer([1 - u, u], [1 - v, v])
    return stars[:-1, :-1]


def draw_galaxies(rng, count, peak, size):
    """Sérsic profiles of random size, index and inclination."""
    light, grid = np.zeros((size, size)), np.moveaxis(np.indices((size, size)), 0, -1)
    for _ in range(count):
        angle, radius = rng.uniform(0, np.pi), 2 * 6 ** rng.random()
        axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        offsets = (grid - rng.uniform(0, size, 2)) @ axes / (radius, radius * rng.uniform(0.4, 1))
        distance = np.sqrt((offsets**2).sum(-1) + 0.02)
        light += peak * 0.03 ** rng.random() * np.exp(-(distance ** rng.uniform(0.8, 2)))
    return light


def simulate_field(
    seed,
    fwhm=3.2,
    sky=300.0,
    star_count=70,
    galaxy_count=0,
    nebula=0.0,
    psf_error=0.0,
    is_subpixel=True,
    is_calibrated=False,
    source_sigma=0.0,
    size=SIZE,
):
    rng, full_size = np.random.default_rng(seed), size + 2 * MARGIN
    psf, sigma = make_moffat_psf(fwhm), (sky + 4 * (sky > 10)) ** 0.5
    min_flux = 3 * max(sigma, 1) / np.sqrt((psf**2).sum())
    stars = draw_stars(rng, star_count, min_flux, full_size, is_subpixel)
    stars = ndimage.gaussian_filter(stars, source_sigma)
    clouds = sum(
        s**1.3 * ndimage.gaussian_filter(rng.normal(size=stars.shape), s) for s in (3, 8, 20)
    )
    scene = sky + stars + sigma * nebula * np.exp(clouds / clouds.std())
    scene += draw_galaxies(rng, galaxy_count, 200 * sigma, full_size)
    scene += sigma * np.linspace(0, 4 * bool(galaxy_count), full_size)[:, None]
    blurred = signal.fftconvolve(scene, make_moffat_psf(fwhm * (1 + psf_error)), "valid")
    image = rng.poisson(blurred) + rng.normal(0, 2 * (sky > 10), blurred.shape)
    scene, stars = (x[MARGIN:-MARGIN, MARGIN:-MARGIN] for x in (scene, stars))
    if is_calibrated:  # resampled noise, no sky, and physical units
        image = blurred + ndimage.gaussian_filter(image - blurred, 0.5)
        image, scene, stars, sigma = (1e-3 * x for x in (image - sky, scene - sky, stars, sigma))
    return Field(image.astype(np.float32), psf, scene, stars, sigma, fwhm)


FIELDS = {
    "stars": {},
    "stars on pixel centres": {"is_subpixel": False},
    "barely resolved spots": {"source_sigma": 0.6, "is_subpixel": False, "fwhm": 3.5},
    "small galaxies": {"source_sigma": 0.9, "sky": 50.0},
    "undersampled": {"fwhm": 1.8, "sky": 5000.0},
    "wide PSF": {"fwhm": 6.0},
    "half a photon of sky": {"sky": 0.5},
    "crowded": {"star_count": 1200},
    "crowded, undersampled": {"star_count": 2500, "fwhm": 2.0, "nebula": 2.0, "psf_error": 0.05},
    "galaxies, sloping sky": {"galaxy_count": 8},
    "nebula": {"nebula": 8.0},
    "calibrated, sky-subtracted": {"galaxy_count": 4, "is_calibrated": True},
    "PSF 5% too narrow": {"psf_error": 0.05},
    "PSF 5% too wide": {"psf_error": -0.05},
}


def make_aperture(fwhm):
    radius = round(APERTURE_FWHMS * fwhm)
    return np.hypot(*np.mgrid[-radius : radius + 1, -radius : radius + 1]) <= radius


def measure_field(field, image, uncertainty):
    """Coverage is the fraction of errors within two ``uncertainty``."""
    error = image - field.scene
    aperture = make_aperture(field.fwhm)
    flux, flux_error = (signal.fftconvolve(x, aperture, "same") for x in (field.stars, error))
    flux_noise = field.sigma / np.sqrt((field.psf**2).sum())
    is_star = (field.stars == ndimage.maximum_filter(field.stars, 3)) & (field.stars > 0)
    is_star &= 9 * ndimage.uniform_filter(field.stars, 3) > MIN_STAR_SNR * flux_noise
    sharp = error - ndimage.median_filter(error, 5)
    is_false = (sharp > 3 * field.sigma) & (ndimage.maximum_filter(field.stars, 5) == 0)
    is_covered = abs(error) < 2 * uncertainty
    is_bright = image > np.quantile(image, 0.9)
    is_source = field.stars > field.sigma
    input_error = np.mean((field.image - field.scene) ** 2)
    return {
        "total flux": image.sum() / field.scene.sum(),
        "star error": np.median(abs(flux_error[is_star] / flux[is_star])),
        "dB gained": 10 * np.log10(input_error / np.mean(error**2)),
        "false stars": ndimage.label(is_false)[1],
        "undershoot": max(field.image.min() - image.min(), 0) / field.sigma,
        "coverage": is_covered.mean(),
        "of top 10%": is_covered[is_bright].mean(),
        "of sources": is_covered[is_source].mean(),
        "of peaks": is_covered[is_star].mean(),
    }


def measure_injection_error(field, restore):
    """The median error of the flux that is recovered from artificial stars, at S/N 8 to 200."""
    added, positions = np.zeros(field.image.shape), (slice(12, None, 21),) * 2
    snrs = np.resize(np.geomspace(8, 200, 7), added[positions].shape)
    added[positions] = snrs * field.sigma / np.sqrt((field.psf**2).sum())
    injected = field.image + signal.fftconvolve(added, field.psf, "same").astype(np.float32)
    difference = restore(injected, field.psf) - restore(field.image, field.psf)
    flux = signal.fftconvolve(difference, make_aperture(field.fwhm), "same")
    return np.median(abs(flux[positions] / added[positions] - 1))


def main(method="auto"):
    for seed, (name, keywords) in enumerate(FIELDS.items()):
        field, start_time = simulate_field(seed, **keywords), time.process_time()
        result = unblur.restore(field.image, field.psf, method=method, uncertainty=True)
        seconds = time.process_time() - start_time
        scores = measure_field(field, result.image, result.uncertainty) | {"seconds": seconds}
        scores["injected"] = measure_injection_error(
            field, lambda *inputs: unblur.restore(*inputs, method=method).image
        )
        if not seed:
            print(" " * 36 + "".join(f"{label:>12}" for label in scores))
        print(f"{name:28}{result.method:8}" + "".join(f"{v:12.3f}" for v in scores.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
