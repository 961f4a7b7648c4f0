from contextlib import closing

import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage import data

from unblur.priors.network import NetworkConfig
from unblur.training.architecture import create_network, extend_network
from unblur.training.batches import Simulator
from unblur.training.crops import CropSampler
from unblur.training.distillation import DistillationTrainer, compute_mixed_mse
from unblur.training.psfs import generate_psf_bank
from unblur.training.randomness import BatchRandom


@given(st.floats(0, 1))
def test_compute_mixed_mse_is_minimal_at_the_fraction_of_the_teachers_error(fraction):
    teacher_error = torch.randn(2, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    error = (fraction * teacher_error).requires_grad_()
    compute_mixed_mse(error, teacher_error, fraction).sum().backward()
    assert error.grad.abs().max() < 1e-6


def test_distillation_trains_the_network_but_not_its_misfit_inputs():
    network, teacher = (
        extend_network(create_network(NetworkConfig((8, 12), (1,), (), (1,), expansion), 0), False)
        for expansion in (1, 2)
    )
    sampler = CropSampler([data.coffee() / 255], [], 96, torch.device("cpu"))
    simulator = Simulator(sampler, generate_psf_bank(8, 0), 96)
    random = BatchRandom(torch.Generator().manual_seed(0), 1)
    with closing(DistillationTrainer(network, teacher, simulator, random)) as trainer:
        trainer.prepare_tasks()
        losses = [trainer.run_step(1e-3) for _ in trainer.task_cycle]
        trainer.export_weights()
    assert torch.tensor(losses).isfinite().all()
    assert all(stage.tail.weight.any() for stage in network.stages)
    assert not network.freeze_weights().is_outlier_robust
