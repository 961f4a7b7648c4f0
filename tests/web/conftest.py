"""One in-process server and one browser, and gates that hold the server's work."""

import os
import re
import shutil
import socket
import tempfile
from threading import Event
from unittest import mock

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from scipy import ndimage
from skimage import data

from unblur import api
from unblur.psf.loading import NamedPsf, load_psf
from unblur.session.files import FileSession
from unblur.web.server import start_server

TIMEOUT_SECONDS = 120


class Gate:
    """Wraps a function, so that a test decides when its calls proceed."""

    def __init__(self, function):
        self.function = function
        self.errors = []
        self._entered, self._opened, self._returned = Event(), Event(), Event()

    def __call__(self, *args):
        self._entered.set()
        assert self._opened.wait(TIMEOUT_SECONDS)
        try:
            return self.function(*args)
        except Exception as error:
            self.errors.append(error)
            raise
        finally:
            self._returned.set()

    def wait_for_call(self):
        assert self._entered.wait(TIMEOUT_SECONDS)

    def release_calls(self):
        """Let every call proceed, and wait until the held one has ended."""
        self._opened.set()
        assert not self._entered.is_set() or self._returned.wait(TIMEOUT_SECONDS)


@pytest.fixture
def add_gate(monkeypatch):
    """Hold the calls of a ``FileSession`` method."""
    gates = []

    def add_gate(method_name, function=None):
        gate = Gate(function or getattr(FileSession, method_name))
        monkeypatch.setattr(FileSession, method_name, lambda *args: gate(*args))
        gates.append(gate)
        return gate

    yield add_gate
    for gate in gates:
        gate.release_calls()


@pytest.fixture
def stub_search(monkeypatch):
    """Replace the blur search, which is slow, with a constant; return the mock."""
    search = mock.Mock(
        return_value=NamedPsf("found by the stub", load_psf("disk:1.5"), confidence=0.25)
    )
    monkeypatch.setattr(api, "estimate_named_psf", search)
    return search


@pytest.fixture
def save_photo(tmp_path):
    def save_photo(name="photo.jpg", height=64, width=80, **options):
        pixels = ndimage.gaussian_filter(data.astronaut(), (1.5, 1.5, 0))
        image = Image.fromarray(np.ascontiguousarray(pixels[60 : 60 + height, 170 : 170 + width]))
        image.save(tmp_path / name, "JPEG", quality=95, **options)
        return tmp_path / name

    return save_photo


@pytest.fixture(scope="module")
def server_address(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with (
        mock.patch.object(tempfile, "tempdir", str(tmp_path_factory.mktemp("server"))),
        mock.patch.dict(os.environ),
        start_server(port) as address,
    ):
        yield address


@pytest.fixture(scope="module")
def browser_context(server_address):
    chromium = (
        os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    )
    if not chromium:
        pytest.skip("needs Chromium on the PATH, or in CHROMIUM")
    expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"]) as browser,
    ):
        context = browser.new_context(viewport={"width": 1280, "height": 1500})
        context.set_default_timeout(1000 * TIMEOUT_SECONDS)
        yield context


class PageDriver:
    """The user's actions on the page. Each waits for a condition, never for a time."""

    def __init__(self, page):
        self.page = page
        self.status = page.locator("#status")
        self.command = page.locator("#command").get_by_role("textbox")
        self.parameters = page.locator("#parameters").get_by_role("textbox")
        self.download_buttons = page.locator("#download button")
        self.restore_button = page.get_by_role("button", name=re.compile("^Restore"))
        self.cancel_button = page.get_by_role("button", name="Cancel")

    def upload_file(self, path, element_id="upload"):
        self.page.locator(f"#{element_id} input[type=file]").set_input_files(path)

    def open_image(self, path):
        self.upload_file(path)
        self.wait_for_preview(f"unblur {path.name}")

    def wait_for_preview(self, command):
        expect(self.command).to_have_value(command)
        expect(self.status).to_contain_text("This is a preview")

    def get_number_box(self, slider_name):
        return self.page.locator(f"#{slider_name} input[type=number]")

    def choose_option(self, label):
        self.page.get_by_role("radio", name=label, exact=True).check()

    def restore_image(self, file_count=1):
        self.restore_button.click()
        expect(self.status).to_contain_text("Done")
        expect(self.download_buttons).to_have_count(file_count)

    def download_files(self, output_directory):
        paths = []
        for button in self.download_buttons.all():
            with self.page.expect_download() as download:
                button.click()
            paths.append(output_directory / download.value.suggested_filename)
            download.value.save_as(paths[-1])
        return paths

    def toggle_panel(self, label="Fill in scratches and spots"):
        self.page.get_by_role("button", name=label).click()

    def open_advanced_panel(self):
        """One frame after Gradio has mounted a panel's last control, it resets their values."""
        self.toggle_panel("Advanced")
        expect(self.page.get_by_label("Method")).to_be_visible()
        for _ in range(3):
            self.page.evaluate("new Promise(requestAnimationFrame)")

    def paint_stroke(self, layer="mask", offset=(20, 0)):
        """Drag from the centre of the image by ``offset``, in CSS pixels."""
        expect(self.page.locator(f"#{layer}-brush img")).not_to_have_js_property("naturalWidth", 0)
        canvas = self.page.locator(f"#{layer}-brush canvas")
        canvas.hover()
        box = canvas.bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        self.page.mouse.move(x, y)
        self.page.mouse.down()
        self.page.mouse.move(x + offset[0], y + offset[1], steps=2)
        self.page.mouse.up()


@pytest.fixture
def driver(browser_context, server_address):
    """A new tab. It must request nothing remote, and never show Gradio's error messages."""
    urls = []
    with browser_context.new_page() as page:
        page.on("request", lambda request: urls.append(request.url))
        page.goto(server_address)
        yield PageDriver(page)
        assert page.locator(".toast-body, span.error").count() == 0
    assert [url for url in urls if not url.startswith((server_address, "data:", "blob:"))] == []
