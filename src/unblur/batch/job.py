"""Restoring one file, from reading it to writing its outputs."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from unblur.batch import dtypes
from unblur.batch.options import Crop, JobOptions
from unblur.batch.plan import Job
from unblur.batch.provenance import (
    describe_options,
    describe_used_psf,
    format_provenance,
    hash_file,
)
from unblur.batch.restoration import (
    apply_options,
    explain_planar_restoration,
    find_volume_layout,
    restore_image_data,
)
from unblur.core.arrays import Array
from unblur.core.errors import format_error
from unblur.io.atomic import check_writable
from unblur.io.derived import crop_image, get_write_notices, make_uncertainty_image
from unblur.io.formats import ZARR, get_suffix_format
from unblur.io.image_data import ImageData
from unblur.io.maps import check_psf_path, write_psf
from unblur.io.registry import get_writable_format, read_images, write_images

if TYPE_CHECKING:
    from unblur.api import Result

Record = dict[str, Any]  # one line of --json
Progress = Callable[[float], object]

MAX_COMPRESSION_GAIN = 20  # an output is assumed to be at most this much smaller than its input


@dataclass(frozen=True)
class LoadedJob:
    """A job's images and their settings. Its three stages may run in different threads."""

    job: Job
    options: JobOptions
    images: list[ImageData]
    crops: list[ImageData]  # of each image, as it is restored
    image_options: list[JobOptions]
    plans: list[dtypes.DtypePlan]
    format_provenance: Callable[..., str]
    read_seconds: float

    @classmethod
    def read_source(
        cls, job: Job, options: JobOptions, recorded_options: dict[str, Any] | None = None
    ) -> "LoadedJob":
        """``recorded_options`` is ``describe_options(options)``, which a batch computes once."""
        start_time = time.perf_counter()
        if options.uncertainty:
            options = replace(options, restore=replace(options.restore, uncertainty=True))
        allow_lazy = get_suffix_format(job.target) is ZARR and not options.uncertainty
        images = read_images(job.source, False, allow_lazy)
        images = [apply_options(image, options.restore) for image in images]
        if recorded_options is None:
            recorded_options = describe_options(options)
        provenance = partial(format_provenance, hash_file(job.source), recorded_options)
        with _name_file_in_errors(job.source):
            crops = [_crop_image(image, options.crop) for image in images]
            image_options = _assign_options(images, options)
        plans = [dtypes.plan_dtype(image, job.target, options.restore) for image in images]
        _check_outputs(job, options, crops, plans)
        seconds = time.perf_counter() - start_time
        return cls(job, options, images, crops, image_options, plans, provenance, seconds)

    def restore_images(self, progress: Progress | None) -> Callable[[], Record]:
        """Return the function that writes the results."""
        start_time = time.perf_counter()
        with _name_file_in_errors(self.job.source):
            results = _restore_images(self.images, self.plans, self.image_options, progress)
        return partial(self._write_results, results, time.perf_counter() - start_time)

    def _write_results(self, results: "list[Result]", restore_seconds: float) -> Record:
        start_time, options, first_result = time.perf_counter(), self.options, results[0]
        items = list(zip(self.crops, results, self.plans, strict=True))
        promote = any(dtypes.needs_promotion(*item) for item in items)
        converted = [
            dtypes.convert_result(*item, promote, item[0].apply_to_options(options.restore).nodata)
            for item in items
        ]
        outputs = [image for image, _ in converted]
        get_provenance = partial(self.format_provenance, describe_used_psf(first_result, options))
        if options.save_psf:
            _save_psf(options.save_psf, first_result, self.images[0], get_provenance("psf"))
        if options.uncertainty:
            deviations = [result.uncertainty * plan.scale for _, result, plan in items]
            maps = _make_uncertainty_images(options.uncertainty, self.crops, deviations)
            _write_with_provenance(options.uncertainty, maps, get_provenance("uncertainty"))
        _write_with_provenance(self.job.target, outputs, get_provenance("image"))
        seconds = self.read_seconds + restore_seconds + time.perf_counter() - start_time
        return make_record(
            self.job,
            "restored",
            blur=first_result.blur,
            confidence=first_result.confidence,
            is_blur_varying=first_result.psf_field is not None,
            method=", ".join(dict.fromkeys(result.method for result in results)),
            noise=np.asarray(first_result.noise).tolist(),
            gamma=first_result.gamma,
            seconds=round(seconds, 3),
            dtype=outputs[0].pixels.dtype.name,
            promoted=promote,
            scale=self.plans[0].scale,
            clipped_flux=max(clipped_flux for _, clipped_flux in converted),
            notices=_list_notices(self.images, options, self.image_options)
            + get_write_notices(self.job.target, outputs),
        )


def run_job(
    job: Job,
    options: JobOptions,
    progress: Progress | None = None,
    recorded_options: dict[str, Any] | None = None,
) -> Record:
    """Restore ``job.source`` into ``job.target``, which the caller has allowed to be replaced."""
    return LoadedJob.read_source(job, options, recorded_options).restore_images(progress)()


def try_job(
    job: Job,
    options: JobOptions,
    progress: Progress | None = None,
    recorded_options: dict[str, Any] | None = None,
) -> Record:
    """``run_job``, returning any exception as a record, so that a batch can continue."""
    return catch_failure(job, partial(run_job, job, options, progress, recorded_options))


def catch_failure(job: Job, function: Callable[[], Record]) -> Record:
    """The record that ``function`` returns, or that of its exception."""
    try:
        return function()
    except Exception as error:
        return make_failure_record(job, error)


def make_failure_record(job: Job, error: Exception) -> Record:
    return make_record(job, "failed", error=format_error(error))


def make_record(
    job: Job, status: Literal["restored", "skipped", "failed"], **details: Any
) -> Record:
    return {"input": str(job.source), "output": str(job.target), "status": status, **details}


@contextmanager
def _name_file_in_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _check_outputs(
    job: Job, options: JobOptions, images: list[ImageData], plans: list[dtypes.DtypePlan]
) -> None:
    """Raise before the restoration if its outputs cannot be written."""
    pairs = zip(images, plans, strict=True)
    get_writable_format(job.target, [dtypes.make_placeholder(i, plan.dtype) for i, plan in pairs])
    if options.uncertainty:
        shapes = [(1,) * (image.pixels.ndim - 1) + (image.samples,) for image in images]
        zeros = [np.zeros(shape, np.float32) for shape in shapes]
        maps = _make_uncertainty_images(options.uncertainty, images, zeros)
        get_writable_format(options.uncertainty, maps)
    if options.save_psf:
        check_psf_path(options.save_psf, find_volume_layout(images[0], options.restore) is not None)
    min_size = 0 if options.crop else job.source.stat().st_size // MAX_COMPRESSION_GAIN
    check_writable(job.target, True, min_size)


def _write_with_provenance(path: Path, images: list[ImageData], provenance: str) -> None:
    write_images(path, [replace(image, provenance=provenance) for image in images])


def _make_uncertainty_images(
    path: Path, images: list[ImageData], deviations: list[Array]
) -> list[ImageData]:
    return [make_uncertainty_image(path, *pair) for pair in zip(images, deviations, strict=True)]


def _assign_options(images: list[ImageData], options: JobOptions) -> list[JobOptions]:
    """The options for each image. A 3-D PSF skips the single planes that accompany z-stacks."""
    if len(images) == 1 or options.restore.psf is None:
        return [options] * len(images)
    has_volumes = [find_volume_layout(image, options.restore) is not None for image in images]
    planar_options = replace(options, restore=replace(options.restore, psf=None))
    return [planar_options if any(has_volumes) and not flag else options for flag in has_volumes]


def _restore_images(
    images: list[ImageData],
    plans: list[dtypes.DtypePlan],
    all_options: list[JobOptions],
    progress: Progress | None,
) -> "list[Result]":
    def report_progress(index: int, fraction_complete: float) -> None:
        if progress:
            progress((index + fraction_complete) / len(images))

    results = []
    for index, (image, plan, options) in enumerate(zip(images, plans, all_options, strict=True)):
        dtype = plan.dtype if plan.float_dtype is None else plan.float_dtype
        image_options = replace(options, restore=replace(options.restore, dtype=dtype))
        results.append(restore_image_data(image, image_options, partial(report_progress, index)))
    return results


def _list_notices(
    images: list[ImageData], options: JobOptions, all_options: list[JobOptions]
) -> list[str]:
    notices = []
    for image, image_options in zip(images, all_options, strict=True):
        notices += [*image.notices, explain_planar_restoration(image, options.restore)]
        if image_options is not options:
            notices.append("the blur of its images without depth is estimated, as --psf is 3-D")
    return list(dict.fromkeys(filter(None, notices)))


def _save_psf(path: Path, result: "Result", image: ImageData, provenance: str) -> None:
    """The PSFs of several channels become one array."""
    from unblur.psf.geometry import pad_psf
    from unblur.psf.mosaic import encode_field

    psf = result.initial_psf if result.psf_field is None else encode_field(result.psf_field)
    if isinstance(psf, list):
        shape = tuple(np.max([item.shape for item in psf], 0))
        psf = np.stack([pad_psf(item, shape) for item in psf])
    write_psf(path, psf, image.pixel_size, provenance, image.acquisition.plane_spacing)


def _crop_image(image: ImageData, crop: Crop | None) -> ImageData:
    return image if crop is None else crop_image(image, crop)
