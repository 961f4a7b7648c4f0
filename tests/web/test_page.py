"""The page in a browser. Tests set the order of events by holding requests or server work."""

import re
import shlex
import urllib.error
import urllib.request
from concurrent.futures import CancelledError
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

EVENT_URL_PATTERN = "**/queue/join*"


def send_delayed_change(driver, slider_name, value):
    """Type ``value`` and hold the request that reports it; return a function that delivers it."""
    page, routes = driver.page, []

    def has_value(request):
        return "/queue/join" in request.url and value in request.post_data_json["data"]

    def handle_route(route):
        if has_value(route.request) and not routes:
            routes.append(route)
        else:
            route.continue_()

    def deliver_request():
        with page.expect_response(lambda response: response.request == routes[0].request):
            routes[0].continue_()

    page.route(EVENT_URL_PATTERN, handle_route)
    with page.expect_request(has_value):
        driver.get_number_box(slider_name).fill(str(value))
    return deliver_request


def get_image_source(page, element_id):
    return page.locator(f"#{element_id} img").last.get_attribute("src")


def test_page_download_equals_its_commands_output(driver, save_photo, add_gate, command, tmp_path):
    gate = add_gate("estimate_psf")  # spares the search without the mask
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "Pinhole"
    driver.upload_file(save_photo("it's <b>mine.jpg", exif=exif))
    driver.get_number_box("smooth").fill("1.5")
    driver.page.get_by_label("Show the uncertainty").check()
    driver.toggle_panel()
    driver.paint_stroke()
    driver.restore_button.click()  # without Fill
    expect(driver.status).to_contain_text("Restoring")
    gate.release_calls()
    expect(driver.download_buttons).to_have_count(3)
    expect(driver.parameters).to_have_value(re.compile("Blur: .*found"))

    (download_directory := tmp_path / "downloads").mkdir()
    image_path, mask_path, uncertainty_path = driver.download_files(download_directory)
    mask = np.asarray(Image.open(mask_path.rename(mask_path.name))) > 0
    assert mask[32, 40]
    assert 0 < mask.sum() == mask[29:36, 37:48].sum()
    _, *arguments = shlex.split(driver.command.input_value())
    assert arguments[0] == "it's <b>mine.jpg"
    assert "--smooth 1.5" in shlex.join(arguments)
    assert command(*arguments)[0] == 0
    assert image_path.read_bytes() == Path("it's <b>mine.unblurred.jpg").read_bytes()
    assert uncertainty_path.read_bytes() == Path(uncertainty_path.name).read_bytes()
    assert Image.open(image_path).getexif()[ExifTags.Base.Make] == "Pinhole"


@pytest.mark.usefixtures("stub_search")
def test_page_unreadable_upload_keeps_the_result(driver, save_photo, tmp_path):
    (tmp_path / "<b>text.jpg").write_text("not an image")
    driver.open_image(save_photo())
    driver.restore_image()
    source = get_image_source(driver.page, "comparison")

    driver.upload_file(tmp_path / "<b>text.jpg")

    expect(driver.page.locator("#open-error")).to_contain_text("cannot read <b>text.jpg")
    assert get_image_source(driver.page, "comparison") == source
    assert Image.open(driver.download_files(tmp_path)[0]).size == (80, 64)
    driver.open_image(save_photo("next.jpg"))
    expect(driver.page.locator("#open-error")).to_be_hidden()


@pytest.mark.usefixtures("stub_search")
def test_page_failure_enables_restore_again(driver, save_photo, add_gate, tmp_path):
    def fail_restore(*args):
        raise MemoryError

    driver.open_image(save_photo())
    driver.choose_option("PSF file")
    driver.restore_button.click()
    expect(driver.status).to_contain_text("no PSF file is chosen")
    expect(driver.restore_button).to_be_enabled()

    np.save(tmp_path / "psf.npy", np.ones((3, 3)))
    driver.upload_file(tmp_path / "psf.npy", "psf-file")
    driver.wait_for_preview("unblur photo.jpg --psf psf.npy")
    expect(driver.parameters).to_have_value(re.compile(r"Blur: psf\.npy"))
    gate = add_gate("restore_files", fail_restore)
    driver.restore_button.click()
    expect(driver.restore_button).to_be_disabled()
    gate.release_calls()
    expect(driver.status).to_contain_text("out of memory")
    expect(driver.restore_button).to_be_enabled()
    expect(driver.cancel_button).to_be_disabled()


@pytest.mark.usefixtures("stub_search")
def test_page_late_preview_keeps_the_result(driver, save_photo, add_gate):
    driver.open_image(save_photo())
    gate = add_gate("compute_preview")
    driver.get_number_box("smooth").fill("1.5")
    gate.wait_for_call()
    driver.restore_button.click()
    expect(driver.status).to_contain_text("Restoring")
    gate.release_calls()
    expect(driver.download_buttons).to_have_count(1)

    # The slider's request now arrives only after the restoration that it preceded.
    deliver_request = send_delayed_change(driver, "smooth", 2.5)
    driver.restore_button.click()
    expect(driver.command).to_have_value("unblur photo.jpg --smooth 2.5")
    expect(driver.status).to_contain_text("Done")
    deliver_request()
    driver.page.locator("#overview img").click()  # handled after the late request
    expect(driver.page.get_by_role("radio", name="Full size")).to_be_checked()
    expect(driver.download_buttons).to_have_count(1)
    expect(driver.status).to_contain_text("Done")


@pytest.mark.usefixtures("stub_search")
def test_page_opening_resets_outputs_and_controls(driver, save_photo, add_gate):
    driver.open_image(save_photo())
    driver.choose_option("Motion")
    driver.get_number_box("smooth").fill("2")
    driver.restore_image()
    deliver_request = send_delayed_change(driver, "length", 7.5)
    gate = add_gate("estimate_psf")

    driver.upload_file(save_photo("second.jpg", height=56))

    expect(driver.command).to_have_value("unblur second.jpg")
    expect(driver.download_buttons).to_have_count(0)
    expect(driver.parameters).to_have_value("")
    expect(driver.page.locator("#psf img")).to_have_count(0)
    expect(driver.page.get_by_role("radio", name="Automatic")).to_be_checked()
    expect(driver.get_number_box("smooth")).to_have_value("1")
    expect(driver.get_number_box("length")).to_be_hidden()
    deliver_request()  # a change that belongs to the first image
    gate.release_calls()
    driver.wait_for_preview("unblur second.jpg")
    expect(driver.parameters).to_have_value(re.compile("found by the stub"))


@pytest.mark.usefixtures("stub_search")
def test_page_clear_removes_the_mask_and_keeps_the_image(driver, save_photo):
    driver.open_image(save_photo())
    driver.toggle_panel()
    driver.paint_stroke()
    driver.page.get_by_text("Fill the painted areas").click()
    driver.wait_for_preview("unblur photo.jpg --mask photo.mask.png")

    driver.page.locator("#clear-mask").click()

    driver.wait_for_preview("unblur photo.jpg")
    expect(driver.page.locator("#mask-brush img")).to_have_js_property("naturalHeight", 64)
    driver.paint_stroke()
    driver.page.locator("#mask-brush #undo").click()
    driver.restore_image(file_count=1)
    driver.paint_stroke()
    driver.toggle_panel()  # closing the panel keeps the strokes
    driver.restore_image(file_count=2)
    driver.open_image(save_photo("second.jpg", height=56))
    driver.restore_image(file_count=1)


@pytest.mark.usefixtures("stub_search")
def test_page_typed_numbers_and_a_missing_suffix_are_accepted(driver, save_photo, tmp_path):
    def wait_for_psf(spec):
        driver.wait_for_preview(f"unblur photo --psf {spec} -o photo.unblurred.jpg")

    driver.upload_file(save_photo("photo"))
    driver.choose_option("Motion")
    length, angle = driver.get_number_box("length"), driver.get_number_box("angle")
    length.fill("")
    wait_for_psf("motion:2,0")
    with driver.page.expect_response(EVENT_URL_PATTERN):
        length.press("1")
    length.press("2")
    wait_for_psf("motion:12,0")
    for text, expected in [("-30", "-30"), ("200", "20")]:
        angle.fill(text)
        angle.blur()
        wait_for_psf(f"motion:12,{expected}")
        expect(angle).to_have_value(expected)
    driver.restore_image()
    (path,) = driver.download_files(tmp_path)
    assert (path.name, Image.open(path).format) == ("photo.unblurred.jpg", "JPEG")


def test_page_cancel_stops_the_first_blur_search(driver, save_photo, add_gate):
    gate = add_gate("estimate_psf")
    driver.upload_file(save_photo())
    driver.restore_button.click()
    gate.wait_for_call()

    driver.cancel_button.click()

    expect(driver.status).to_contain_text("Cancelled")
    expect(driver.restore_button).to_be_enabled()
    gate.release_calls()
    assert [type(error) for error in gate.errors] == [CancelledError]
    expect(driver.download_buttons).to_have_count(0)
    driver.choose_option("Gaussian")
    driver.restore_image()


def test_server_refuses_other_files_hosts_and_origins(server_address, save_photo):
    for path, headers in [
        (f"gradio_api/file={save_photo()}", {}),
        ("", {"Host": "other.invalid"}),
        ("config", {"Origin": "null"}),
    ]:
        with pytest.raises(urllib.error.HTTPError, match=r"40[03]"):
            urllib.request.urlopen(urllib.request.Request(server_address + path, headers=headers))
