"""Running jobs on a Dask cluster whose workers see the same paths."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from unblur.batch.job import Record, make_failure_record, make_record, try_job
from unblur.batch.options import JobOptions
from unblur.batch.plan import Job
from unblur.batch.provenance import BUILT_IN_PRIORS
from unblur.core.errors import require_extra

with require_extra("dask", "A cluster"):
    import distributed

SCHEDULER_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 30


def submit_jobs(
    jobs: list[Job], options: JobOptions, recorded_options: dict[str, Any], address: str
) -> Iterator[Record]:
    """Yield records as the jobs finish. The scheduler reassigns the jobs of a lost worker."""
    try:
        client = distributed.Client(
            address, timeout=SCHEDULER_TIMEOUT_SECONDS, set_as_default=False
        )
    except OSError as error:
        raise OSError(f"no Dask scheduler answers at {address}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
        except TimeoutError as error:
            raise OSError(
                f"the scheduler at {address} has no workers; start `dask worker`"
            ) from error
        task = partial(
            try_job, options=_make_paths_absolute(options), recorded_options=recorded_options
        )
        remote_jobs = [Job(job.source.absolute(), job.target.absolute()) for job in jobs]
        futures = client.map(task, remote_jobs, pure=False)
        jobs_by_future = dict(zip(futures, jobs, strict=True))
        for future in distributed.as_completed(futures, loop=client.loop):
            yield _collect_record(future, jobs_by_future.pop(future))


def _make_paths_absolute(options: JobOptions) -> JobOptions:
    """Workers have other working directories."""

    def make_absolute(value: Any) -> Any:
        is_path = isinstance(value, str | os.PathLike) and os.path.exists(value)
        return str(Path(value).absolute()) if is_path else value

    restore = options.restore
    restore = replace(
        restore,
        psf=[make_absolute(psf) for psf in options.psf_sources] or None,
        region=make_absolute(restore.region),
        mask=make_absolute(restore.mask),
        prior=restore.prior if restore.prior in BUILT_IN_PRIORS else make_absolute(restore.prior),
    )
    return replace(options, restore=restore)


def _collect_record(future: Any, job: Job) -> Record:
    """The worker's record, with the paths as the user gave them."""
    try:
        record: Record = future.result()
    except Exception as error:  # such as a file that crashes every worker that reads it
        return make_failure_record(job, error)
    if record["status"] == "restored" and not os.path.exists(job.target):
        message = f"{job.target} is not on a file system shared with the workers"
        return make_record(job, "failed", error=message)
    return record | make_record(job, record["status"])
