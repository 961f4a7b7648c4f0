"""The meaning of an array's axes, and the channel groups that are restored independently."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unblur.core.options import ChannelAxis

MAX_COLOUR_CHANNELS = 4


@dataclass(frozen=True)
class AxisLayout:
    """Maps an array to and from the canonical order: stack axes…, channels, [Z,] Y, X."""

    shape: tuple[int, ...]  # canonical
    channel_axis: int | None  # in the original array
    colour: bool  # grey or RGB, with optional alpha last; otherwise the channels are unrelated
    depth_axis: int | None = None  # in the original array; None unless it holds volumes

    @classmethod
    def from_shape(
        cls,
        shape: tuple[int, ...],
        channel_axis: ChannelAxis,
        colour: bool | None,
        psf_count: int = 1,
    ) -> "AxisLayout":
        """Interpret ``shape`` as ``unblur.restore`` documents, given ``psf_count`` PSFs."""
        if len(shape) < 2 or 0 in shape:
            raise ValueError(f"an image needs rows and columns, but its shape is {shape}")
        if channel_axis == "auto":
            channel_axis = _infer_channel_axis(shape, psf_count)
        if channel_axis is None and psf_count > 1 and len(shape) == 3:
            channel_axis, colour = 0, False
        if channel_axis is None:
            return cls((*shape[:-2], 1, *shape[-2:]), None, False)
        if len(shape) < 3 or not -len(shape) <= channel_axis < len(shape):
            raise ValueError(f"channel_axis {channel_axis} does not fit the shape {shape}")
        other_lengths, axis = list(shape), channel_axis % len(shape)
        count = other_lengths.pop(axis)
        if colour is None:
            is_last = axis == len(shape) - 1
            colour = count == 3 or (count <= MAX_COLOUR_CHANNELS and is_last and psf_count != count)
        if colour and count > MAX_COLOUR_CHANNELS:
            raise ValueError(f"colour has at most {MAX_COLOUR_CHANNELS} channels, not {count}")
        return cls((*other_lengths[:-2], count, *other_lengths[-2:]), axis, colour)

    @classmethod
    def from_volume_shape(
        cls,
        shape: tuple[int, ...],
        channel_axis: ChannelAxis,
        colour: bool | None,
        depth_axis: int | None,
        psf_count: int = 1,
    ) -> "AxisLayout":
        """Interpret ``shape`` as volumes. ``depth_axis`` defaults to the last stack axis.

        The result has no ``depth_axis`` if there is no stack axis, as for H×W×3.
        """
        if channel_axis == "auto":
            channel_axis = -1 if len(shape) > 2 and shape[-1] <= MAX_COLOUR_CHANNELS else None
        if channel_axis is None and psf_count > 1 and len(shape) == 4:
            channel_axis = 1 if depth_axis in (0, -4) else 0
        layout = cls.from_shape(shape, channel_axis, bool(colour))
        stack_axes = [axis for axis in range(len(shape)) if axis != layout.channel_axis][:-2]
        if not stack_axes:
            return layout
        if depth_axis is None:
            depth_axis = next((a for a in stack_axes[::-1] if shape[a] > 1), stack_axes[-1])
        depth_axis += len(shape) * (depth_axis < 0)
        if depth_axis not in stack_axes:
            raise ValueError(
                f"depth_axis {depth_axis} is not among the stack axes {stack_axes} of shape {shape}"
            )
        stack_shape = [shape[axis] for axis in stack_axes if axis != depth_axis]
        canonical = (*stack_shape, layout.shape[-3], shape[depth_axis], *layout.shape[-2:])
        return replace(layout, shape=canonical, depth_axis=depth_axis)

    @property
    def canonical_channel_axis(self) -> int:
        return -3 if self.depth_axis is None else -4

    @property
    def stack_shape(self) -> tuple[int, ...]:
        return self.shape[: self.canonical_channel_axis]

    @property
    def spatial_shape(self) -> tuple[int, ...]:
        return self.shape[self.canonical_channel_axis + 1 :]

    @property
    def alpha_index(self) -> tuple[Any, ...]:
        """Selects the alpha channel of a canonical array, or no channel."""
        return (..., slice(self.channel_count, None), *[slice(None)] * len(self.spatial_shape))

    @property
    def has_alpha(self) -> bool:
        return self.colour and self.shape[self.canonical_channel_axis] % 2 == 0

    @property
    def channel_count(self) -> int:
        """The number of restored channels, which excludes alpha."""
        return self.shape[self.canonical_channel_axis] - self.has_alpha

    def to_canonical(self, image: Any) -> Any:
        """A view of a NumPy or Dask array in the canonical shape."""
        image = image[..., None, :, :] if self.channel_axis is None else image
        return np.moveaxis(image, *self._get_axis_mapping())

    def from_canonical(self, image: Any) -> Any:
        image = np.moveaxis(image, *self._get_axis_mapping()[::-1])
        return image[..., 0, :, :] if self.channel_axis is None else image

    def _get_axis_mapping(self) -> tuple[list[int], list[int]]:
        """The original and canonical axes that move. A missing channel axis is inserted at -3."""
        channel_axis = -3 if self.channel_axis is None else self.channel_axis
        if self.depth_axis is None:
            return [channel_axis], [-3]
        return [channel_axis, self.depth_axis], [-4, -3]

    def mask_to_canonical(self, mask: Any, image_shape: tuple[int, ...]) -> Any:
        """Broadcast a mask of ``image_shape``, or of that without channels or stack axes."""
        if mask.shape == image_shape:
            return self.to_canonical(mask)
        if mask.shape == tuple(n for a, n in enumerate(image_shape) if a != self.channel_axis):
            mask = self.to_canonical(mask[(*[slice(None)] * (self.channel_axis or 0), None)])
        elif mask.shape not in (self.shape[-2:], self.spatial_shape):
            raise ValueError(
                f"the mask's shape {mask.shape} does not fit the image's, {image_shape}"
            )
        return np.broadcast_to(mask, self.shape)

    def iterate_groups(self, separate: bool = False) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """For each grey or RGB group, its first channel and its index in canonical order.

        With ``separate``, every channel is a group of its own.
        """
        group_size = self.channel_count if self.colour and not separate else 1
        for stack_index in np.ndindex(self.stack_shape):
            for channel in range(0, self.channel_count, group_size):
                yield channel, (*stack_index, slice(channel, channel + group_size))


def _infer_channel_axis(shape: tuple[int, ...], psf_count: int) -> int | None:
    if len(shape) == 2:
        return None
    *_, first, second, last = shape
    if last <= MAX_COLOUR_CHANNELS:
        return -1
    # The two axes before the last look more like an image's than the last two do.
    if 2 * last < min(first, second) or first == second != last:
        if psf_count == last:
            return -1
        if psf_count != first:
            raise ValueError(
                f"the shape {shape} is ambiguous: give channel_axis=-1 (--channel-axis -1) if it "
                f"has {last} channels, or channel_axis=None (--channel-axis none) if it is a "
                f"stack of {second}×{last} planes"
            )
    return None
