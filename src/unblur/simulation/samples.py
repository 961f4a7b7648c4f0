"""Sample images, from the public-domain and CC0 ones that scikit-image installs."""

import numpy as np
from scipy import ndimage
from skimage import data

from unblur.core.arrays import Array
from unblur.psf.parametric import make_shake_psf
from unblur.simulation.degradations import simulate_measurement


def load_sharp_samples() -> dict[str, Array]:
    """Three 256×256×3 uint8 images, by name."""
    return {
        "astronaut": data.astronaut()[10:266, 96:352],
        "cat": data.chelsea()[30:286, 110:366],
        "coffee": data.coffee()[10:266, 160:416],
    }


def make_camera_shake_psf(span: float, seed: int) -> Array:
    """A random camera trajectory, ``span`` pixels across, with a lens blur of sigma 0.5."""
    trajectory = make_shake_psf(span, np.random.default_rng(seed))
    return ndimage.gaussian_filter(np.pad(trajectory, 2), 0.5, mode="constant")


def make_shaken_sample() -> tuple[Array, Array]:
    """A 512×512×3 uint8 photograph with camera shake and noise, and its PSF."""
    psf = make_camera_shake_psf(19, seed=3)
    return simulate_measurement(data.astronaut(), psf, noise=2), psf
