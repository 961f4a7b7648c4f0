"""The controls of both front ends, the options that they specify, and a result's summary."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from unblur.batch.messages import describe_confidence
from unblur.core.options import BlurFamily, RestoreOptions

FAMILIES_BY_LABEL: dict[str, BlurFamily | None] = {
    "Any, or none": None,
    "Straight motion": "motion",
    "Camera shake": "shake",
    "Out of focus": "defocus",
    "Soft lens": "soft",
}


@dataclass(frozen=True)
class SliderSpec:
    label: str
    minimum: float
    maximum: float
    value: float
    step: float
    info: str | None = None


@dataclass(frozen=True)
class TextSpec:
    """A number that may be left empty."""

    label: str
    placeholder: str
    info: str


TUNING_SLIDERS = {
    "smooth": SliderSpec("Smoothness", 0.3, 3, 1, 0.1, "Raise it if you see ringing or noise"),
    "detail": SliderSpec("Detail", 0, 1, 0, 0.1, "Lets the model invent fine texture"),
}
TEXT_FIELDS = {
    "noise": TextSpec("Noise", "estimated", "The standard deviation, in the image's units"),
    "gamma": TextSpec("Gamma", "estimated", "2.2 for a camera's JPEG, 1 for linear data"),
    "seed": TextSpec("Seed", "0", "Picks another texture, if Detail is above 0"),
}


def make_options(values: Mapping[str, Any], psf: Any) -> RestoreOptions:
    """The options for ``psf`` and the controls' ``values``, less those that do not apply.

    The keys are ``family``, ``method``, ``uncertainty``, and those of the two tables above.
    """
    method = values["method"]
    noise, gamma, seed = (parse_number(name, values[name]) for name in ("noise", "gamma", "seed"))
    if seed is not None and not seed.is_integer():
        raise ValueError(f"seed must be an integer, not {seed}")
    return RestoreOptions(
        psf=psf,
        blur=FAMILIES_BY_LABEL[values["family"]] if psf is None else None,
        method=method,
        smooth=values["smooth"],
        detail=values["detail"] if method == "auto" else 0.0,
        uncertainty=method in ("auto", "poisson") and values["uncertainty"],
        noise=noise,
        gamma=gamma,
        seed=int(seed or 0),
    )


def parse_number(name: str, text: str | None) -> float | None:
    """None for empty ``text``. A comma is a decimal separator, unless it could group thousands."""
    if not (text := (text or "").strip()):
        return None
    is_ambiguous = re.fullmatch(r"[1-9]\d{0,2},\d{3}", text)
    try:
        number = math.nan if is_ambiguous else float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{name} must be empty or a number such as 2.5 or 1000, not {text!r}")
    return number


def format_summary(blur: str, noise: float, confidence: float | None) -> str:
    """The lines that say what a restoration used."""
    lines = [f"Blur: {blur}", f"Noise: {noise:.3g}"]
    if confidence is not None:
        lines.insert(1, describe_confidence(confidence).capitalize())
    return "\n".join(lines)
