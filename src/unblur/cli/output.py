"""What the command prints: plain lines, and a progress bar on terminals."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def escape_control_characters(text: str) -> str:
    """File names may hold line breaks and terminal escape sequences."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def print_message(text: str) -> None:
    print(escape_control_characters(text))


def print_error(text: str) -> None:
    print(f"unblur: {escape_control_characters(text)}", file=sys.stderr)


def format_result(record: dict[str, Any], is_psf_estimated: bool) -> str:
    """The line for a restored file. The description of an estimated PSF is a phrase already."""
    import numpy as np

    from unblur.batch.messages import describe_confidence, describe_conversions

    blur = record["blur"] if is_psf_estimated else f"PSF {record['blur']}"
    line = f"{blur}, noise {np.median(record['noise']):.3g}, {record['seconds']:.1f} s"
    phrases = [line, f"method {record['method']}"]
    if (confidence := record["confidence"]) is not None:
        phrases.append(describe_confidence(confidence))
    phrases += describe_conversions(record)
    if is_psf_estimated and "no blur found" in record["blur"]:
        phrases.append("if it is blurred, name the kind with --blur or the subject with --region")
    return f"{record['output']}: {'; '.join(phrases)}"


@contextmanager
def show_progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with the fraction complete."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task(label, total=1)
        yield lambda fraction_complete: bar.update(task, completed=fraction_complete)
