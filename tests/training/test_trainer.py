from contextlib import closing

import pytest
import torch
from skimage import data
from torch.utils._python_dispatch import TorchDispatchMode

from unblur.priors.checkpoint import move_network
from unblur.priors.network import NetworkConfig
from unblur.training import discriminator
from unblur.training.adversarial import AdversarialTrainer
from unblur.training.architecture import create_network, create_sampler, extend_network
from unblur.training.batches import Simulator
from unblur.training.crops import CropSampler
from unblur.training.losses import compute_calibration_loss
from unblur.training.psfs import generate_psf_bank
from unblur.training.randomness import BatchRandom
from unblur.training.supervised import DenoiserTrainer, JointTrainer

CPU = torch.device("cpu")


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.add(operator.overloadpacket.__name__)
        return operator(*args, **(kwargs or {}))


def create_trainer(stage):
    """In bfloat16, as on a GPU."""
    network = extend_network(create_network(NetworkConfig((4, 8), (1,), (), (1,)), 0), False)
    network.sampler = create_sampler(network) if stage == 3 else None
    for module in (move_network(network, CPU), network.sampler or network):
        module.compute_dtype = torch.bfloat16
    sampler = CropSampler([data.astronaut()[:128, :128] / 255], [], 96, CPU)
    simulator = Simulator(sampler, generate_psf_bank(4), 48)
    random = BatchRandom(torch.Generator().manual_seed(0), 2)
    if stage == 1:
        return DenoiserTrainer(network, sampler, random.generator, 2 * 64**2)
    if stage == 2:
        return JointTrainer(network, simulator, random)
    return AdversarialTrainer(network, network.sampler, simulator, random)


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_compute_gradients_uses_no_operator_that_a_cuda_graph_forbids(monkeypatch, stage):
    monkeypatch.setattr(discriminator, "fetch_resnet_weights", discriminator.resnet18().state_dict)
    with closing(create_trainer(stage)) as trainer:
        for task in set(trainer.task_cycle):
            inputs = trainer.draw_inputs(task)
            with OperatorRecorder() as recorder:
                trainer.compute_gradients(task, inputs)
                trainer.optimizer.apply_step()
            assert "convolution_backward" in recorder.names
            assert not recorder.names & {"_local_scalar_dense", "lift_fresh", "nonzero"}
            assert 0 < trainer.optimizer.gradient_norm < torch.inf


def test_calibration_loss_is_minimal_at_the_standard_deviation():
    error = 0.05 * torch.randn(10_000, generator=torch.Generator().manual_seed(0))
    stds = torch.linspace(0.02, 0.1, 81)
    losses = torch.stack([compute_calibration_loss(error, std, torch.ones(())) for std in stds])
    assert float(stds[losses.argmin()]) == pytest.approx(0.05, rel=0.05)
