"""The page at a desktop's and a phone's width."""

import re
import shlex
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from playwright.sync_api import expect

DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 390, "height": 800}
# The visible texts, less those of disabled controls, whose WCAG contrast ratio is under 4.5.
LIST_FAINT_TEXTS_JS = """() => {
    const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const paint = (colour) => {
        context.fillStyle = colour;
        context.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...context.getImageData(0, 0, 1, 1).data].map((v) => v / 255)
            .map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const paintBackground = (element) => element
        ? (paintBackground(element.parentElement), paint(getComputedStyle(element).backgroundColor))
        : paint("white");
    return [...document.querySelectorAll(".gradio-container *")].flatMap((element) => {
        const text = element.placeholder || [...element.childNodes]
            .filter((node) => node.nodeType === Node.TEXT_NODE).map((node) => node.data).join("");
        const isVisible = element.checkVisibility({ opacityProperty: true });
        if (!text.trim() || !isVisible || element.closest(":disabled")) return [];
        const background = paintBackground(element);
        const style = getComputedStyle(element, element.placeholder ? "::placeholder" : null);
        const ratio = paint(style.color) / background;
        return Math.max(ratio, 1 / ratio) < 4.5 ? [[text, ratio]] : [];
    });
}"""

pytestmark = pytest.mark.usefixtures("stub_search")


def run_shown_command(driver, command):
    status, _, errors = command(*shlex.split(driver.command.input_value())[1:])
    assert status == 0, errors


def check_subject_download(driver, command, file_count):
    """Restore, and compare the download with the output of the command that the page shows."""
    driver.restore_image(file_count)
    expect(driver.page.locator("#psf-field img")).to_be_visible()
    image_path, *region_paths = driver.download_files(Path.cwd() / "downloads")
    for path in region_paths:
        path.rename(path.name)
    run_shown_command(driver, command)
    assert image_path.read_bytes() == Path("photo.unblurred.jpg").read_bytes()
    assert driver.download_buttons.first.bounding_box()["height"] >= 36
    assert driver.page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_desktop_page_restores_a_boxed_subject(driver, save_photo, command):
    page = driver.page
    page.set_viewport_size(DESKTOP)
    driver.upload_file(save_photo())
    driver.choose_option("Camera shake")
    driver.wait_for_preview("unblur photo.jpg --blur shake")
    expect(driver.parameters).to_have_value(re.compile("Low confidence 0.25"))
    driver.open_advanced_panel()
    page.get_by_role("textbox", name="Gamma").fill("high")
    expect(driver.status).to_contain_text("gamma must be empty or a number")
    driver.choose_option("Defocus")
    driver.toggle_panel("Deblur one subject")
    driver.paint_stroke("region", (-120, -90))
    for name, text in [("Noise", "1,5"), ("Gamma", "2.2"), ("Seed", "3")]:
        page.get_by_role("textbox", name=name).fill(text)

    check_subject_download(driver, command, file_count=1)
    options = r"--region \d+,\d+,\d+,\d+ --noise 1.5 --gamma 2.2 --seed 3$"
    expect(driver.command).to_have_value(re.compile(options))
    assert page.evaluate(LIST_FAINT_TEXTS_JS) == []


def test_phone_page_restores_a_painted_subject_and_several_files(driver, save_photo, command):
    page = driver.page
    page.set_viewport_size(PHONE)
    driver.upload_file(save_photo())
    driver.choose_option("Defocus")
    driver.toggle_panel("Deblur one subject")
    page.locator("#region-brush #paint").check()
    driver.paint_stroke("region", (-120, -90))
    check_subject_download(driver, command, file_count=2)

    # The first file is dark, and wider than the comparison.
    tifffile.imwrite("dark.tif", np.random.default_rng(0).poisson(900, (48, 400)).astype(np.uint16))
    driver.upload_file([Path.cwd() / "dark.tif", save_photo("second.jpg")])
    expect(page.locator("#hint")).to_contain_text("shown stretched")
    driver.open_advanced_panel()
    page.get_by_label("Denoise only").check()
    driver.restore_image()
    expect(driver.command).to_have_value("unblur dark.tif second.jpg --psf none")
    run_shown_command(driver, command)
    with zipfile.ZipFile(*driver.download_files(Path.cwd() / "downloads")) as archive:
        assert archive.namelist() == ["dark.unblurred.tif", "second.unblurred.jpg"]
        assert all(archive.read(name) == Path(name).read_bytes() for name in archive.namelist())

    driver.choose_option("Full size")
    image = page.locator("#comparison img").first
    width = page.locator("#comparison").evaluate("element => element.clientWidth")
    expect(image).to_have_js_property("naturalWidth", width)
    expect(image).to_have_css("object-fit", "none")
    page.locator("#comparison").hover(position={"x": 60, "y": 100})
    page.mouse.wheel(0, -100)  # as the hint says
    expect(image).to_have_attribute("style", re.compile(r"scale\(1\.\d"))


def test_page_asks_to_reload_after_a_restart(driver):
    page, dialog = driver.page, driver.page.get_by_role("dialog")
    expect(page.locator("#upload")).to_be_visible()
    for handle_route, expected in [
        (lambda route: route.abort(), "has stopped"),
        (lambda route: route.fulfill(body="another server"), "was restarted. Reload"),
    ]:
        page.route("**/instance", handle_route)
        page.evaluate("dispatchEvent(new Event('focus'))")
        expect(dialog).to_contain_text(expected)
    page.unroute("**/instance")
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(dialog).to_be_hidden()
