"""The ``serve`` command."""

from unblur.cli.arguments import MAX_PORT, UsageError


def serve(*, port: int = 7860) -> None:
    """Serve a local web page for restoring images interactively.

    Parameters
    ----------
    port
        The port on 127.0.0.1.
    """
    if not 0 < port <= MAX_PORT:
        raise UsageError(f"--port must be from 1 to {MAX_PORT}, not {port}")

    from unblur.web import server

    server.serve(port)
