"""The training run: limited by time, and resumable."""

import json
import math
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch

from unblur.core.devices import select_device
from unblur.priors.checkpoint import load_network, move_network, read_metadata, save_network
from unblur.priors.loading import get_prior_path
from unblur.priors.network import NetworkConfig, UNet
from unblur.training.architecture import create_network, create_sampler, extend_network
from unblur.training.batches import Simulator
from unblur.training.crops import CropSampler
from unblur.training.dataset import find_training_images, read_planes
from unblur.training.distillation import DistillationTrainer
from unblur.training.options import TrainingOptions
from unblur.training.psfs import generate_psf_bank
from unblur.training.randomness import BatchRandom
from unblur.training.supervised import DenoiserTrainer, JointTrainer
from unblur.training.synthetic import generate_images
from unblur.training.trainer import Trainer
from unblur.training.validation import CROP_SIZE, Validation

DEFAULT_RATES = {1: 2e-3, 2: 1e-3, 3: 4e-4}
MIN_PSF_COUNT, MAX_PSF_COUNT = 32, 24_000
LOSS_AVERAGING_STEPS = 200


@dataclass(frozen=True)
class DeviceDefaults:
    batch: int
    crop_sizes: dict[int, int]  # for stages 2 and 3
    psfs_per_minute: int


CPU_DEFAULTS = DeviceDefaults(16, {2: 96, 3: 96}, 200)
CUDA_DEFAULTS = DeviceDefaults(256, {2: 160, 3: 128}, 2000)


@dataclass(frozen=True)
class Report:
    stage: int
    step: int  # of this stage, including those of the prior that the run started from
    fraction_complete: float
    loss: float
    scores: dict[str, float] | None  # validation PSNR, whenever a checkpoint has been saved


def train_prior(
    input_directory: Path,
    output: Path,
    options: TrainingOptions,
    checkpoint_seconds: float = 300,
    teacher: UNet | None = None,
) -> Iterator[Report]:
    """Train a prior and write it to ``output``, yielding a report after every step.

    With a ``teacher``, stage 2 also imitates it.
    """
    if output.suffix != ".safetensors":
        raise ValueError(f"output must end in .safetensors, got {output}")
    device, total = select_device(options.device), 60 * options.minutes
    resume_path = output.with_suffix(".resume.safetensors")
    network, elapsed = _load_initial_state(resume_path, options, device)
    seed = options.seed + sum(network.step_counts)  # a continued run must not repeat its batches
    sampler, validation = _load_data(input_directory, options, device, seed)
    generator, checkpoint_time = torch.Generator(device).manual_seed(seed), elapsed
    save_network(network, resume_path, torch.float32, seconds=str(elapsed))  # fails if unwritable

    for stage, start, end in options.plan_stages():
        if elapsed >= end:
            continue
        network = move_network(_prepare_network(network, stage, options.deeper), device)
        # The rate is constant until the last stage, so that stage 1's result can be continued.
        decay_seconds = options.decay * (end - start) if end == total else 0
        with (
            torch.cuda.device(device) if device.type == "cuda" else nullcontext(),
            closing(
                _build_trainer(stage, network, sampler, generator, options, teacher)
            ) as trainer,
        ):
            trainer.prepare_tasks()
            mean_loss = 0.0
            while elapsed < end:
                start_time = time.monotonic()
                decay = min(1, (end - elapsed) / max(decay_seconds, 1e-9))
                loss = trainer.run_step((options.rate or DEFAULT_RATES[stage]) * decay)
                if math.isfinite(loss):
                    mean_loss += (loss - mean_loss) / min(trainer.step_index, LOSS_AVERAGING_STEPS)
                network.step_counts[stage - 1] += 1
                elapsed += time.monotonic() - start_time
                scores = None
                if elapsed >= min(end, checkpoint_time + checkpoint_seconds):
                    trainer.export_weights()
                    if end <= elapsed and end < total:
                        save_network(network, output.with_suffix(".base.safetensors"))
                        elapsed = end  # an overrun must not skip the next stage
                    save_network(network, resume_path, torch.float32, seconds=str(elapsed))
                    checkpoint_time, scores = elapsed, validation.compute_scores(network)
                step = network.step_counts[stage - 1]
                yield Report(stage, step, min(1, elapsed / total), mean_loss, scores)
    save_network(network, output, validation=json.dumps(validation.compute_scores(network)))
    resume_path.unlink()


def _load_initial_state(
    resume_path: Path, options: TrainingOptions, device: torch.device
) -> tuple[UNet, float]:
    """The network, and the seconds for which this run has already trained it."""
    elapsed = 0.0
    if resume_path.exists():
        network = load_network(resume_path, device)
        elapsed = float(read_metadata(resume_path)["seconds"])
    elif options.start:
        network = load_network(get_prior_path(options.start), device)
    else:
        network = move_network(create_network(NetworkConfig(), options.seed), device)
    if options.stage == "3" and not (network.is_solver_trained and network.config.has_error_head):
        raise ValueError(
            f"stage 3 needs a start prior that stage 2 has trained, got start={options.start}"
        )
    return network, elapsed


def _load_data(
    input_directory: Path, options: TrainingOptions, device: torch.device, seed: int
) -> tuple[CropSampler, Validation]:
    paths = find_training_images(input_directory, options.validation)
    held_out = find_training_images(options.validation) if options.validation else paths[9::20][:24]
    paths = [path for path in paths if path not in held_out]
    min_size = max(_get_device_defaults(device).crop_sizes.values())
    synthetic_images = generate_images(options.generated, seed)
    sampler = CropSampler(read_planes(paths), synthetic_images, min_size, device)
    validation_sampler = CropSampler(read_planes(held_out or paths), [], CROP_SIZE, device)
    return sampler, Validation(validation_sampler, device)


def _get_device_defaults(device: torch.device) -> DeviceDefaults:
    return CUDA_DEFAULTS if device.type == "cuda" else CPU_DEFAULTS


def _prepare_network(network: UNet, stage: int, deeper: bool) -> UNet:
    """Stages 1 and 2 drop the sampler network, since they change the features that it reads."""
    if stage == 1:
        network.sampler, network.step_counts[2] = None, 0
    elif stage == 2:
        network = extend_network(network, deeper)
    elif network.sampler is None:
        network.sampler = create_sampler(network)
    network.is_solver_trained = stage > 1
    return network


def _build_trainer(
    stage: int,
    network: UNet,
    sampler: CropSampler,
    generator: torch.Generator,
    options: TrainingOptions,
    teacher: UNet | None,
) -> Trainer[UNet]:
    defaults = _get_device_defaults(generator.device)
    pixel_count = (options.batch or defaults.batch) * 64**2 // 2 ** (stage - 1)
    if stage == 1:
        return DenoiserTrainer(network, sampler, generator, pixel_count)
    crop_size = defaults.crop_sizes[stage]
    random = BatchRandom(generator, max(1, round(pixel_count / crop_size**2)))
    psf_count = min(MIN_PSF_COUNT + int(options.minutes * defaults.psfs_per_minute), MAX_PSF_COUNT)
    psf_bank = generate_psf_bank(psf_count, generator.initial_seed()).to(generator.device)
    simulator = Simulator(sampler, psf_bank, crop_size)
    if stage == 2 and teacher is not None:
        return DistillationTrainer(network, teacher, simulator, random)
    if network.sampler is None:
        return JointTrainer(network, simulator, random)
    from unblur.training.adversarial import AdversarialTrainer  # needs the train extra

    return AdversarialTrainer(network, network.sampler, simulator, random)
