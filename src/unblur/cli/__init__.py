"""The ``unblur`` command. Commands import their dependencies late, so that ``--help`` is quick."""

import gc
import io
import logging
import signal
import sys
import warnings
from types import FrameType

from cyclopts import App, CycloptsError, Parameter

from unblur import __version__
from unblur.cli import compare, demo, restore, serve, simulate, train
from unblur.cli.arguments import UsageError
from unblur.cli.output import print_error
from unblur.core.errors import format_error

app = App(
    name="unblur",
    version=__version__,
    default_parameter=Parameter(negative=()),
    default_command=restore.restore,
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
for command in (demo.demo, simulate.simulate, compare.compare, serve.serve, train.train):
    app.command(command)


def run(arguments: list[str]) -> int:
    """Return the exit status: 0 for success, 1 for failure, 2 for bad usage, 130 if interrupted."""
    try:
        return app(arguments or ["--help"], exit_on_error=False, print_error=False) or 0
    except (CycloptsError, UsageError) as error:
        print_error(" ".join(str(error).split()))
        return 2
    except KeyboardInterrupt:
        print_error("interrupted")
        return 130
    except Exception as error:
        print_error(format_error(error))
        return 1


def main() -> None:
    # Libraries warn about harmless irregularities in files, which would hide the error message.
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")
    _install_signal_handlers()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    # PyTorch's import creates many objects, which collections during it and at exit would scan.
    gc.set_threshold(100_000)
    status = run(sys.argv[1:])
    if "triton" not in sys.modules:  # it reports its uncollected objects as leaks
        gc.freeze()
    sys.exit(status)


def _install_signal_handlers() -> None:
    """Treat SIGTERM and SIGHUP as Ctrl-C, which unwinds the stack and removes temporary files."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Windows has no SIGHUP, and nohup sets it to be ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, _handle_hangup)


def _handle_hangup(signal_number: int, frame: FrameType | None) -> None:
    # The kernel and the shell each send one, and the second must not interrupt the cleanup.
    signal.signal(signal_number, signal.SIG_IGN)
    raise KeyboardInterrupt
