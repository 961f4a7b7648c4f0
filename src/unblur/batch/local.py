"""Running jobs in this process, while a second thread reads and writes their files."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from typing import Any

from unblur.batch.job import (
    LoadedJob,
    Progress,
    Record,
    catch_failure,
    make_failure_record,
    try_job,
)
from unblur.batch.options import JobOptions
from unblur.batch.plan import Job
from unblur.io.formats import ZARR, get_suffix_format

MAX_PREFETCHED_BYTES = 100_000_000  # of a file; three files are in memory at a time


def run_jobs(
    jobs: list[Job],
    options: JobOptions,
    progress: Progress,
    report_record: Callable[[Record], object],
    recorded_options: dict[str, Any] | None = None,
) -> None:
    """Report each job's record as soon as it is written, in order, possibly from another thread.

    Restorations run in the calling thread, so Ctrl-C stops them, and lets a write complete.
    """

    def report_progress(finished_count: int, fraction_complete: float = 0) -> None:
        progress((finished_count + fraction_complete) / len(jobs))

    if len(jobs) < 2 or not all(map(_can_prefetch, jobs)):
        for index, job in enumerate(jobs):
            report_record(try_job(job, options, partial(report_progress, index), recorded_options))
            report_progress(index + 1)  # raises again a cancellation that try_job has caught
        return

    def finish_job(job: Job, write_results: Callable[[], Record]) -> None:
        report_record(catch_failure(job, write_results))

    import_module("unblur.api")  # before the thread starts: concurrent imports can deadlock
    with ThreadPoolExecutor(1) as executor:
        reads = (executor.submit(LoadedJob.read_source, j, options, recorded_options) for j in jobs)
        next_read, last_write = next(reads), executor.submit(lambda: None)
        for index, job in enumerate(jobs):
            read, next_read = next_read, next(reads, next_read)
            try:
                write_results = read.result().restore_images(partial(report_progress, index))
            except Exception as error:
                write_results = partial(make_failure_record, job, error)
            last_write.result()
            last_write = executor.submit(finish_job, job, write_results)
            report_progress(index + 1)
        last_write.result()


def _can_prefetch(job: Job) -> bool:
    """A Zarr output is restored while it is written."""
    is_small = os.path.isfile(job.source) and os.path.getsize(job.source) <= MAX_PREFETCHED_BYTES
    return is_small and get_suffix_format(job.target) is not ZARR
