"""Each baseline's one parameter as a function of the noise level, from ``benchmarks/tune.py``."""

import numpy as np

NOISE_LEVELS = (0.01, 0.03, 0.1, 0.5)
TUNED_PARAMETERS = {
    "wiener": (1.0, 0.71, 0.71, 1.0),
    "tv": (0.5, 0.35, 0.18, 0.18),
    "richardson-lucy": (21.0, 5.0, 1.0, 1.0),
    "dncnn": (0.0045, 0.25, 0.98, 2.0),
    "diffusion": (0.12, 0.25, 0.5, 0.98),
    "inject": (0.12, 0.35, 1.4, 8.0),
}


def get_tuned_parameter(method: str, sigma: float) -> float:
    """Interpolated on logarithmic axes, and constant outside ``NOISE_LEVELS``."""
    log_values = np.log(TUNED_PARAMETERS[method])
    return float(np.exp(np.interp(np.log(sigma), np.log(NOISE_LEVELS), log_values)))
