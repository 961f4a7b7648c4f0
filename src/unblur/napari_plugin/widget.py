"""The dock widget: a form, its progress, and the layers that it adds."""

from concurrent.futures import Future
from typing import Any

from unblur.core.errors import format_error, require_extra

with require_extra("napari", "The napari plugin"):
    from qtpy.QtCore import Qt, QTimer
    from qtpy.QtWidgets import (
        QApplication,
        QHBoxLayout,
        QLabel,
        QProgressBar,
        QPushButton,
        QVBoxLayout,
        QWidget,
    )

    from unblur.napari_plugin.form import Form

from unblur.napari_plugin.worker import Response, Task, Worker

POLL_INTERVAL_MILLISECONDS = 100


class RestoreWidget(QWidget):  # type: ignore[misc]
    """The main thread polls the worker, which therefore never touches Qt or a layer."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self._viewer = napari_viewer
        self._worker = Worker()
        self._task = Task()
        self._future: Future[Response] = Future()
        self._timer = QTimer(self, interval=POLL_INTERVAL_MILLISECONDS)
        self.form = Form(napari_viewer)
        self.restore_button, self.cancel_button = QPushButton("Restore"), QPushButton("Cancel")
        self.progress_bar = QProgressBar()
        self.status_label = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        self.status_label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)

        buttons = QHBoxLayout()
        buttons.addWidget(self.restore_button, 2)
        buttons.addWidget(self.cancel_button, 1)
        layout = QVBoxLayout(self)
        layout.addWidget(self.form.inputs.native)
        layout.addLayout(buttons)
        layout.addWidget(self.progress_bar)
        layout.addWidget(self.status_label)
        layout.addStretch()

        self.restore_button.clicked.connect(self._start_task)
        self.cancel_button.clicked.connect(self._cancel_task)
        self._timer.timeout.connect(self._poll_task)
        self._show_status("", is_running=False)

    def _start_task(self) -> None:
        try:
            request = self.form.make_request()
        except ValueError as error:
            self._show_status(f"Error: {error}", is_running=False)
            return
        self._task = task = Task()
        # Python waits for the worker at exit, so that closing napari must cancel the task.
        self.destroyed.connect(lambda: task.cancel())
        QApplication.instance().aboutToQuit.connect(task.cancel)
        self._future = self._worker.submit_request(request, task)
        self._timer.start()
        self._poll_task()

    def _cancel_task(self) -> None:
        self._task.cancel()
        self._poll_task()

    def _poll_task(self) -> None:
        task = self._task
        if not self._future.done():
            self.progress_bar.setValue(round(100 * task.fraction_complete))
            self._show_status(f"{'Cancelling' if task.is_cancelled else task.stage}…", True)
            return
        self._timer.stop()
        future, self._future = self._future, Future()  # so that deleting a layer frees its data
        try:
            status = "Cancelled." if task.is_cancelled else self._add_layers(future.result())
        except Exception as error:
            status = f"Error: {format_error(error)}"
        self._show_status(status, is_running=False)

    def _add_layers(self, response: Response) -> str:
        """Add the layers and return their summary. The source stays selected, for another try."""
        source = self.form.inputs.image.value
        for keywords in response.layers:
            self._viewer.add_image(**keywords)
        if source is not None:
            self._viewer.layers.selection.active = source
        return response.summary

    def _show_status(self, text: str, is_running: bool) -> None:
        self.status_label.setText(text)
        self.progress_bar.setVisible(is_running)
        self.restore_button.setEnabled(not is_running)
        self.cancel_button.setEnabled(is_running and not self._task.is_cancelled)
