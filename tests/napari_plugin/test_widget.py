"""napari is imported within the tests, so that only one pytest worker pays for it."""

import threading
from unittest import mock

import dask.array as da
import numpy as np
import pytest
from scenes import load_photo, to_uint8
from scipy import ndimage

import unblur
from unblur import api
from unblur.psf.loading import NamedPsf, load_psf

SHARP = to_uint8(load_photo(64))
BLURRED = ndimage.gaussian_filter(SHARP, (1.5, 1.5, 0))
GREY = BLURRED[..., 1]
PSF = load_psf("gaussian:1.5")
SPEC = "widefield:na=1.4,wavelength=520,index=1.515"
STACK = np.random.default_rng(0).poisson(
    20 + 2000 * np.exp(-np.square(np.mgrid[-4:5, -12:12, -12:12]).sum(0) / 4)
)


def add_psf_layer(viewer, psf=PSF, **properties):
    """Return the inputs that use it on the first layer."""
    layer = viewer.add_image(psf, name="psf", **properties)
    return {"image": viewer.layers[0], "psf_source": "Layer", "psf_layer": layer}


def test_manifest_is_valid_and_names_the_widget(widget):
    from npe2 import PluginManifest
    from npe2.manifest.utils import import_python_name

    manifest = PluginManifest.from_distribution("unblur")
    manifest.validate_imports()
    (command,) = manifest.contributions.commands
    assert [item.command for item in manifest.contributions.widgets] == [command.id]
    assert import_python_name(command.python_name) is type(widget)


def test_widget_adds_the_result_and_its_uncertainty(viewer, widget, restore):
    source = viewer.add_image(BLURRED, name="a", scale=(2, 3), translate=(5, 7), units="um")
    assert restore(**add_psf_layer(viewer)).startswith("Blur: psf")

    result, uncertainty = viewer.layers["a unblurred"], viewer.layers["a uncertainty"]
    assert np.array_equal(result.data, unblur.restore(BLURRED, PSF, uncertainty=True).image)
    assert np.std(result.data - SHARP.astype(float)) < 0.8 * np.std(BLURRED - SHARP.astype(float))
    assert result.rgb
    assert uncertainty.data.shape == (64, 64)
    assert uncertainty.data.min() > 0
    for layer in (result, uncertainty):
        assert np.array_equal(layer.extent.world, source.extent.world)
        assert (tuple(layer.scale), layer.units) == ((2, 3), source.units)
    assert widget.form.inputs.image.value is source


def test_widget_deconvolves_a_volume_from_optics_and_scale(viewer, restore):
    viewer.add_image(da.from_array(STACK), name="a", scale=(0.2, 0.065, 0.065), units="um")
    assert "gives no uncertainty" in restore(psf_source="Widefield optics")

    expected = unblur.restore(STACK, SPEC, voxel_size=(200, 65, 65), dtype=float).image
    assert np.allclose(viewer.layers["a unblurred"].data, expected, atol=0.5)
    assert tuple(viewer.layers["a unblurred"].scale) == (0.2, 0.065, 0.065)


def test_widget_uses_the_focal_plane_for_a_time_series(viewer, restore):
    viewer.add_image(np.stack([GREY] * 2), name="a", axis_labels=("t", "y", "x"))
    assert "voxel size of 'a' is unknown" in restore(psf_source="Confocal optics", method="wiener")
    assert "focal plane of confocal:na=1.4" in restore(voxel_y=65, voxel_x=65)
    assert viewer.layers["a unblurred"].metadata["psf"].ndim == 2


def test_widget_resamples_a_psf_layer_with_another_scale(viewer, restore):
    viewer.add_image(GREY, name="a", scale=(0.2, 0.2), units="um")
    inputs = add_psf_layer(viewer, load_psf("gaussian:3"), scale=(100, 100), units="nm")
    assert "resampled" in restore(method="wiener", **inputs)
    assert viewer.layers["a unblurred"].metadata["psf"].max() == pytest.approx(PSF.max(), 0.1)


@pytest.mark.parametrize("kind", ["shapes", "labels"])
def test_widget_restores_the_region_as_it_lies_on_screen(viewer, widget, restore, kind):
    viewer.add_image(GREY, name="a", scale=(2, 2), translate=(100, 0))
    inputs = add_psf_layer(viewer)
    if kind == "shapes":
        region = viewer.add_shapes([[(120, 40), (159, 99)]], shape_type="rectangle")
    else:
        labels = np.zeros((3, 200, 128), np.uint8)
        labels[1, 120:160, 40:100] = 200
        region = viewer.add_labels(labels)
    restore(region=region, method="wiener", **inputs)

    mask = widget.form.make_request().region
    assert mask[10:30, 20:50].all()
    assert mask.sum() <= 21 * 31
    is_changed = viewer.layers["a unblurred"].data != GREY
    assert is_changed[mask].mean() > 0.5
    assert not is_changed[40:].any()


def test_widget_estimates_the_blur_once_for_equal_pixels(viewer, restore, monkeypatch):
    search = mock.Mock(return_value=NamedPsf("found by the stub", PSF, confidence=0.75))
    monkeypatch.setattr(api, "estimate_named_psf", search)
    layer = viewer.add_image(GREY.copy())
    assert "Confidence 0.75" in restore(family="Soft lens", method="wiener")
    restore(smooth=2)
    assert [call.args[1].blur for call in search.call_args_list] == ["soft"]
    layer.data[0] = 0
    restore()
    assert search.call_count == 2


def test_widget_shows_progress_and_cancels(viewer, widget, wait_until, monkeypatch):
    def search_until_cancelled(pixels, options, progress):
        assert threading.current_thread() is not threading.main_thread()
        for _ in range(12_000):
            progress(0.4)
            threading.Event().wait(0.01)

    monkeypatch.setattr(api, "estimate_named_psf", search_until_cancelled)
    viewer.add_image(GREY)
    widget.restore_button.click()
    wait_until(lambda: widget.progress_bar.value() == 40 or widget.restore_button.isEnabled())
    assert widget.status_label.text() == "Estimating the blur…"
    widget.cancel_button.click()
    wait_until(widget.restore_button.isEnabled)
    assert (widget.status_label.text(), len(viewer.layers)) == ("Cancelled.", 1)


def test_widget_names_invalid_inputs(viewer, widget, restore):
    assert "there is no image layer" in restore()
    layer = viewer.add_image(np.zeros((5, 6, 24, 24)))
    layer.name = "<b>a"
    assert widget.form.inputs.image.current_choice == "<b>a"
    assert "choose a PSF layer" in restore(psf_source="Layer")
    assert "'<b>a' has shape (5, 6, 24, 24)" in restore(**add_psf_layer(viewer, STACK))
    assert "covers no pixel" in restore(region=viewer.add_shapes())
    assert "noise must be" in restore(psf_source="None: denoise only", noise="low")
    assert len(viewer.layers) == 3
