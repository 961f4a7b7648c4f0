"""Error messages shared by the front ends."""

from collections.abc import Iterator
from contextlib import contextmanager


def format_error(error: BaseException) -> str:
    """One line for the user. Unexpected exception types are named."""
    if isinstance(error, MemoryError):
        return "out of memory"
    text = " ".join(str(error).splitlines())
    is_expected = isinstance(error, ValueError | OSError | ImportError)
    return text if is_expected else f"{type(error).__name__}: {text}"


@contextmanager
def require_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into a message with the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{feature} needs the {extra!r} extra, as {error.name} is not installed. "
            f'In unblur\'s source directory, run: pip install ".[{extra}]"'
        ) from error
