"""The ``demo`` command."""

import time
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from unblur.cli.output import print_message


def demo(
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"])] = Path("unblur-demo.png"),
    overwrite: bool = False,
) -> None:
    """Blur a sample image, restore it, and write the two side by side.

    Parameters
    ----------
    output
        The image file to write.
    overwrite
        Replace the output if it exists.
    """
    import numpy as np

    from unblur.api import restore
    from unblur.batch.paths import prepare_output_path
    from unblur.compare.figure import draw_labelled_grid
    from unblur.io.image_data import make_plane_image
    from unblur.io.registry import write_images
    from unblur.simulation.samples import make_shaken_sample

    output = prepare_output_path(output, [], overwrite)
    blurred, psf = make_shaken_sample()
    start_time = time.perf_counter()
    result = restore(blurred, psf)
    seconds = time.perf_counter() - start_time
    grid = draw_labelled_grid([[("Before", blurred), ("After", result.image)]])
    write_images(output, [make_plane_image(np.asarray(grid))])
    print_message(f"{output}: noise {result.noise:.3g}, {seconds:.1f} s")
