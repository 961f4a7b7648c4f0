"""The periodic grid that solvers work on, and the position of the measured frame in it."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from unblur.core.fourier import Shape, get_fft_length


@dataclass(frozen=True)
class Canvas:
    """With open borders, margins hold the scene outside the frame that the blur mixes into it."""

    frame_shape: Shape
    margins: tuple[tuple[int, int], ...]  # before and after the frame, on each spatial axis

    @classmethod
    def for_frame(cls, frame_shape: Shape, psf_shape: Shape, periodic: bool = False) -> "Canvas":
        margins = (
            (0, 0) if periodic else (radius, get_fft_length(length + 2 * radius) - length - radius)
            for length, radius in zip(frame_shape, (n // 2 for n in psf_shape), strict=True)
        )
        return cls(tuple(frame_shape), tuple(margins))

    @property
    def shape(self) -> Shape:
        return tuple(n + sum(m) for n, m in zip(self.frame_shape, self.margins, strict=True))

    def crop(self, x: Tensor) -> Tensor:
        """The frame's part of a tensor on the canvas."""
        for axis, length in enumerate(self.frame_shape, -len(self.frame_shape)):
            x = x.narrow(axis, self.margins[axis][0], length)
        return x

    def pad(self, frame: Tensor, value: float = 0.0) -> Tensor:
        """A frame on the canvas, with ``value`` in the margins."""
        return F.pad(frame, self._padding, value=value)

    def extend(self, frame: Tensor) -> Tensor:
        """A frame on the canvas, with its border replicated into the margins."""
        return F.pad(frame, self._padding, "replicate")

    @property
    def _padding(self) -> list[int]:
        return [width for pair in reversed(self.margins) for width in pair]
