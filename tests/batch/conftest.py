import json
from pathlib import Path

import pytest

FAST_OPTIONS = ("--psf", "disk:2", "--method", "wiener", "--gamma", "1")


@pytest.fixture
def run_batch(command):
    """Run a command line with a fast method; return the status, records by input, and stderr."""

    def run(*arguments, options=FAST_OPTIONS):
        status, output, errors = command(*arguments, *options, "--json")
        records = [json.loads(line) for line in output.splitlines()]
        return status, {record["input"]: record for record in records}, errors

    return run


@pytest.fixture
def get_statuses(run_batch):
    """Run a command line with a fast method; return the status of each input."""

    def run(*arguments, **keywords):
        return {name: r["status"] for name, r in run_batch(*arguments, **keywords)[1].items()}

    return run


@pytest.fixture
def read_tree():
    """Return the content of each file below a directory, by relative path in sorted order."""

    def read(directory):
        paths = sorted(path for path in Path(directory).rglob("*") if path.is_file())
        return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}

    return read
