"""Camera shake as one smooth curve of poses, which ties the PSFs of a whole image together.

A pose is a translation and a small roll about the image's centre, which moves each point along
its tangent (Gupta et al. 2010; Hirsch et al. 2011).
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from unblur.psf.field import PsfField

HARMONIC_COUNT = 6
POSES_PER_PIXEL = 8  # of the trajectory's amplitude
LENS_SIGMA = 0.45  # pixels; rendering needs some width
MAX_NODE_DIFFERENCE = 1.3  # pixels between the paths of adjacent nodes; more blurs their blend
MIN_NODE_COUNT, MAX_NODE_COUNT = 4, 12  # along the longer side


@dataclass(frozen=True)
class Trajectory:
    """A cosine series in time, with a mean of zero so that the restored image does not move."""

    coefficients: Tensor  # 3×HARMONIC_COUNT pixels: down, right, and roll at the corners
    image_shape: tuple[int, int]
    lens_sigma: float = LENS_SIGMA

    @property
    def roll_amplitude(self) -> float:
        """How far the roll moves the image's corners."""
        return float((self.coefficients[2] @ get_time_basis(32)).abs().max())

    def reflect(self) -> "Trajectory":
        return replace(self, coefficients=-self.coefficients)

    def rescale(self, image_shape: tuple[int, int]) -> "Trajectory":
        factor = max(image_shape) / max(self.image_shape)
        return Trajectory(factor * self.coefficients, image_shape, factor * self.lens_sigma)

    def render_field(self, max_node_count: int = MAX_NODE_COUNT) -> PsfField:
        node_count = 1.6 * self.roll_amplitude / MAX_NODE_DIFFERENCE
        node_count = min(max(node_count, MIN_NODE_COUNT), max_node_count)
        grid_shape = get_grid_shape(self.image_shape, node_count)
        basis = get_time_basis(32 + int(POSES_PER_PIXEL * self.coefficients.norm()))
        axes = zip(grid_shape, self.image_shape, strict=True)
        nodes = torch.cartesian_prod(*((torch.arange(n) + 0.5) * size / n for n, size in axes))
        paths = compute_pose_maps(nodes, self.image_shape) @ self.coefficients @ basis
        profiles = []
        for positions in paths.unbind(1):
            radius = math.ceil(positions.abs().max() + 2.5 * self.lens_sigma)
            distance = torch.arange(-radius, radius + 1)[:, None] - positions[:, None]
            profiles.append((-0.5 * (distance / self.lens_sigma) ** 2).clamp(min=-30).softmax(1))
        psfs = profiles[0] @ profiles[1].mT / basis.shape[1]
        return PsfField.from_grid(np.asarray(psfs.unflatten(0, grid_shape)), self.image_shape)


def get_grid_shape(image_shape: tuple[int, int], node_count: float) -> tuple[int, int]:
    """Of about square cells, with ``node_count`` along the longer side."""
    rows, columns = (max(2, round(node_count * n / max(image_shape))) for n in image_shape)
    return rows, columns


def compute_pose_maps(points: Tensor, image_shape: tuple[int, int]) -> Tensor:
    """K×2×3: from a pose to the displacement at each of K×2 ``points``, as row and column."""
    y, x = (points - torch.tensor(image_shape) / 2).T
    tangents = torch.stack([x, -y], 1) * 2 / math.hypot(*image_shape)
    return torch.cat([torch.eye(2).expand(len(y), 2, 2), tangents[..., None]], 2)


def get_time_basis(pose_count: int) -> Tensor:
    """HARMONIC_COUNT×pose_count."""
    time = (torch.arange(pose_count) + 0.5) / pose_count
    return (torch.pi * torch.arange(1, HARMONIC_COUNT + 1)[:, None] * time).cos()
