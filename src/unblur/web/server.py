"""Serves the page on the loopback interface, and deletes its files on exit."""

import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from unblur.core.errors import require_extra

HOST = "127.0.0.1"
MAX_UPLOAD_SIZE = "2gb"
STOP_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")


def serve(port: int) -> None:
    """Serve the page until ``KeyboardInterrupt``, which the CLI raises for each stop signal."""
    with ExitStack() as signal_handlers, start_server(port) as address:
        with suppress(KeyboardInterrupt):
            print(f"unblur is at {address} until you press Ctrl-C")
            webbrowser.open(address)
            threading.Event().wait()
        # A closing terminal sends SIGHUP twice, and the second must not interrupt the cleanup.
        for name in STOP_SIGNAL_NAMES:
            if number := getattr(signal, name, None):
                signal_handlers.callback(
                    signal.signal, number, signal.signal(number, signal.SIG_IGN)
                )


@contextmanager
def start_server(port: int) -> Iterator[str]:
    """Run the server in a thread, and yield its address."""
    _check_port(port)
    with tempfile.TemporaryDirectory(prefix="unblur-") as root_directory, ExitStack() as cleanup:
        # Gradio reads its settings from the environment; none may widen what is served or sent.
        for name in [name for name in os.environ if name.startswith("GRADIO_")]:
            del os.environ[name]
        os.environ |= {
            "GRADIO_TEMP_DIR": str(Path(root_directory, "served")),
            "GRADIO_ANALYTICS_ENABLED": "False",
            # Otherwise Gradio summarizes its event log with pandas after every event.
            "GRADIO_ANALYTICS_CACHE_FREQUENCY": str(sys.maxsize),
        }
        with require_extra("web", "unblur serve"):
            from starlette.responses import PlainTextResponse
            from starlette.routing import Route

            from unblur.web.guard import MIDDLEWARE
            from unblur.web.page import Page
            from unblur.web.theme import make_theme
        instance_id = secrets.token_hex(8)
        # By which a tab that outlives this server detects a restart; see restart.js.
        instance_route = Route("/instance", lambda _: PlainTextResponse(instance_id))
        page = Page(Path(root_directory))
        cleanup.callback(page.close)
        _, address, _ = page.blocks.launch(
            server_name=HOST,
            server_port=port,
            share=False,
            quiet=True,
            prevent_thread_lock=True,
            ssr_mode=False,
            mcp_server=False,
            enable_monitoring=False,
            max_file_size=MAX_UPLOAD_SIZE,
            footer_links=[],
            theme=make_theme(),
            css_paths=Path(__file__).with_name("page.css"),
            head=f'<script>window.unblurInstanceId = "{instance_id}"</script>{_read_scripts()}',
            app_kwargs={"middleware": MIDDLEWARE, "routes": [instance_route]},
        )
        cleanup.callback(page.blocks.close, verbose=False)
        yield address


def _read_scripts() -> str:
    paths = sorted(Path(__file__).parent.glob("*.js"))
    return "".join(f"<script>{path.read_text(encoding='utf-8')}</script>" for path in paths)


def _check_port(port: int) -> None:
    if not 0 < port < 2**16:
        raise ValueError(f"port must be from 1 to 65535, not {port}")
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise OSError(
            f"cannot listen on port {port} ({error.strerror}); choose another with --port"
        ) from error
