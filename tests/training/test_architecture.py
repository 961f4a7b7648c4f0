from dataclasses import replace

import pytest
import torch

from unblur.operators.problem import build_problem
from unblur.priors.network import NetworkConfig, UNet
from unblur.priors.tying import are_weights_tied, tie_weights
from unblur.solvers.unrolled import UnrolledSolver
from unblur.training.architecture import DEEP_SOLVER_DEPTHS, create_network, extend_network

CONFIG = NetworkConfig((8, 12, 16), (1, 1), (1,), (1, 2, 1, 2, 3, 1), expansion=2)


def create_random_network(**changes):
    network, generator = UNet(replace(CONFIG, **changes)), torch.Generator().manual_seed(0)
    for parameter in network.requires_grad_(False).parameters():
        parameter.copy_(0.05 * torch.randn(parameter.shape, generator=generator))
    return network


def restore_rotated(network, rotation_count=0, channel_count=3):
    y = torch.rand(1, channel_count, 16, 24, generator=torch.Generator().manual_seed(0))
    problem = build_problem(y.rot90(rotation_count, (2, 3)), torch.ones(1, 1), 0.05, periodic=True)
    *_, estimate = UnrolledSolver(network).iterate(problem)
    return estimate.image.rot90(-rotation_count, (2, 3))


@pytest.mark.parametrize(("channel_count", "projection_size"), [(1, 1), (3, 1), (3, 3)])
def test_tie_weights_makes_the_solver_rotation_equivariant(channel_count, projection_size):
    network = create_random_network(projection_size=projection_size, has_error_head=True)

    def measure_asymmetry():
        upright, rotated = (restore_rotated(network, count, channel_count) for count in (0, 1))
        return (upright - rotated).abs().max()

    assert not are_weights_tied(network.state_dict())
    assert measure_asymmetry() > 1e-2
    network.load_state_dict(tie_weights(network.state_dict()))
    assert are_weights_tied(network.state_dict())
    assert measure_asymmetry() < 1e-4


@pytest.mark.parametrize("deeper", [False, True])
def test_extend_network_preserves_outputs_and_ties(deeper):
    network = create_random_network()
    network.load_state_dict(tie_weights(network.state_dict()))
    extended = extend_network(network, deeper)
    solver_depths = DEEP_SOLVER_DEPTHS if deeper else CONFIG.stage_depths[1:]
    assert extended.config.stage_depths[1:-1] == solver_depths
    assert extended.config.has_error_head
    assert are_weights_tied(extended.state_dict())
    torch.testing.assert_close(restore_rotated(extended), restore_rotated(network))
    repeated = extend_network(extended, deeper)  # as in a resumed run
    torch.testing.assert_close(repeated.state_dict(), extended.state_dict(), atol=0, rtol=0)


def test_create_network_depends_only_on_its_seed():
    random_state = torch.get_rng_state()
    first, repeated, other = (create_network(CONFIG, seed).state_dict() for seed in (0, 0, 1))
    assert torch.equal(torch.get_rng_state(), random_state)
    torch.testing.assert_close(first, repeated)
    assert not torch.equal(first["upsample.0.weight"], other["upsample.0.weight"])
    assert are_weights_tied(first)
