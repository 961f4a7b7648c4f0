import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from scenes import save_blurred_photo

OPTIONS = ["--psf", "disk:2", "--method", "wiener", "--gamma", "1"]
# Sends the process a signal while the second output is complete but not yet renamed. The
# restoration is a stub, since importing PyTorch would take most of the time.
SIGNAL_DURING_WRITE = """
import os, sys
from types import SimpleNamespace
import numpy as np
from unblur.cli import main
details = dict(psf=np.ones((1, 1)), blur="", noise=0, gamma=1, clipped_flux=0)
details.update(method="network", confidence=None, psf_field=None)
sys.modules["unblur.api"] = SimpleNamespace(
    restore_with_options=lambda image, *_: SimpleNamespace(image=image, **details)
)
signal_number = int(sys.argv.pop(1))
os.fsync = lambda _: os.path.exists("out/0.png") and os.kill(os.getpid(), signal_number)
main()
"""


def run_with_signal(signal_number, hangup_handler=signal.SIG_DFL):
    def set_signal_handlers():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGHUP, hangup_handler)

    for index in range(3):
        save_blurred_photo(Path(f"in/{index}.png"), 42, seed=index)
    arguments = [str(int(signal_number)), "in", "-o", "out", *OPTIONS]
    return subprocess.run(
        [sys.executable, "-c", SIGNAL_DURING_WRITE, *arguments],
        capture_output=True,
        text=True,
        preexec_fn=set_signal_handlers,
    )


def test_batch_mirrors_a_directory_and_continues_after_a_failure(
    run_batch, get_statuses, read_tree
):
    names = ["a.png", "deep/er/a.JPG", "z.tif"]
    for name in names:
        save_blurred_photo(Path("in", name))
    Path("in/cut.png").write_bytes(Path("in/a.png").read_bytes()[:900])
    status, records, errors = run_batch("in", "-o", "out")
    assert (status, list(read_tree("out"))) == (1, names)
    assert errors == f"unblur: {records['in/cut.png']['error']}\n"
    assert {"input", "output", "blur", "noise", "gamma", "seconds"} < records["in/a.png"].keys()
    expected = {f"in/{name}": "skipped" for name in names} | {"in/cut.png": "failed"}
    assert get_statuses("in", "-o", "out") == expected


def test_batch_stops_at_once_if_the_output_directory_is_unwritable(run_batch):
    for name in ("in/a.png", "in/b.png"):
        save_blurred_photo(Path(name))
    assert run_batch("in", "-o", "in/a.png/out") == (
        1,
        {},
        "unblur: cannot write in in/a.png/out: Not a directory\n",
    )


def test_full_disk_leaves_the_previous_output(run_batch, read_tree, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    save_blurred_photo(Path("a.png"))
    Path("b.png").write_text("previous")
    expected = read_tree(".")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    status, _, errors = run_batch("a.png", "-o", "b.png", "--overwrite")
    assert (status, errors) == (1, "unblur: cannot write b.png: No space left on device\n")
    assert read_tree(".") == expected


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_interrupts_and_leaves_no_temporary_file(command, read_tree, signal_number):
    process = run_with_signal(signal_number)
    assert (process.returncode, process.stderr) == (130, "unblur: interrupted\n")
    written = list(read_tree("out"))
    assert written == ["0.png", "1.png"]  # the write in progress completes
    assert [line.split(":")[0] for line in process.stdout.splitlines()] == [
        f"out/{name}" for name in written
    ]


def test_hangup_is_ignored_under_nohup(command, read_tree):
    assert run_with_signal(signal.SIGHUP, signal.SIG_IGN).returncode == 0
    assert read_tree("out").keys() == read_tree("in").keys()


def test_rerun_after_a_kill_completes_and_removes_the_temporary_file(get_statuses, read_tree):
    assert run_with_signal(signal.SIGKILL).returncode == -signal.SIGKILL
    assert [name[0] for name in read_tree("out")] == [".", "0"]
    statuses = get_statuses("in", "-o", "out", options=OPTIONS)
    assert list(statuses.values()) == ["skipped", "restored", "restored"]
    assert read_tree("out").keys() == read_tree("in").keys()
