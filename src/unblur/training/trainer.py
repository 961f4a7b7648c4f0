"""What the training stages share: the optimizer, its warm-up, and CUDA graphs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, TypeAlias, TypeVar

import torch
from torch import Tensor

from unblur.estimation.blind.path_network import PathNetwork
from unblur.priors.network import UNet
from unblur.training.batches import Batch, Simulator
from unblur.training.graphs import capture_graph, override_attribute
from unblur.training.optimizer import Soap
from unblur.training.randomness import BatchRandom

Inputs: TypeAlias = dict[str, Tensor]
Network = TypeVar("Network", UNet, PathNetwork)

CUDA_BATCHES_PER_SIMULATION = 24  # the simulation's cost on a GPU is mostly kernel launches


@dataclass(frozen=True)
class Warmup:
    covariance_steps: int  # at a rate of 0, to estimate the optimizer's first bases
    ramp_steps: int


CPU_WARMUP = Warmup(5, 50)


class Trainer(ABC, Generic[Network]):
    """Trains a copy of ``target`` on each task of ``task_cycle`` in turn."""

    task_cycle: tuple[str, ...]
    cuda_warmup = Warmup(20, 300)
    beta1, weight_decay = 0.93, 0.04

    def __init__(self, target: Network, frozen_prefixes: tuple[str, ...] = ()) -> None:
        self.target: Network = target
        self.network: Network = deepcopy(target)
        for name, parameter in self.network.named_parameters():
            parameter.requires_grad_(not name.startswith(frozen_prefixes))
        self.optimizer = Soap(self.network, target.compute_dtype, self.beta1, self.weight_decay)
        self.loss = torch.zeros_like(self.optimizer.rate)
        self.step_index = 0
        self._inputs: dict[str, Inputs] = {}
        self._gradient_runners: dict[str, Callable[[], None]] = {}
        self._update_runner: Callable[[], None] = self.apply_update

    @abstractmethod
    def draw_inputs(self, task: str) -> Inputs:
        """A step's data and random numbers. Their shapes depend only on ``task``."""

    @abstractmethod
    def compute_gradients(self, task: str, inputs: Inputs) -> None:
        """Fill the optimizer's gradient and ``loss``, without synchronizing with the host."""

    def apply_update(self) -> None:
        self.optimizer.apply_step()

    def get_result_values(self) -> Tensor:
        """The free weights to export."""
        return self.optimizer.values

    def prepare_tasks(self) -> None:
        """Allocate each task's inputs, and on a GPU capture its graph. Call before ``run_step``."""
        for task in dict.fromkeys(self.task_cycle):
            self._inputs[task] = {
                name: tensor.clone(memory_format=torch.contiguous_format)
                for name, tensor in self.draw_inputs(task).items()
            }
            self._gradient_runners[task] = partial(self.compute_gradients, task, self._inputs[task])
        if self.loss.is_cuda:
            pool = torch.cuda.graph_pool_handle()
            with override_attribute(torch.backends.cudnn, "benchmark", True):
                for task, runner in list(self._gradient_runners.items()):
                    self._gradient_runners[task] = capture_graph(runner, pool)
            with override_attribute(torch.backends.cuda.matmul, "allow_tf32", True):
                self._update_runner = capture_graph(self.apply_update, pool)

    def run_step(self, rate: float) -> float:
        """Train on one batch at ``rate``, reduced during the warm-up, and return the loss."""
        step, warmup = self.step_index, self.cuda_warmup if self.loss.is_cuda else CPU_WARMUP
        ramp = max(step - warmup.covariance_steps, 0) / warmup.ramp_steps
        self.optimizer.rate.fill_(rate * min(ramp, 1))
        task = self.task_cycle[step % len(self.task_cycle)]
        for name, tensor in self.draw_inputs(task).items():
            self._inputs[task][name].copy_(tensor)
        self._gradient_runners[task]()
        self._update_runner()
        first_refreshes = (warmup.covariance_steps // 2, warmup.covariance_steps - 1)
        if step in first_refreshes or step % (20 if step < 400 else 60) == 10:
            self.optimizer.refresh_bases(blocking=step < 100)
        self.step_index += 1
        return self.loss.item()

    def export_weights(self) -> None:
        """Copy the trained weights into ``target``."""
        weights = self.optimizer.expand_values(self.get_result_values())
        self.target.load_state_dict(weights, strict=False)

    def close(self) -> None:
        """Release the optimizer's threads and the graphs' memory."""
        self.optimizer.close()
        self._gradient_runners.clear()
        self._update_runner = self.apply_update


def stream_batches(simulator: Simulator, random: BatchRandom, masked: bool) -> Iterator[Batch]:
    """Endless batches of ``random.count`` problems."""
    batch_count = CUDA_BATCHES_PER_SIMULATION if random.device.type == "cuda" else 1
    chunk_random = replace(random, count=batch_count * random.count)
    while True:
        yield from simulator.simulate_batch(chunk_random, masked).split(random.count)
