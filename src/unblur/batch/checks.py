"""Checks that run before the first file is restored, of whatever would fail for every file."""

import os
from typing import Any

from unblur.batch.options import JobOptions
from unblur.batch.paths import check_not_inputs
from unblur.batch.plan import Job, Plan, check_distinct_targets
from unblur.batch.provenance import find_difference, load_provenance
from unblur.io.atomic import check_writable, is_irreplaceable_directory
from unblur.io.maps import check_psf_path
from unblur.io.masks import load_mask


def check_single_job(
    plan: Plan, options: JobOptions, recorded_options: dict[str, Any], overwrite: bool
) -> None:
    """Check the outputs of a command with one input file. Unlike a batch, it skips nothing."""
    (job,) = plan.jobs
    if not os.path.exists(job.source):
        raise FileNotFoundError(f"cannot read {job.source}: no such file")
    outputs = [*options.extra_outputs, job.target]
    check_not_inputs(outputs, [job.source, *plan.auxiliary_files])
    check_distinct_targets(Job(job.source, output) for output in outputs)
    if options.save_psf:
        check_psf_path(options.save_psf)
    if os.path.exists(job.target) and not is_irreplaceable_directory(job.target) and not overwrite:
        difference = find_difference(load_provenance(job.target), job.source, recorded_options)
        raise FileExistsError(
            f"{job.target} exists and {difference or 'is up to date'}; "
            "add --overwrite to replace it"
        )
    for output in options.extra_outputs:
        check_writable(output, overwrite)


def check_auxiliary_files(options: JobOptions) -> None:
    """Raise if the PSFs, the mask or the region cannot be loaded."""
    from unblur.psf.loading import load_psfs
    from unblur.psf.volume import is_volume_psf

    # A 3-D PSF is read here, but what it means depends on each image.
    if options.restore.psf is not None and not is_volume_psf(options.restore.psf):
        load_psfs(options.restore.psf, None)
    if options.restore.mask is not None:
        load_mask(options.restore.mask)
    if isinstance(options.restore.region, str | os.PathLike):
        load_mask(options.restore.region)


def check_prior(options: JobOptions) -> None:
    """Raise if the device or the prior cannot be loaded."""
    restore = options.restore
    if restore.prior or restore.device or restore.method == "dncnn":
        from unblur.core.devices import select_device
        from unblur.priors.loading import load_prior

        load_prior(restore.prior, restore.method, select_device(restore.device))
