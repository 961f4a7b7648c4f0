import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import distributed
import numpy as np
import pytest
from PIL import Image
from scenes import save_blurred_photo

TIMEOUT_SECONDS = 120
LOCAL_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def cluster(tmp_path_factory, port):
    """A scheduler's address, and two worker processes in another working directory."""
    address = f"tcp://127.0.0.1:{port}"
    worker_arguments = ["worker", address, "--nthreads", "1", "--no-nanny"]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *LOCAL_OPTIONS],
            stderr=subprocess.DEVNULL,
            cwd=tmp_path_factory.mktemp("worker"),
            env=os.environ | {"OMP_NUM_THREADS": "1"},
        )
        for arguments in (["scheduler", "--port", str(port)], worker_arguments, worker_arguments)
    ]
    try:
        with distributed.Client(address, timeout=TIMEOUT_SECONDS) as client:
            client.wait_for_workers(2, timeout=TIMEOUT_SECONDS)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_cluster_matches_local_results_though_a_worker_is_killed(cluster, get_statuses, read_tree):
    def kill_worker_after_first_output():
        wait_until(lambda: any(Path("remote").glob("[0-9]*.png")))
        workers[0].kill()

    address, workers = cluster
    names = [save_blurred_photo(Path(f"in/{n}.png"), seed=n).as_posix() for n in range(12)]
    np.save("psf.npy", np.ones((3, 3)))
    options = ["--psf", "psf.npy", "--method", "wiener"]
    with ThreadPoolExecutor() as executor:
        future = executor.submit(kill_worker_after_first_output)
        statuses = get_statuses("in", "-o", "remote", "--scheduler", address, options=options)
        future.result()
    assert statuses == dict.fromkeys(names, "restored")
    assert get_statuses("in", "-o", "remote", options=options) == dict.fromkeys(names, "skipped")
    get_statuses("in", "-o", "local", options=options)
    assert read_tree("remote").keys() == read_tree("local").keys()
    for name in read_tree("local"):
        remote, local = (np.asarray(Image.open(Path(d, name)), int) for d in ("remote", "local"))
        assert np.abs(remote - local).max() <= 1
