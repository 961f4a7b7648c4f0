"""The ``train`` command."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from unblur.cli.output import print_message, show_progress_bar
from unblur.training.options import TrainingOptions


def train(
    input_directory: Path,
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"])] = Path("prior.safetensors"),
    options: Annotated[TrainingOptions | None, Parameter(name="*")] = None,
    overwrite: bool = False,
) -> None:
    """Train a prior on your own sharp images, for use with --prior. Run it again to resume.

    Parameters
    ----------
    input_directory
        Sharp, noise-free images, in any format that unblur reads.
    output
        The prior's file.
    overwrite
        Replace the output if it exists.
    """
    from unblur.batch.paths import list_named_files, prepare_output_path
    from unblur.training.loop import train_prior

    options = options or TrainingOptions()
    output = prepare_output_path(output, list_named_files([options.start]), overwrite)
    with show_progress_bar("Training") as progress:
        for report in train_prior(input_directory, output, options):
            progress(report.fraction_complete)
            if report.scores:
                scores = ", ".join(f"{name} {score:.2f}" for name, score in report.scores.items())
                position = f"stage {report.stage}, step {report.step}"
                print_message(f"{position}: loss {report.loss:.3f}; dB: {scores}")
    print_message(f"{output}: trained; restore with --prior {output}")
