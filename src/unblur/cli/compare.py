"""The ``compare`` command."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from unblur.cli.arguments import UsageError, check_psf_specs, parse_numbers, report_as_usage_error
from unblur.cli.output import print_error, print_message, show_progress_bar
from unblur.core.options import RestoreOptions


def compare(
    *images: Path,
    output: Annotated[Path, Parameter(name=["--output", "-o"])] = Path("comparison"),
    psf: list[str] | None = None,
    noise: str = "0.1,0.5",
    prior: str | None = None,
    dncnn: str = "dncnn",
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Run the paper's experiment: blur sharp images, and score every method on them.

    Parameters
    ----------
    images
        Sharp images or directories, which are reduced to at most 512 pixels. By default, samples.
    output
        The directory for grid.png, table.md and table.json.
    psf
        PSFs, which are assigned to the images in turn. By default, random camera shake.
    noise
        The noise levels, on a scale where white is 1.
    prior
        The prior of the diffusion and auto columns.
    dncnn
        A file of DnCNN weights. By default they are downloaded.
    seed
        The seed of the PSFs and the noise.
    overwrite
        Replace existing results.
    """
    psfs, noise_levels = psf or [], parse_numbers(noise, "--noise", "0.1,0.5")
    if not all(0 < level <= 1 for level in noise_levels):
        raise UsageError(f"--noise levels must be above 0 and at most 1, not {noise}")
    with report_as_usage_error():
        RestoreOptions(seed=seed)
    check_psf_specs(psfs)

    from unblur.batch.paths import list_named_files, normalize_output_path, prepare_output_path
    from unblur.compare.experiment import read_reference_images, run_experiment
    from unblur.compare.report import REPORT_FILE_NAMES, write_report

    references = read_reference_images(list(images))
    input_files = list_named_files([*(references if images else []), *psfs, prior, dncnn])
    output = normalize_output_path(output)
    for name in REPORT_FILE_NAMES:
        prepare_output_path(output / name, input_files, overwrite)
    with show_progress_bar("Comparing") as progress:
        trials = run_experiment(
            references, psfs, noise_levels, prior, dncnn, seed, progress, print_error
        )
    print(write_report(output, trials))
    print_message(f"{output}: {', '.join(REPORT_FILE_NAMES)}")
