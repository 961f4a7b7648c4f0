"""Each ``formatN`` file is an untied random prior, written with its outputs by its own release."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from unblur.operators.problem import build_problem
from unblur.priors.checkpoint import BUNDLED_PATH, load_network, read_metadata, save_network
from unblur.priors.network import NetworkConfig
from unblur.solvers.unrolled import UnrolledSolver
from unblur.training.architecture import create_network, create_sampler, extend_network

CPU = torch.device("cpu")
FIXTURE_DIRECTORY = Path(__file__).parent


def copy_with_metadata(source, target, **changes):
    save_file(load_file(source), target, read_metadata(source) | changes)
    return target


def test_bundled_prior_is_small_tied_and_half_precision():
    assert BUNDLED_PATH.stat().st_size < 8e6
    assert {weight.dtype for weight in load_file(BUNDLED_PATH).values()} == {torch.float16}
    metadata = read_metadata(BUNDLED_PATH)
    assert (metadata["version"], metadata["tied"]) == ("4", "true")


@pytest.mark.parametrize("version", [1, 2, 3])
@torch.no_grad()
def test_migration_preserves_outputs(tmp_path, version):
    expected = load_file(FIXTURE_DIRECTORY / f"format{version}-answer.safetensors")
    migrated = load_network(FIXTURE_DIRECTORY / f"format{version}.safetensors", CPU)
    save_network(migrated, tmp_path / "saved.safetensors")
    for network in (migrated, load_network(tmp_path / "saved.safetensors", CPU)):
        network.compute_dtype = torch.float32
        torch.testing.assert_close(network(expected["x"], 0.1), expected["answer"])
        assert (network.is_solver_trained, network.step_counts) == (True, [3, 4, 0])
        assert not network.config.has_error_head
        if version > 1:
            problem = build_problem(expected["x"], torch.ones(3, 3) / 9, 0.05, periodic=True)
            *_, estimate = UnrolledSolver(network).iterate(problem)
            torch.testing.assert_close(estimate.image, expected["restored"], atol=1e-4, rtol=0)


def test_migration_gives_a_stage_1_prior_only_a_denoiser(tmp_path):
    source = FIXTURE_DIRECTORY / "format2.safetensors"
    expected = load_file(FIXTURE_DIRECTORY / "format2-answer.safetensors")
    network = load_network(copy_with_metadata(source, tmp_path / "p", tuned="false"), CPU)
    network.compute_dtype = torch.float32
    assert (len(network.stages), network.is_solver_trained) == (1, False)
    torch.testing.assert_close(network(expected["x"], 0.1), expected["answer"])


def test_save_network_stores_a_quarter_of_tied_weights_and_the_sampler(tmp_path):
    network = extend_network(create_network(NetworkConfig((8, 12), (1,), ()), 0), deeper=False)
    network.sampler = create_sampler(network)
    save_network(network, path := tmp_path / "p.safetensors", torch.float32)
    assert load_file(path)["sampler.upsample.0.weight"].shape == (8, 12, 1, 1)
    random_state = torch.get_rng_state()
    loaded = load_network(path, CPU)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert (loaded.config, loaded.sampler.config) == (network.config, network.sampler.config)
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("source", [BUNDLED_PATH, FIXTURE_DIRECTORY / "format3.safetensors"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": "5"}, "format 5.*upgrade"),
        ({"format": "pt"}, "not written by"),
        ({"architecture": '{"widths": [8, 8, 8, 8]}'}, "do not match"),
        ({"architecture": "{"}, "do not match"),
    ],
)
def test_load_network_rejects_invalid_metadata(tmp_path, source, changes, message):
    with pytest.raises(ValueError, match=message):
        load_network(copy_with_metadata(source, tmp_path / "p.safetensors", **changes), CPU)
