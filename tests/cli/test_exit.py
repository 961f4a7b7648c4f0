import subprocess
import sys


def test_command_exits_silently_after_an_optimizer_has_imported_triton():
    code = "import torch; torch.optim.SGD([torch.zeros(1)], 1); import unblur.cli as c; c.main()"
    process = subprocess.run([sys.executable, "-c", code, "--version"], capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")
    assert process.stdout
