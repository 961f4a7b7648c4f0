"""Blur that varies over an image: PSFs at the nodes of a grid, interpolated bilinearly."""

from dataclasses import dataclass, replace

import numpy as np

from unblur.core.arrays import Array
from unblur.psf.geometry import trim_psf


@dataclass(frozen=True, eq=False)
class PsfField:
    """The PSF at node ``(i, j)`` is ``psfs[labels[i, j]]``.

    The nodes are the centres of equal cells that cover an image of ``shape``. Either each has its
    own PSF, or label 0 is the identity and marks the regions that stay unchanged.
    """

    psfs: Array  # K×h×w, each of odd size and unit sum
    labels: Array  # rows×columns
    shape: tuple[int, int]
    origin: tuple[int, int] = (0, 0)  # of the pixels to restore, within that image
    is_cropped: bool = False

    @classmethod
    def from_grid(cls, grid: Array, shape: tuple[int, int]) -> "PsfField":
        """From rows×columns×h×w PSFs."""
        labels = np.arange(grid.shape[0] * grid.shape[1]).reshape(grid.shape[:2])
        return cls(grid.reshape(-1, *grid.shape[2:]), labels, shape)

    @property
    def is_sharp(self) -> Array:
        """For each PSF, whether it marks the sharp regions."""
        has_sharp_regions = (
            np.count_nonzero(self.psfs[0]) == 1 and len(self.psfs) != self.labels.size
        )
        return np.asarray((np.arange(len(self.psfs)) == 0) & has_sharp_regions)

    @property
    def principal_psf(self) -> Array:
        """The PSF of the blurred node nearest to the centre."""
        return trim_psf(self.psfs[self.labels.flat[self._central_distances.argmin()]])

    @property
    def principal_nodes(self) -> Array:
        """Where ``principal_psf`` holds, or nearly so: its subject, or the centre of a roll."""
        distances = self._central_distances
        if self.is_sharp.any():
            return np.asarray(self.labels == self.labels.flat[distances.argmin()])
        return np.asarray(distances <= distances.min() + 1.5)

    @property
    def _central_distances(self) -> Array:
        rows, columns = (np.arange(count) - (count - 1) / 2 for count in self.labels.shape)
        return np.asarray(
            np.where(self.is_sharp[self.labels], np.inf, np.hypot(rows[:, None], columns))
        )

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """Raise unless the field is for an image of H×W ``shape``, or for a crop of one."""
        if not (self.is_cropped or self.shape == tuple(shape)):
            raise ValueError(
                f"the field of PSFs is for an image of {self.shape[1]}×{self.shape[0]} pixels, "
                f"not {shape[1]}×{shape[0]}"
            )

    def to_grid(self) -> Array:
        """The PSF of every node, rows×columns×h×w."""
        return np.asarray(self.psfs[self.labels])

    def move_origin(self, top: int, left: int) -> "PsfField":
        """The field for a crop that starts at row ``top`` and column ``left``."""
        origin = (self.origin[0] + top, self.origin[1] + left)
        return replace(self, origin=origin, is_cropped=True)

    def interpolate_nodes(self, values: Array, shape: tuple[int, ...]) -> Array:
        """From …×rows×columns ``values`` at the nodes to the pixels of ``shape`` at ``origin``."""
        rows, columns = self._get_node_slices(shape)
        values = values[..., rows, columns].astype(np.float32)
        for axis, nodes in ((1, columns), (0, rows)):  # the larger step copies whole rows
            positions = self._get_positions(axis, shape[axis]) - nodes.start
            low = positions.astype(int)
            steps = np.diff(values, axis=axis - 2, append=np.float32(0)).take(low, axis - 2)
            steps *= (positions - low).astype(np.float32).reshape(-1, *[1] * (1 - axis))
            values = np.add(steps, values.take(low, axis - 2), out=steps)
        return values

    def compute_weights(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """The PSFs other than the identity that apply to ``shape``, and their K×H×W weights."""
        used = np.unique(self.labels[self._get_node_slices(shape)])
        used = used[~self.is_sharp[used]]
        weights = self.interpolate_nodes(self.labels == used[:, None, None], shape)
        return self.psfs[used], weights

    def _get_positions(self, axis: int, length: int) -> Array:
        """Of the pixels, in units of nodes."""
        count, pixels = self.labels.shape[axis], self.origin[axis] + np.arange(length)
        return np.asarray((pixels + 0.5) * count / self.shape[axis] - 0.5).clip(0, count - 1)

    def _get_node_slices(self, shape: tuple[int, ...]) -> tuple[slice, ...]:
        positions = (self._get_positions(axis, shape[axis]) for axis in (0, 1))
        return tuple(slice(int(p[0]), int(np.ceil(p[-1])) + 1) for p in positions)
