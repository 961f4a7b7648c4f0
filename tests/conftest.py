import gc
import os
import socket

import pytest
from hypothesis import settings

from unblur import cli

# A much longer timeout inherited from the environment overflows in the Hub's HTTP client.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_configure():
    gc.set_threshold(100_000)  # as the command does: every collection scans the libraries' objects


def pytest_collection_finish():
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()


@pytest.fixture
def small_training(monkeypatch):
    monkeypatch.setattr("unblur.training.validation.CROP_COUNT", 1)
    monkeypatch.setattr("unblur.training.validation.CROP_SIZE", 80)
    monkeypatch.setattr("unblur.training.loop.MAX_PSF_COUNT", 16)


@pytest.fixture
def use_small_tiles(monkeypatch):
    """Return a function after whose call an axis of over 288 pixels is split."""

    def set_tile_size():
        monkeypatch.setattr("unblur.pipeline.tiling.TILE_SIZE", 128)
        monkeypatch.setattr("unblur.pipeline.tiling.MAX_ELONGATION", 1)

    return set_tile_size


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run ``unblur`` in an empty directory; return its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        capsys.readouterr()
        status = cli.run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run_command


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(autouse=True)
def skip_gamma_trial(request, monkeypatch):
    """Tests of interfaces spare these two restorations, which triple a small photograph's time."""
    if {"cli", "napari_plugin", "session", "web", "test_docs.py"} & set(request.path.parts[-2:]):
        monkeypatch.setattr("unblur.estimation.noise.MAX_RESTORED_LOG_ODDS", 0)
