"""The ``simulate`` command."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from unblur.cli.arguments import check_psf_specs, report_as_usage_error
from unblur.cli.output import print_message
from unblur.core.options import Boundary, RestoreOptions

DEFAULT_NOISE_FRACTION = 0.01  # of the maximum value


def simulate(
    image: Path,
    /,
    *,
    psf: str = "motion:15,30",
    noise: float | None = None,
    gamma: float = 1.0,
    boundary: Boundary = "open",
    seed: int = 0,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    overwrite: bool = False,
) -> None:
    """Make a blurred, noisy test image of the same size as a sharp one.

    Parameters
    ----------
    image
        The sharp image.
    psf
        The point spread function, as for restoring.
    noise
        The noise's standard deviation in the file's units. By default 1% of the maximum value.
    gamma
        2.2 blurs a photograph in linear light, as a camera does.
    boundary
        Open mirrors the image beyond its edges; periodic wraps it around.
    seed
        The seed of the noise.
    output
        By default photo.jpg gives photo.blurred.jpg.
    overwrite
        Replace the output if it exists.
    """
    import numpy as np

    from unblur.batch.paths import list_named_files, prepare_output_path
    from unblur.batch.plan import get_output_path
    from unblur.io.registry import read_images, write_images
    from unblur.psf.loading import load_psf
    from unblur.simulation.degradations import simulate_measurement

    with report_as_usage_error():
        options = RestoreOptions(noise=noise, gamma=gamma, seed=seed)
    check_psf_specs([psf])
    sources, psf_values = read_images(image), load_psf(psf)
    output = prepare_output_path(
        output or get_output_path(image, ".blurred"), list_named_files([image, psf]), overwrite
    )
    if noise is None:
        noise = DEFAULT_NOISE_FRACTION * abs(float(np.nanmax(sources[0].pixels)))
    outputs = []
    for source in sources:
        layout = source.apply_to_options(options)
        pixels = simulate_measurement(
            source.pixels,
            psf_values,
            noise,
            gamma,
            boundary,
            seed,
            layout.channel_axis,
            layout.colour,
        )
        # Without provenance, since a batch must take a simulated image for an input.
        outputs.append(replace(source, pixels=pixels, provenance=None))
    write_images(output, outputs)
    print_message(f"{output}: PSF {psf}, noise {noise:.3g}")
