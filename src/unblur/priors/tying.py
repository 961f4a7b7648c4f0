"""Weight tying that makes the network equivariant to 90° rotations (Cohen and Welling 2016).

Hidden channels come in groups of four, one for each rotation. One of every four tied weights is
free, and determines the other three. Functions take a weight with its name in the state dict.
"""

from collections.abc import Mapping

import torch
from torch import Tensor


def _is_tied_layer(name: str, weight: Tensor) -> bool:
    return weight.ndim == 4 or "modulation" in name or "tail" in name


def _get_group_permutation(count: int) -> Tensor:
    return torch.arange(count).view(-1, 4).roll(1, 1).flatten()


def _get_cell_permutation(count: int) -> Tensor:
    """For channels that are the pixels of 2×2 cells."""
    return torch.arange(count).view(-1, 2, 2).rot90(1, (1, 2)).flatten()


def _get_row_permutation(name: str, count: int) -> Tensor:
    if "tail" in name:
        return _get_cell_permutation(count)
    if "upsample" in name:  # rows are a cell's pixel, then a channel
        return _get_group_permutation(count).view(4, -1)[_get_cell_permutation(4)].flatten()
    return _get_group_permutation(count)


def _get_column_permutation(name: str, count: int) -> Tensor:
    if "head" not in name:
        return _get_group_permutation(count)
    columns = _get_cell_permutation(count)
    columns[12:16] = torch.arange(12, 16)  # the low-pass colours and the constant are invariant
    return columns


def _get_free_rows(name: str, count: int) -> slice:
    return slice(count // 4) if "upsample" in name else slice(0, None, 4)


def get_free_weight(name: str, weight: Tensor) -> Tensor:
    return weight[_get_free_rows(name, len(weight))] if _is_tied_layer(name, weight) else weight


def expand_weight(name: str, free: Tensor) -> Tensor:
    """The tied weight whose free part is ``free``, a CPU tensor."""
    if not _is_tied_layer(name, free):
        return free
    count = 4 * len(free)
    rows = [torch.arange(count)[_get_free_rows(name, count)]]
    destinations = _get_row_permutation(name, count).argsort()
    for _ in range(3):
        rows.append(destinations[rows[-1]])
    order = torch.cat(rows).argsort()
    if free.ndim < 4:
        return free[order % len(free)]
    # Rotating one filter's indices, then gathering once, is faster than rotating every filter.
    indices = [torch.arange(free[0].numel()).view(free.shape[1:])]
    columns = _get_column_permutation(name, free.shape[1])
    for _ in range(3):
        indices.append(indices[-1][columns].rot90(1, (1, 2)))
    channels_last = torch.stack(indices).permute(0, 2, 3, 1)
    filters = free.flatten(1).gather(1, channels_last.flatten().expand(len(free), -1))
    filters = filters.view(count, *channels_last.shape[1:])
    return filters.index_select(0, order % len(free) * 4 + order // len(free)).permute(0, 3, 1, 2)


def tie_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Overwrite three of every four weights with rotated copies of the fourth."""
    return {name: expand_weight(name, get_free_weight(name, w)) for name, w in weights.items()}


def are_weights_tied(weights: Mapping[str, Tensor]) -> bool:
    if any(len(w) % 4 for name, w in weights.items() if _is_tied_layer(name, w)):
        return False
    on_cpu = {name: weight.cpu() for name, weight in weights.items()}
    return all(torch.equal(tied, on_cpu[name]) for name, tied in tie_weights(on_cpu).items())
