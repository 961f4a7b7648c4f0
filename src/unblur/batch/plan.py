"""Which files to restore and the output path of each, decided before any work starts."""

import os
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from unblur.batch.discovery import Scan, is_file_argument, scan_argument
from unblur.batch.options import JobOptions
from unblur.batch.paths import (
    get_file_identity,
    is_inside,
    list_named_files,
    normalize_output_path,
)
from unblur.batch.provenance import load_provenance
from unblur.io.formats import READ_ONLY_FORMATS, ZARR, get_image_suffix, get_suffix_format

OUTPUT_TAG = ".unblurred"
CROP_TAG = ".crop" + OUTPUT_TAG


@dataclass(frozen=True)
class Job:
    source: Path
    target: Path


@dataclass
class Plan:
    """The jobs of one command, and what they must not overwrite."""

    is_single: bool  # the command names exactly one input file
    auxiliary_files: list[Path]  # the PSF files, mask, region and prior
    jobs: list[Job] = field(default_factory=list)
    failures: dict[Job, str] = field(default_factory=dict)  # known in advance; not among the jobs
    omissions: dict[Path, str] = field(default_factory=dict)  # with the reason
    # Identities of the directories below which only unblur's own files may be replaced.
    input_directories: set[Hashable] = field(default_factory=set)
    output_directory: Path | None = None


def get_output_path(source: Path, tag: str = OUTPUT_TAG) -> Path:
    """The default output path: ``a.fits.gz`` gives ``a.unblurred.fits.gz``."""
    suffix = get_image_suffix(source) or source.suffix
    stem, file_format = source.name.removesuffix(suffix), get_suffix_format(source)
    if file_format and file_format.output_suffix:
        stem += suffix * _has_namesake(source, file_format.output_suffix)
        suffix = file_format.output_suffix
    return source.with_name(stem + tag + suffix)


def _has_namesake(source: Path, output_suffix: str) -> bool:
    """Whether an original with the same stem, such as a TIFF beside a RAW, gives that suffix."""
    suffixes = {output_suffix}.union(
        *(item.suffixes for item in READ_ONLY_FORMATS if item.output_suffix == output_suffix)
    ) - {source.suffix.lower()}
    paths = (source.with_name(source.stem + s) for x in suffixes for s in (x, x.upper()))
    return any(os.path.exists(path) and load_provenance(path) is None for path in paths)


def plan_jobs(inputs: list[str], output: str | None, options: JobOptions) -> Plan:
    """Expand ``inputs``, which are files, directories or patterns, and assign their outputs."""
    plan = Plan(
        is_single=len(inputs) == 1 and is_file_argument(inputs[0]),
        auxiliary_files=list_named_files(
            [
                *options.psf_sources,
                options.restore.mask,
                options.restore.region,
                options.restore.prior,
            ]
        ),
    )
    output_path = None if output is None else normalize_output_path(Path(output))
    tag = CROP_TAG if options.crop else OUTPUT_TAG
    if plan.is_single and not (output_path and _names_directory(str(output), output_path)):
        source = Path(inputs[0])
        plan.jobs = [Job(source, output_path or get_output_path(source, tag))]
        return plan

    if output_path and get_suffix_format(output_path) is ZARR:
        raise ValueError(f"-o {output} names one OME-Zarr, but several inputs need a directory")
    plan.output_directory = output_path
    _add_inputs(plan, inputs, tag)
    if not plan.jobs and not plan.failures:
        reasons = ", ".join(sorted(set(plan.omissions.values()) - {"no image matches"}))
        detail = f" (left out: {reasons})" if reasons else ""
        raise ValueError(f"found no images in {', '.join(inputs)}{detail}")
    check_distinct_targets(plan.jobs)
    if not plan.is_single:
        _reject_input_targets(plan)
    for job in plan.jobs:  # these are reported as skipped, replaced or failed instead
        plan.omissions.pop(job.target, None)
    return plan


def _names_directory(output: str, path: Path) -> bool:
    if get_suffix_format(path) is ZARR:  # a shell completes a store's name with a slash
        return False
    return output.endswith(("/", os.sep)) or os.path.isdir(path) or not path.suffix


def _add_inputs(plan: Plan, inputs: list[str], tag: str) -> None:
    def make_job(source: Path, root: Path) -> Job:
        if plan.output_directory is None:
            return Job(source, get_output_path(source, tag) if source.name else source)
        target = get_output_path(source, "") if source.name else source
        return Job(source, plan.output_directory / target.relative_to(root))

    named_files = {Path(argument) for argument in inputs if is_file_argument(argument)}
    # A shell's *.jpg also lists the outputs that are beside their inputs.
    sibling_outputs = {
        get_output_path(path, tag) for path in named_files for tag in (OUTPUT_TAG, CROP_TAG)
    }
    jobs: dict[str, Job] = {}
    for argument in inputs:
        path = Path(argument)
        if path not in named_files:
            scan = scan_argument(argument)
            _select_originals(scan, plan)
            if not scan.files and not scan.errors:
                scan.omissions[path] = "no image matches"
        elif path in sibling_outputs and _is_replaceable(path):
            scan = Scan(path.parent, omissions={path: "an earlier output"})
        else:
            scan = Scan(path.parent, [path])
        plan.omissions |= scan.omissions
        plan.failures |= {make_job(path, scan.root): text for path, text in scan.errors.items()}
        directories = {scan.root, *(source.parent for source in scan.files)}
        plan.input_directories |= set(map(get_file_identity, directories))
        for source in scan.files:
            jobs.setdefault(str(source.absolute()), make_job(source, scan.root))
    plan.jobs = list({_get_job_key(job): job for job in jobs.values()}.values())
    for job in plan.jobs:
        plan.omissions.pop(job.source, None)
    _remove_empty_targets(plan)


def _get_job_key(job: Job) -> Hashable:
    return get_file_identity(job.source), os.path.realpath(job.target)


def _select_originals(scan: Scan, plan: Plan) -> None:
    """Move the auxiliary files and earlier outputs from ``scan.files`` to ``scan.omissions``.

    If unblur wrote all the files, the user is asking for a second pass, and they are inputs.
    """
    auxiliary_identities = set(map(get_file_identity, plan.auxiliary_files))
    for path in [*scan.files, *scan.omissions]:
        if get_file_identity(path) in auxiliary_identities:
            scan.omissions[path] = "the PSF, mask or prior"
    images = [path for path in scan.files if path not in scan.omissions]
    contents = {path: record.get("content") for path in images if (record := load_provenance(path))}
    outputs = [
        path
        for path, content in contents.items()
        if len(contents) < len(images)
        or content != "image"
        or _has_output_location(path, scan.root, plan)
    ]
    scan.omissions |= dict.fromkeys(outputs, "an earlier output")
    scan.files = [path for path in images if path not in scan.omissions]


def _has_output_location(path: Path, root: Path, plan: Plan) -> bool:
    """Whether ``path`` has an output's name, or is in an output directory below ``root``."""
    directory = plan.output_directory
    return OUTPUT_TAG in path.suffixes or (
        directory is not None
        and is_inside(directory, {get_file_identity(root)})
        and is_inside(path, {get_file_identity(directory)})
    )


def is_empty_file(path: Path) -> bool:
    return os.path.isfile(path) and not os.path.getsize(path)


def _is_replaceable(path: Path) -> bool:
    return is_empty_file(path) or load_provenance(path) is not None


def _remove_empty_targets(plan: Plan) -> None:
    """An empty file at another job's output path is a failed output, not an input."""
    targets = {get_file_identity(job.target): job for job in plan.jobs}
    plan.jobs = [
        job
        for job in plan.jobs
        if not is_empty_file(job.source) or targets.get(get_file_identity(job.source), job) is job
    ]


def _reject_input_targets(plan: Plan) -> None:
    """Fail each job whose output path holds an input, and that input's own job.

    The latter may be an output that has lost its provenance, which must not be restored twice.
    """
    auxiliary_identities = set(map(get_file_identity, plan.auxiliary_files))
    jobs_by_source = {get_file_identity(job.source): job for job in plan.jobs}
    for job in plan.jobs:
        identity = get_file_identity(job.target)
        other = jobs_by_source.get(identity)
        if other is None and identity not in auxiliary_identities:
            continue
        message = f"{job.target} is an input, which is never overwritten; choose another -o"
        if other is not None and other is not job and load_provenance(other.source) is None:
            message += ", or delete it if it is an output of unblur 0.4.1 or earlier"
            plan.failures.setdefault(
                other, f"{other.source} is not restored, as it is the output path of {job.source}"
            )
        plan.failures[job] = message
    plan.jobs = [job for job in plan.jobs if job not in plan.failures]


def check_distinct_targets(jobs: Iterable[Job]) -> None:
    """Raise ``ValueError`` if two jobs may write the same file."""
    jobs_by_target: dict[str, Job] = {}
    for job in jobs:
        other = jobs_by_target.setdefault(os.path.realpath(job.target).casefold(), job)
        # Names that differ only in case can share a disk if their sources already do.
        are_siblings = (
            other.source.parent == job.source.parent
            and other.source != job.source
            and os.path.realpath(other.target) != os.path.realpath(job.target)
        )
        if other is not job and not are_siblings:
            raise ValueError(
                f"{other.source} and {job.source} would both be written to {job.target}"
            )
