"""Running a plan: skip the outputs that are up to date, and continue after failures."""

import errno
import os
from collections.abc import Callable
from typing import Any

from unblur.batch.checks import check_auxiliary_files, check_prior, check_single_job
from unblur.batch.job import Progress, Record, make_failure_record, make_record
from unblur.batch.local import run_jobs
from unblur.batch.options import JobOptions
from unblur.batch.paths import is_inside
from unblur.batch.plan import Job, Plan, is_empty_file
from unblur.batch.provenance import describe_options, find_difference, load_provenance
from unblur.io.atomic import check_writable, is_irreplaceable_directory, remove_temporary_files


def run_plan(
    plan: Plan,
    options: JobOptions,
    overwrite: bool,
    scheduler: str | None,
    progress: Progress,
    report_record: Callable[[Record], object],
) -> None:
    """Report a record for each job and failure of ``plan``. Errors common to all are raised."""
    check_auxiliary_files(options)
    recorded_options = describe_options(options)  # hashes each auxiliary file once
    if plan.is_single:
        check_single_job(plan, options, recorded_options, overwrite)
    for job, message in plan.failures.items():
        report_record(make_record(job, "failed", error=message))
    pending = []
    for job in plan.jobs:
        try:
            is_up_to_date = _check_target(job, plan, recorded_options, overwrite)
        except OSError as error:
            report_record(make_failure_record(job, error))
            continue
        if is_up_to_date:
            report_record(make_record(job, "skipped"))
        else:
            pending.append(job)
    if pending:
        if plan.output_directory is not None:
            check_writable(plan.output_directory / ".unblur-probe", True)
        if scheduler:
            from unblur.batch.cluster import submit_jobs

            records = submit_jobs(pending, options, recorded_options, scheduler)
            for finished_count, record in enumerate(records, 1):
                progress(finished_count / len(pending))
                report_record(record)
        else:
            check_prior(options)
            run_jobs(pending, options, progress, report_record, recorded_options)
    remove_temporary_files(job.target for job in plan.jobs if os.path.exists(job.target))


def _check_target(job: Job, plan: Plan, recorded_options: dict[str, Any], overwrite: bool) -> bool:
    """Whether to skip ``job``. Raise ``OSError`` if its output must not be written."""
    try:
        os.stat(job.target)
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            advice = "write to a directory with -o, or shorten the name"
            raise OSError(f"cannot write {job.target}: {error.strerror}; {advice}") from error
        return False
    if is_irreplaceable_directory(job.target):
        raise IsADirectoryError(f"cannot write {job.target}: it is a directory")
    provenance, is_empty = load_provenance(job.target), is_empty_file(job.target)
    if provenance is None and not is_empty and is_inside(job.target, plan.input_directories):
        raise FileExistsError(
            f"{job.target} is in an input directory and has no record that unblur wrote it, so "
            "even --overwrite never replaces it; choose another -o, or delete it if it is an "
            "output of unblur 0.4.1 or earlier"
        )
    if overwrite:
        return False
    if difference := (
        "is empty" if is_empty else find_difference(provenance, job.source, recorded_options)
    ):
        raise FileExistsError(
            f"{job.target} exists and {difference}; add --overwrite to replace it"
        )
    return True
