"""The default command, which restores files."""

import json as jsonlib
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from unblur.cli import arguments
from unblur.cli.arguments import UsageError
from unblur.cli.output import format_result, print_error, print_message, show_progress_bar
from unblur.core.options import BlurFamily, Boundary, Method, RestoreOptions

if TYPE_CHECKING:
    from unblur.batch.options import JobOptions

DtypeName = Literal["uint8", "uint16", "uint32", "int8", "int16", "int32", "float32", "float64"]


def restore(
    *inputs: str,
    output: Annotated[str | None, Parameter(name=["--output", "-o"])] = None,
    psf: list[str] | None = None,
    region: str | None = None,
    blur: BlurFamily | None = None,
    voxel_size: str | None = None,
    noise: float | None = None,
    gain: float | None = None,
    offset: float | None = None,
    smooth: float = 1.0,
    detail: float = 0.0,
    gamma: float | None = None,
    mask: str | None = None,
    average: int | None = None,
    nodata: float | None = None,
    crop: str | None = None,
    save_psf: Path | None = None,
    uncertainty: Path | None = None,
    dtype: DtypeName | None = None,
    channel_axis: str | None = None,
    method: Method = "auto",
    prior: str | None = None,
    levels: str | None = None,
    steps: int | None = None,
    ancestral: bool = False,
    full_resolution: bool = False,
    boundary: Boundary = "open",
    seed: int = 0,
    device: str | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    json: bool = False,
) -> int:
    """Remove blur and noise from images.

    Parameters
    ----------
    inputs
        Image files, directories or glob patterns.
    output
        A file or a directory. By default photo.jpg gives photo.unblurred.jpg.
    psf
        The point spread function, as a file or in pixels as motion:LENGTH,DEGREES, gaussian:SIGMA,
        disk:RADIUS, airy:RADIUS or none. For a z-stack, a stack of beads, or widefield or confocal
        with what the file lacks, as in widefield:na=1.4,wavelength=520,index=1.515. Repeat it for
        each channel. By default computed from a z-stack's optics, or else estimated.
    region
        Deblur only LEFT,TOP,WIDTH,HEIGHT, or the white part of this mask file.
    blur
        The kind of blur to estimate. By default any kind, or none.
    voxel_size
        Z,Y,X in nanometres. By default as the file declares.
    noise
        The noise's standard deviation in the file's units (0 to 255 for 8 bits). Estimated by
        default.
    gain
        The detector's photons per unit, for photon data. By default the file's, or estimated.
    offset
        The detector's value without light. By default the file's, or estimated.
    smooth
        Above 1 is softer, below 1 crisper.
    detail
        From 0 to 1, how much fine texture the prior may invent.
    gamma
        The exponent from stored values to the light that was blurred. Estimated by default.
    mask
        An image in which white marks the pixels to inpaint.
    average
        Masked pixels hold the mean of their block of this size.
    nodata
        Pixels with this value are not data and stay unchanged. By default the file's own value.
    crop
        Restore only LEFT,TOP,WIDTH,HEIGHT, as a quick preview.
    save_psf
        Write the estimated or 3-D PSF to this file, for use with --psf.
    uncertainty
        Write the estimated standard deviation of the error to this file.
    dtype
        The output's type. By default the input's, or float32 if scientific data would clip.
    channel_axis
        The index of the axis that holds channels, or none. By default as the file declares.
    method
        The solver: auto; poisson, which conserves flux; or a baseline.
    prior
        A file from unblur train, DnCNN weights, or the directory or Hub id of a diffusers DDPM.
    levels
        Noise levels for the methods diffusion and inject, such as 0.15,0.1,0.05.
    steps
        Steps of each reverse diffusion in those two methods.
    ancestral
        Sample new noise in each of those steps.
    full_resolution
        Restore a large photograph at every pixel, even if its blur left little detail. Slower.
    boundary
        Open as in any camera, or periodic for blur that wrapped around.
    seed
        The seed of all random sampling.
    device
        cpu, cuda or mps. By default the fastest available.
    scheduler
        Distribute the files over the Dask cluster at this address.
    overwrite
        Replace existing outputs.
    json
        Print one line of JSON for each file.
    """
    from unblur.batch.discovery import is_file_argument
    from unblur.batch.options import JobOptions
    from unblur.batch.paths import normalize_output_path
    from unblur.psf.volume import is_volume_psf

    if not inputs:
        raise UsageError("name an image or a directory; see unblur --help")
    with arguments.report_as_usage_error():
        restore_options = RestoreOptions(
            psf=psf or None,
            region=None if region is None else arguments.parse_region(region),
            blur=blur,
            voxel_size=None if voxel_size is None else arguments.parse_voxel_size(voxel_size),
            noise=noise,
            gain=gain,
            offset=offset,
            mask=mask or None,
            nodata=nodata,
            method=method,
            prior=prior,
            detail=detail,
            smooth=smooth,
            gamma=gamma,
            average=average,
            levels=None if levels is None else _parse_levels(levels),
            boundary=boundary,
            seed=seed,
            steps=steps,
            ancestral=ancestral,
            full_resolution=full_resolution,
            uncertainty=bool(uncertainty),
            channel_axis=arguments.parse_channel_axis(channel_axis),
            dtype=dtype,
            device=device,
        )
    options = JobOptions(
        restore_options,
        None if crop is None else arguments.parse_box(crop, "--crop"),
        save_psf and normalize_output_path(save_psf),
        uncertainty and normalize_output_path(uncertainty),
    )
    if options.extra_outputs and (scheduler or len(inputs) > 1 or not is_file_argument(inputs[0])):
        raise UsageError("--save-psf and --uncertainty take one input file, without --scheduler")
    if save_psf and psf and not is_volume_psf(psf):
        raise UsageError(f"--save-psf writes the estimated PSF, but --psf {psf[0]} is given")
    arguments.check_psf_specs(psf or [])
    arguments.check_device_name(device)
    arguments.check_scheduler_address(scheduler)
    return _restore_files(list(inputs), output, options, scheduler, overwrite, json)


def _parse_levels(text: str) -> list[float]:
    return arguments.parse_numbers(text, "--levels", "0.15,0.1,0.05")


def _restore_files(
    inputs: list[str],
    output: str | None,
    options: "JobOptions",
    scheduler: str | None,
    overwrite: bool,
    print_json: bool,
) -> int:
    """Run the batch, print its records, and return the exit status."""
    from unblur.batch.plan import plan_jobs
    from unblur.batch.runner import run_plan

    plan = plan_jobs(inputs, output, options)
    for path, reason in sorted(plan.omissions.items()):
        print_error(f"left out {path}: {reason}")
    counts: Counter[str] = Counter()

    def print_record(record: dict[str, Any]) -> None:
        counts[record["status"]] += 1
        if record["status"] == "failed":
            print_error(record["error"])
        for notice in record.get("notices", []):
            print_error(f"{record['input']}: {notice}")
        if print_json:
            print(jsonlib.dumps(record))
        elif record["status"] == "restored":
            is_estimated = options.restore.psf is None and record["method"] != "poisson-3d"
            print_message(format_result(record, is_estimated))

    with show_progress_bar("Restoring") as progress:
        run_plan(plan, options, overwrite, scheduler, progress, print_record)
    if not print_json and (counts.total() > 1 or counts["skipped"] or plan.omissions):
        totals = [f"{counts[status]} {status}" for status in ("restored", "skipped", "failed")]
        if plan.omissions:
            totals.append(f"{len(plan.omissions)} left out")
        print_message(", ".join(totals))
    return int(counts["failed"] > 0)
