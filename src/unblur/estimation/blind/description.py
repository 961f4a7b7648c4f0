"""What ``Result.blur`` says of an estimated field."""

import numpy as np

from unblur.psf.description import describe_psf
from unblur.psf.field import PsfField
from unblur.psf.geometry import measure_extent, trim_psf


def describe_field(field: PsfField) -> str:
    if not field.is_sharp.any():
        sizes = [max(measure_extent(psf > 0.05 * psf.max())) for psf in field.psfs]
        return f"found shake with roll, of {min(sizes)} to {max(sizes)} px"
    fractions = np.bincount(field.labels.ravel(), minlength=len(field.psfs)) / field.labels.size
    return "; ".join(
        f"{describe_psf(trim_psf(psf))} in {fraction:.0%} of the image"
        for psf, fraction in zip(
            field.psfs[~field.is_sharp], fractions[~field.is_sharp], strict=True
        )
    )
