"""Parsing option values. A value that is wrong whatever the files hold is a ``UsageError``."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from unblur.core.optics import Optics, VoxelSize
from unblur.core.options import ChannelAxis

MAX_PORT = 65535
MIN_VOXEL_LENGTH = 1  # nanometres; a smaller value is probably in micrometres


class UsageError(ValueError):
    """A malformed option value or combination of options; the exit status is 2."""


@contextmanager
def report_as_usage_error() -> Iterator[None]:
    """Convert the ``ValueError`` of a block that validates option values."""
    try:
        yield
    except ValueError as error:
        raise UsageError(str(error)) from error


def parse_numbers(text: str, option: str, example: str) -> list[float]:
    """Parse one or more finite numbers, separated by commas or spaces."""
    try:
        numbers = [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        numbers = []
    if not numbers or not all(map(math.isfinite, numbers)):
        raise UsageError(f"{option} must be numbers, as in {option} {example}, not {text!r}")
    return numbers


def parse_box(text: str, option: str) -> tuple[int, int, int, int]:
    numbers = parse_numbers(text, option, "LEFT,TOP,WIDTH,HEIGHT")
    are_pixel_counts = all(number >= 0 and number.is_integer() for number in numbers)
    if len(numbers) != 4 or not are_pixel_counts or 0 in numbers[2:]:
        raise UsageError(
            f"{option} must be LEFT,TOP,WIDTH,HEIGHT, as non-negative integers with a size above "
            f"0, not {text!r}"
        )
    left, top, width, height = map(int, numbers)
    return left, top, width, height


def parse_region(text: str) -> tuple[int, int, int, int] | str:
    """A box, or else the path of a mask."""
    is_box = re.fullmatch(r"[-+\d\s,.]*", text) and not os.path.isfile(text)
    return parse_box(text, "--region") if is_box else text


def parse_voxel_size(text: str) -> VoxelSize:
    numbers = parse_numbers(re.sub("[x×]", ",", text), "--voxel-size", "200,65,65")
    if len(numbers) != 3 or min(numbers) < MIN_VOXEL_LENGTH:
        raise UsageError(
            f"--voxel-size must be Z,Y,X in nanometres, each at least {MIN_VOXEL_LENGTH}, as in "
            f"200,65,65, not {text!r}"
        )
    z, y, x = numbers
    return z, y, x


def parse_channel_axis(text: str | None) -> ChannelAxis:
    if text is None or text == "auto":
        return "auto"
    try:
        return None if text.lower() == "none" else int(text)
    except ValueError:
        raise UsageError(f"--channel-axis must be an integer or none, not {text!r}") from None


def check_psf_specs(psfs: Iterable[str]) -> None:
    """Validate those of ``psfs`` that look like specs. A missing file is not a usage error."""
    from unblur.psf.loading import load_psf
    from unblur.psf.optical_specs import apply_spec, check_optics, is_optical_spec

    for psf in psfs:
        if not os.path.lexists(psf) and re.fullmatch(r"\s*(\w{2,}\s*:.*|\w*)\s*", psf):
            with report_as_usage_error():
                if is_optical_spec(psf):
                    check_optics(apply_spec(psf, Optics()))
                else:
                    load_psf(psf)


def check_device_name(name: str | None) -> None:
    """Validate the syntax only: an unavailable device is not a usage error."""
    if name is not None:
        import torch

        try:
            torch.device(name)
        except RuntimeError:
            raise UsageError(f"--device must be like cpu, cuda:0 or mps, not {name!r}") from None


def check_scheduler_address(address: str | None) -> None:
    if address and not address.startswith("inproc://"):
        match = re.fullmatch(r"\S*:(\d+)/?", address)
        if not match or int(match[1]) > MAX_PORT:
            raise UsageError(f"--scheduler must be like tcp://HOST:8786, not {address!r}")
