"""The file format of unblur's priors: safetensors, with the architecture in its metadata."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from unblur.core.devices import get_compute_dtype
from unblur.io.atomic import write_atomically
from unblur.priors.migrations import migrate_prior
from unblur.priors.network import NetworkConfig, UNet, build_network
from unblur.priors.tying import are_weights_tied, expand_weight, get_free_weight

FORMAT_NAME, FORMAT_VERSION = "unblur-prior", 4
SAMPLER_PREFIX = "sampler."
BUNDLED_PATH = Path(__file__).with_name("bundled.safetensors")
TEACHER_PATH = BUNDLED_PATH.with_name("teacher.safetensors")  # wider, and better on text


def save_network(
    network: UNet, path: Path, dtype: torch.dtype = torch.float16, **extra_metadata: str
) -> None:
    """Write ``network`` in the current format. Of tied weights, only the free ones are stored."""
    weights = {name: weight.to("cpu", dtype) for name, weight in network.state_dict().items()}
    if is_tied := are_weights_tied(weights):
        weights = {name: get_free_weight(name, weight) for name, weight in weights.items()}
    metadata = {
        "format": FORMAT_NAME,
        "version": str(FORMAT_VERSION),
        "architecture": json.dumps(asdict(network.config)),
        "tied": json.dumps(is_tied),
        "tuned": json.dumps(network.is_solver_trained),
        "steps": json.dumps(network.step_counts),
    }
    if network.sampler is not None:
        metadata["sampler"] = json.dumps(asdict(network.sampler.config))
    content = save({name: w.contiguous() for name, w in weights.items()}, metadata | extra_metadata)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def read_metadata(path: Path) -> dict[str, str]:
    try:
        with safe_open(path, "pt") as file:
            metadata: dict[str, str] = file.metadata() or {}
    except SafetensorError as error:
        raise ValueError(f"{path} is not a readable safetensors file ({error})") from error
    if metadata.get("format") != FORMAT_NAME:
        raise ValueError(f"{path} was not written by `unblur train`")
    if metadata.get("version") not in [str(number) for number in range(1, FORMAT_VERSION + 1)]:
        raise ValueError(
            f"{path} has prior format {metadata.get('version')}, and this version reads formats "
            f"1 to {FORMAT_VERSION}; upgrade unblur"
        )
    return metadata


def load_network(path: Path, device: torch.device) -> UNet:
    """Read a prior of any format, with float32 weights."""
    metadata = read_metadata(path)
    try:
        network = _build_stored_network(metadata, load_file(path))
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{path}: the weights do not match the stated architecture") from error
    return move_network(network, device)


def move_network(network: UNet, device: torch.device) -> UNet:
    """Move ``network`` to ``device``, in the memory format and compute dtype fastest there."""
    for module in (network, network.sampler):
        if module is not None:
            module.compute_dtype = get_compute_dtype(device)
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def _build_stored_network(metadata: dict[str, str], stored: dict[str, Tensor]) -> UNet:
    weights = {name: weight.float() for name, weight in stored.items()}
    if json.loads(metadata.get("tied", "false")):
        weights = {name: expand_weight(name, free) for name, free in weights.items()}
    version, is_solver_trained = int(metadata["version"]), json.loads(metadata["tuned"])
    sampler_weights = {
        name.removeprefix(SAMPLER_PREFIX): weights.pop(name)
        for name in stored
        if name.startswith(SAMPLER_PREFIX)
    }
    if version < FORMAT_VERSION:
        architecture = json.loads(metadata["architecture"])
        network = build_network(*migrate_prior(version, architecture, weights, is_solver_trained))
    else:
        network = build_network(_parse_config(metadata["architecture"]), weights)
    if sampler_weights:
        network.sampler = build_network(_parse_config(metadata["sampler"]), sampler_weights)
    network.is_solver_trained = is_solver_trained
    network.step_counts = [*json.loads(metadata["steps"]), 0][:3]  # formats 1 to 3 count two stages
    return network


def _parse_config(text: str) -> NetworkConfig:
    fields = json.loads(text)
    fields |= {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
    return NetworkConfig(**fields)
