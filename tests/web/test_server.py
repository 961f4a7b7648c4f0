import os
import signal
import socket
import subprocess
import sys
import tempfile
import webbrowser
from unittest import mock

import httpx
import pytest

from unblur.web.server import serve


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_serve_deletes_uploads_on_sighup(tmp_path, port):
    with subprocess.Popen(
        [sys.executable, "-m", "unblur", "serve", "--port", str(port)],
        env=os.environ | {"TMPDIR": str(tmp_path), "BROWSER": "true"},
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # nohup would ignore it
    ) as server:
        try:
            address = f"http://127.0.0.1:{port}"
            assert address in server.stdout.readline()
            files = {"files": ("private.jpg", b"pixels")}
            httpx.post(f"{address}/gradio_api/upload", files=files, timeout=60, trust_env=False)
            assert list(tmp_path.rglob("private.jpg"))
            server.send_signal(signal.SIGHUP)
            assert server.wait(60) == 0
        finally:
            server.kill()
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not list(tmp_path.glob("unblur-*"))


def test_serve_cleans_up_after_keyboard_interrupt(tmp_path, port, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(webbrowser, "open", mock.Mock(side_effect=KeyboardInterrupt))
    handler = signal.getsignal(signal.SIGINT)
    with mock.patch.dict(os.environ):
        serve(port)
    assert not list(tmp_path.iterdir())
    assert signal.getsignal(signal.SIGINT) is handler


def test_serve_names_an_unusable_port(port):
    with pytest.raises(ValueError, match="not 70000"):
        serve(70000)
    with socket.create_server(("127.0.0.1", port)), pytest.raises(OSError, match=f"port {port}"):
        serve(port)
