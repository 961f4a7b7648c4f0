from pathlib import Path
from threading import Event

import pytest
from scenes import save_blurred_photo

from unblur.batch import job as job_module
from unblur.batch import local
from unblur.batch.options import JobOptions
from unblur.batch.plan import Job
from unblur.core.options import RestoreOptions

OPTIONS = JobOptions(RestoreOptions(psf="disk:2", method="wiener", gamma=1))
TIMEOUT_SECONDS = 30


@pytest.fixture
def jobs(tmp_path):
    for index in range(3):
        save_blurred_photo(tmp_path / f"{index}.png", 42, seed=index)
    return [Job(tmp_path / f"{index}.png", tmp_path / f"out{index}.png") for index in range(3)]


def test_next_file_is_read_and_previous_one_reported_during_a_restoration(jobs, monkeypatch):
    read_images, is_last_read, is_first_reported = job_module.read_images, Event(), Event()

    def read_and_signal(path, *arguments):
        if path == jobs[2].source:
            is_last_read.set()
        return read_images(path, *arguments)

    def wait_in_second_job(fraction_complete):
        if 1 / 3 < fraction_complete <= 2 / 3 and not waits:
            waits.extend(event.wait(TIMEOUT_SECONDS) for event in (is_last_read, is_first_reported))

    waits = []
    monkeypatch.setattr(job_module, "read_images", read_and_signal)
    local.run_jobs(jobs, OPTIONS, wait_in_second_job, lambda _: is_first_reported.set())
    assert waits == [True, True]


@pytest.mark.parametrize("failing_index", range(3))
def test_prefetching_changes_neither_the_records_nor_the_bytes(jobs, monkeypatch, failing_index):
    jobs[failing_index].source.write_bytes(b"not an image")
    runs = []
    for max_bytes in (0, local.MAX_PREFETCHED_BYTES):
        monkeypatch.setattr(local, "MAX_PREFETCHED_BYTES", max_bytes)
        local.run_jobs(jobs, OPTIONS, lambda _: None, (records := []).append)
        contents = [Path(r["output"]).read_bytes() for r in records if r["status"] == "restored"]
        runs.append(([record | {"seconds": 0} for record in records], contents))
    assert runs[0] == runs[1]
    assert [r["status"] == "failed" for r in records] == [i == failing_index for i in range(3)]


def test_error_in_reporting_stops_the_batch(jobs):
    def raise_broken_pipe(_):
        raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        local.run_jobs(jobs, OPTIONS, lambda _: None, raise_broken_pipe)
    assert [job.target.exists() for job in jobs] == [True, False, False]
