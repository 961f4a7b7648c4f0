"""Uploaded files: previews, the restored files, and the command that writes the same bytes."""

import os
import re
import shlex
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import fields, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unblur.batch.job import Record, run_job
from unblur.batch.local import run_jobs
from unblur.batch.messages import describe_conversions
from unblur.batch.options import Crop, JobOptions
from unblur.batch.plan import Job, get_output_path, plan_jobs
from unblur.batch.restoration import get_crop_slices
from unblur.core.arrays import Array
from unblur.core.options import RestoreOptions
from unblur.io.display import to_display_rgb
from unblur.io.formats import READABLE_FORMATS, get_image_suffix
from unblur.io.image_data import ImageData, make_plane_image
from unblur.io.registry import read_images, write_images
from unblur.session.image import ImageSession, ProgressCallback
from unblur.session.output import (
    SessionOutput,
    is_display_stretched,
    load_display_psf,
    to_display_grey,
    to_display_result,
)

ARCHIVE_NAME = "unblurred.zip"
MAX_STEM_LENGTH = 40  # characters of the input's name that mask and uncertainty files repeat


class Upload(NamedTuple):
    path: Path
    name: str  # the user's name for the file


class FileSession(ImageSession):
    """Copies of files and what derives from them, in a private directory in ``root_directory``.

    ``image`` is that of the first readable file, ``input_path``. ``psf``, ``mask`` and ``region``
    in the options are specs, boxes or paths, as on the command line.
    """

    def __init__(self, root_directory: Path, uploads: Sequence[Upload]) -> None:
        self.directory = Path(tempfile.mkdtemp(dir=root_directory))
        try:
            self.input_paths = self._copy_inputs(uploads)
            self._plan = plan_jobs(list(map(str, self.input_paths)), None, JobOptions())
            self._job, (image, *other_images) = _read_first_input(self._plan.jobs)
            self.display_pixels = to_display_rgb(image)
            self.is_display_stretched = is_display_stretched(image)
        except BaseException:
            self.close()
            raise
        super().__init__(image)
        self.input_path = self._job.source
        self.has_several_files = len(uploads) > 1
        self._has_several_images = bool(other_images)
        # Browsers alter special characters in a download's name, which the command must repeat.
        self._stem = re.sub(r"\W+", "_", self.input_path.stem)[:MAX_STEM_LENGTH]

    def close(self) -> None:
        """Delete the session's files."""
        shutil.rmtree(self.directory, ignore_errors=True)

    def import_file(self, upload: Upload) -> Path:
        """Copy ``upload`` into the session. The same source gives the same copy."""
        copy_path = self._make_path(os.fsencode(upload.path), Path(upload.name).name)
        if not copy_path.exists():
            _copy_upload(upload, copy_path)
        return copy_path

    def write_mask(self, mask: Array, tag: str = "mask") -> Path | None:
        """Write a boolean H×W ``mask``; None if it is empty. Equal masks give equal paths."""
        if mask.shape != self.image.size:
            raise ValueError(f"{tag} has shape {mask.shape}, but the image has {self.image.size}")
        if not mask.any():
            return None
        path = self._make_path(np.packbits(mask).tobytes(), f"{self._stem}.{tag}.png")
        if not path.exists():
            write_images(path, [make_plane_image(np.uint8(255) * mask)])
        return path

    def get_crop(self, centre: tuple[float, float], max_size: tuple[int, int]) -> Crop:
        """The crop within a (width, height) ``max_size`` nearest to an (x, y) in 0 to 1."""
        image_height, image_width = self.image.size
        width, height = min(max_size[0], image_width), min(max_size[1], image_height)
        left = int(np.clip(centre[0] * image_width - width / 2, 0, image_width - width))
        top = int(np.clip(centre[1] * image_height - height / 2, 0, image_height - height))
        return left, top, width, height

    def compute_preview(
        self, options: RestoreOptions, crop: Crop, progress: ProgressCallback
    ) -> SessionOutput:
        """Restore ``crop`` in memory."""
        result = self.restore_pixels(options, progress, crop)
        uncertainty = None
        if options.uncertainty:
            uncertainty = to_display_grey(replace(self.image, pixels=result.uncertainty))
        return SessionOutput(
            options,
            crop,
            to_display_rgb(self.image, result.image),
            uncertainty,
            load_display_psf(self.image, options, self.estimate_psf(options, progress)),
            result.blur,
            float(np.median(result.noise)),
        )

    def restore_files(self, options: RestoreOptions, progress: ProgressCallback) -> SessionOutput:
        """Restore every file, to the bytes that ``format_command(options)`` would write."""
        estimate = self.estimate_psf(options, progress)
        output_path = self._get_output_path()
        uncertainty_path = self._get_uncertainty_path(options)
        job_options = JobOptions(
            options,
            uncertainty=uncertainty_path,
            estimated_psf=None if self._has_several_images else estimate,  # each has its own
        )
        other_jobs = [job for job in self._plan.jobs if job != self._job]
        share = 1 / (1 + len(other_jobs))  # of the first job
        first_job = Job(self.input_path, output_path)
        records = [run_job(first_job, job_options, lambda f: progress(share * f))]
        run_jobs(
            other_jobs,
            JobOptions(options),
            lambda f: progress(share + (1 - share) * f),
            records.append,
        )
        restored = [record for record in records if record["status"] == "restored"]
        download_path = self._write_archive(restored) if self.has_several_files else output_path
        paths = download_path, options.region, options.mask, uncertainty_path
        return SessionOutput(
            options,
            None,
            to_display_result(self.image, read_images(output_path)[0]),
            to_display_grey(read_images(uncertainty_path)[0]) if uncertainty_path else None,
            load_display_psf(self.image, options, estimate),
            records[0]["blur"],
            float(np.median(records[0]["noise"])),
            tuple(path for path in paths if isinstance(path, Path)),
            self._list_notices(restored),
            (*self._plan.failures.values(), *(r["error"] for r in records if "error" in r)),
        )

    def get_display_pair(self, output: SessionOutput, crop: Crop | None) -> tuple[Array, Array]:
        """The pixels before and after ``output``. ``crop`` selects part of a full result."""
        if output.crop:
            return self.display_pixels[get_crop_slices(output.crop)], output.pixels
        slices = get_crop_slices(crop) if crop else (slice(None), slice(None))
        return self.display_pixels[slices], output.pixels[slices]

    def format_command(self, options: RestoreOptions) -> str:
        """The shell command for ``options``, to run in a directory with the files that it names."""
        arguments = ["unblur", *map(_format_argument, self.input_paths)]
        for field in fields(options):
            value = getattr(options, field.name)
            if field.name == "uncertainty":
                value = self._get_uncertainty_path(options) or False
            if value != field.default:
                arguments.append("--" + field.name.replace("_", "-"))
                arguments += [] if value is True else [_format_argument(value)]
        if not get_image_suffix(self.input_path):
            arguments += ["-o", _format_argument(self._get_output_path())]
        return shlex.join(arguments)

    def _copy_inputs(self, uploads: Sequence[Upload]) -> list[Path]:
        """Into one directory, so that the outputs are named as the command names them."""
        paths = [self._make_path(b"inputs", Path(upload.name).name) for upload in uploads]
        for upload, path in zip(uploads, paths, strict=True):
            if path.exists():
                raise ValueError(f"two files are named {path.name}; rename one")
            if len(uploads) > 1 and not get_image_suffix(path):
                raise ValueError(f"{path.name} has no image suffix; rename it, or open it alone")
            _copy_upload(upload, path)
        return paths

    def _write_archive(self, records: list[Record]) -> Path:
        with zipfile.ZipFile(path := self.directory / ARCHIVE_NAME, "w") as archive:
            for output_path in (Path(record["output"]) for record in records):
                archive.write(output_path, output_path.name)
        return path

    def _list_notices(self, records: list[Record]) -> tuple[str, ...]:
        omissions = (f"left out {path}: {reason}" for path, reason in self._plan.omissions.items())
        notices = (
            f"{record['input']}: {notice}" if self.has_several_files else notice
            for record in records
            for notice in (*record["notices"], *describe_conversions(record))
        )
        return (*omissions, *notices)

    def _make_path(self, key: bytes, name: str) -> Path:
        directory = self.directory / sha256(key).hexdigest()[:16]
        directory.mkdir(exist_ok=True)
        return directory / name

    def _get_output_path(self) -> Path:
        """The command's default. If the input's name has no image suffix, its format's is added."""
        if get_image_suffix(self.input_path):
            return self._job.target
        suffix = next(f.suffixes[0] for f in READABLE_FORMATS if f.name == self.image.format)
        return get_output_path(self.input_path.with_name(self.input_path.name + suffix))

    def _get_uncertainty_path(self, options: RestoreOptions) -> Path | None:
        if not options.uncertainty:
            return None
        is_single_plane = self.image.axes.startswith("Y") and not self._has_several_images
        return self.directory / f"{self._stem}.uncertainty.{'png' if is_single_plane else 'tif'}"


def _copy_upload(upload: Upload, copy_path: Path) -> None:
    try:
        shutil.copyfile(upload.path, copy_path)
    except OSError as error:
        copy_path.unlink(missing_ok=True)
        raise OSError(f"cannot copy {upload.name}: {error.strerror}") from error


def _read_first_input(jobs: list[Job]) -> tuple[Job, list[ImageData]]:
    """The first of ``jobs`` whose source is readable. If none is, raise the first error."""
    errors = []
    for job in jobs:
        try:
            return job, read_images(job.source)
        except (ValueError, OSError, ImportError) as error:
            errors.append(error)
    raise errors[0] if errors else ValueError("one file is named like the output of the other")


def _format_argument(value: Any) -> str:
    if isinstance(value, Path):
        return f"./{value.name}" if value.name.startswith("-") else value.name
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value)
