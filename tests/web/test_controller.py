"""State transitions, with an executor that runs tasks only when the test says so."""

from itertools import permutations
from unittest import mock

import numpy as np
import pytest

from unblur.core.options import RestoreOptions
from unblur.session.files import FileSession, Upload
from unblur.web.controller import Controller, EventStamp

pytestmark = pytest.mark.usefixtures("stub_search")

DISK, MOTION = (RestoreOptions(psf=psf, method="wiener") for psf in ("disk:2", "motion:5,0"))


class ManualExecutor:
    def __init__(self):
        self.calls = []

    def submit(self, function, *args):
        self.calls.append((function, args))

    def run_pending(self):
        while self.calls:
            function, args = self.calls.pop(0)
            function(*args)


@pytest.fixture
def executor():
    return ManualExecutor()


@pytest.fixture
def controller(executor, save_photo, tmp_path):
    (root_directory := tmp_path / "root").mkdir()
    controller = Controller(root_directory, executor)
    controller.open_files(EventStamp(1, 0), [Upload(save_photo(), "photo.jpg")])
    return controller


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("finish_each_task", [False, True])
def test_controller_restores_in_any_arrival_order(controller, executor, order, finish_each_task):
    events = [
        lambda: controller.set_options(EventStamp(2, 1), DISK),
        lambda: controller.start_restore(EventStamp(3, 1), MOTION),
        lambda: controller.set_options(EventStamp(4, 1), MOTION),
    ]
    for index in order:
        events[index]()
        if finish_each_task:
            executor.run_pending()
    executor.run_pending()
    assert controller.state.output.options == MOTION
    assert [path.name for path in controller.state.download_paths] == ["photo.unblurred.jpg"]


def test_start_restore_is_ignored_after_a_later_change_or_cancel(controller):
    controller.set_options(EventStamp(3, 1), DISK)
    controller.start_restore(EventStamp(2, 1), MOTION)
    assert not controller.state.is_restoring
    controller.cancel_restore(EventStamp(5, 1))
    controller.start_restore(EventStamp(4, 1), DISK)
    assert not controller.state.is_restoring


def test_set_options_withdraws_the_download_at_once(controller, executor):
    controller.start_restore(EventStamp(2, 1), DISK)
    executor.run_pending()
    assert controller.state.download_paths
    controller.set_options(EventStamp(3, 1), MOTION)
    assert not controller.state.download_paths


def test_set_centre_does_not_cancel_the_restoration(controller, executor):
    controller.start_restore(EventStamp(2, 1), DISK)
    controller.set_centre(EventStamp(3, 1), (0.1, 0.1))
    executor.run_pending()
    assert controller.state.download_paths


@pytest.mark.parametrize("error", [None, ValueError("late")])
def test_open_files_discards_a_late_outcome(controller, executor, save_photo, error):
    def open_during_restore(*args):
        controller.open_files(EventStamp(3, 1), [Upload(save_photo(), "second.jpg")])
        executor.calls.clear()
        if error:
            raise error
        return output

    output = controller.state.session.restore_files(DISK, print)
    controller.start_restore(EventStamp(2, 1), DISK)
    with mock.patch.object(FileSession, "restore_files", open_during_restore):
        executor.run_pending()
    state = controller.state
    assert (state.image_id, state.output, state.error) == (2, None, "")
    assert state.task.session is state.session


def test_open_files_ignores_events_about_the_previous_image(controller, executor, save_photo):
    previous_directory = controller.state.session.directory
    controller.open_files(EventStamp(3, 1), [Upload(save_photo(), "second.jpg")])
    controller.open_files(EventStamp(2, 1), [Upload(save_photo(), "earlier.jpg")])
    controller.start_restore(EventStamp(4, 1), MOTION)
    controller.set_mask(EventStamp(5, 1), np.ones((64, 80), bool))
    executor.run_pending()
    assert controller.state.session.input_path.name == "second.jpg"
    assert controller.state.output.options == RestoreOptions()
    assert not previous_directory.exists()


def test_set_region_passes_a_box_as_numbers_and_centres_the_preview(controller):
    mask = np.zeros((64, 80), bool)
    mask[8:24, 10:30] = True
    controller.set_region(EventStamp(2, 1), mask)
    assert controller.state.options.region == (10, 8, 20, 16)
    assert controller.state.centre == (0.25, 0.25)
    mask[8, 10] = False
    controller.set_region(EventStamp(3, 1), mask)
    assert controller.state.options.region.name == "photo.region.png"
    controller.set_options(EventStamp(4, 1), RestoreOptions(psf="none"))
    assert controller.state.options == RestoreOptions(psf="none")


def test_blur_search_continues_for_a_newer_task(controller, executor, stub_search):
    def change_options_during_search(pixels, options, progress):
        controller.start_restore(EventStamp(2, 1), RestoreOptions(method="wiener"))
        progress(0.5)
        return mock.DEFAULT

    stub_search.side_effect = change_options_during_search
    executor.run_pending()
    assert stub_search.call_count == 1
    assert controller.state.download_paths
