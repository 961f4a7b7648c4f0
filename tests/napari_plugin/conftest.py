"""The real widget on napari's viewer model, which unlike its window needs no OpenGL."""

import os
import time

import pytest

os.environ["QT_QPA_PLATFORM"] = "offscreen"

TIMEOUT_SECONDS = 120


@pytest.fixture(scope="session")
def application():
    from qtpy.QtWidgets import QApplication

    return QApplication.instance() or QApplication([])


@pytest.fixture
def viewer():
    from napari.components import ViewerModel

    return ViewerModel()


@pytest.fixture
def widget(application, viewer):
    from unblur.napari_plugin.widget import RestoreWidget

    return RestoreWidget(viewer)


@pytest.fixture
def wait_until(application):
    def wait_until(condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert time.monotonic() < deadline
            application.processEvents()
            time.sleep(0.01)

    return wait_until


@pytest.fixture
def restore(widget, wait_until):
    """Set the inputs, press Restore, and return the status once the button is enabled again."""

    def restore(**values):
        for name, value in values.items():
            widget.form.inputs[name].value = value
        widget.restore_button.click()
        wait_until(widget.restore_button.isEnabled)
        return widget.status_label.text()

    return restore
