"""Phrases about a restored file, shared by every front end."""

from typing import Any

from unblur.batch.dtypes import MAX_SILENT_CLIPPED_FLUX

MIN_CONFIDENCE = 0.5  # below it, the confidence is called low


def describe_confidence(confidence: float) -> str:
    return f"{'low ' * (confidence < MIN_CONFIDENCE)}confidence {confidence:.2f}"


def describe_conversions(record: dict[str, Any]) -> list[str]:
    """How the output's dtype changed the values, given the record of a restored file."""
    phrases = []
    if record["promoted"]:
        phrases.append(f"written as {record['dtype']}, since the input's type would clip")
    if record["scale"] != 1:
        phrases.append(f"values multiplied by {record['scale']:.6g} for {record['dtype']}")
    if record["clipped_flux"] > MAX_SILENT_CLIPPED_FLUX:
        phrases.append(f"{record['clipped_flux']:.1%} of the flux is clipped to {record['dtype']}")
    return phrases
