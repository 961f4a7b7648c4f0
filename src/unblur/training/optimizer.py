"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each layer's gradient covariances.

Parameters of equal shape are updated as one batch, and a step can be captured in a CUDA graph.
"""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor, nn

from unblur.priors.tying import are_weights_tied, expand_weight, get_free_weight

BETA2 = 0.99
MAX_NORMALIZED_UPDATE = 2
STREAM_COUNT, EIGENSOLVER_THREAD_COUNT = 8, 5


def _change_basis(x: Tensor, bases: list[Tensor]) -> Tensor:
    """Multiply the last three axes of a 4-D tensor by one matrix each."""
    rows, columns, taps = bases
    x = (rows.mT @ x.flatten(2)).view(x.shape)
    if x.shape[3] > 1:
        x = (x.flatten(1, 2) @ taps).view(x.shape)
    return (x.transpose(2, 3).flatten(1, 2) @ columns).view(x.mT.shape).transpose(2, 3)


def _compute_eigenvectors(covariances: list[Tensor]) -> list[Tensor]:
    return [torch.linalg.eigh(matrix.double())[1].float() for matrix in covariances]


def _copy_tensors(targets: Sequence[Tensor], sources: Sequence[Tensor | None]) -> None:
    """One fused copy for each pair of dtypes: mixed lists fall back to a kernel per tensor."""
    by_dtype = defaultdict(list)
    for target, source in zip(targets, sources, strict=True):
        if source is not None:
            by_dtype[target.dtype, source.dtype].append((target, source))
    for pairs in by_dtype.values():
        torch._foreach_copy_([target for target, _ in pairs], [source for _, source in pairs])


class ParameterGroup:
    """Parameters of one shape, as count × rows × columns × taps views of values and gradient."""

    def __init__(self, values: Tensor, gradient: Tensor, rate_scale: float) -> None:
        self.values, self.gradient, self.rate_scale = values, gradient, rate_scale
        self.mean, self.variance = torch.zeros_like(values), torch.zeros_like(values)
        self.has_eigenbases = False
        self.covariances = [values.new_zeros(len(values), n, n) for n in values.shape[1:]]
        self.bases = [torch.eye(c.shape[1]).to(c).expand_as(c).clone() for c in self.covariances]

    def apply_step(self, rate: Tensor, beta1: float, weight_decay: float) -> None:
        for axis, covariance in enumerate(self.covariances, 1):
            if covariance.shape[1] == 1:
                continue
            if axis == 3:  # a 9×9 product over a long axis is slow unless it is split by row
                covariance.lerp_((self.gradient.mT @ self.gradient).sum(1), 1 - BETA2)
            else:
                matrix = self.gradient.movedim(axis, 1).flatten(2)
                covariance.baddbmm_(matrix, matrix.mT, beta=BETA2, alpha=1 - BETA2)
        rotated = _change_basis(self.gradient, self.bases)
        self.mean.lerp_(rotated, 1 - beta1)
        self.variance.mul_(BETA2).addcmul_(rotated, rotated, value=1 - BETA2)
        normalized = self.mean / self.variance.sqrt().add_(1e-10)
        normalized.clamp_(-MAX_NORMALIZED_UPDATE, MAX_NORMALIZED_UPDATE)
        update = _change_basis(normalized, [basis.mT for basis in self.bases])
        update = update.add(self.values, alpha=weight_decay)
        self.values.addcmul_(update, rate, value=-self.rate_scale)

    def set_bases(self, bases: list[Tensor]) -> None:
        """Adopt new ``bases``, and transform the running moments to them."""
        bases = [basis.to(self.values.device) for basis in bases]
        change = [old.mT @ new for old, new in zip(self.bases, bases, strict=True)]
        self.mean.copy_(_change_basis(self.mean, change))
        self.variance.copy_(_change_basis(self.variance, [c.square() for c in change]))
        if not self.has_eigenbases:  # this large a rotation would overstate the small variances
            self.mean.zero_()
            self.variance.zero_()
        self.has_eigenbases = True
        for old, new in zip(self.bases, bases, strict=True):
            old.copy_(new)


class Soap:
    """Optimizes the parameters of ``module`` that require gradients, and keeps tied ones tied.

    ``values`` holds the free weights in float32. The module's convolution weights, which must be
    channels-last, become copies of them in ``compute_dtype``. Set ``rate`` in place.
    """

    def __init__(
        self, module: nn.Module, compute_dtype: torch.dtype, beta1: float, weight_decay: float
    ) -> None:
        named = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self.beta1, self.weight_decay = beta1, weight_decay
        self.names, self.parameters = list(named), list(named.values())
        device = self.parameters[0].device
        indices = self._build_groups({name: p.detach() for name, p in named.items()})
        for parameter in self.parameters:
            if parameter.ndim == 4:
                parameter.data = parameter.data.to(compute_dtype)
        in_memory_order = [i.permute(0, 2, 3, 1) if i.ndim == 4 else i for i in indices]
        self.index = torch.cat([i.flatten() for i in in_memory_order]).int().to(device)
        self.buffer = torch.zeros(len(self.index), device=device)
        chunks = self.buffer.split([p.numel() for p in self.parameters])
        self.views = [
            chunk.as_strided(p.shape, p.stride())
            for chunk, p in zip(chunks, self.parameters, strict=True)
        ]
        self.rate, self.gradient_norm = (torch.zeros((), device=device) for _ in range(2))
        self.max_norm = torch.ones((), device=device)
        self.streams = [torch.cuda.Stream() for _ in range(STREAM_COUNT * (device.type == "cuda"))]
        self.pending_bases: list[Future[list[Tensor]]] = []
        self._thread_count = torch.get_num_threads()
        self._executor = ThreadPoolExecutor(
            min(EIGENSOLVER_THREAD_COUNT, self._thread_count), "soap", torch.set_num_threads, (1,)
        )

    def _build_groups(self, weights: dict[str, Tensor]) -> list[Tensor]:
        """Fill ``values`` and ``groups``, and return each weight's indices into ``values``."""
        is_tied = are_weights_tied(weights)
        free = {name: get_free_weight(name, w) if is_tied else w for name, w in weights.items()}
        by_shape = defaultdict(list)
        for name, weight in free.items():
            by_shape[weight.shape].append(name)
        self.values = torch.cat([free[n].flatten() for names in by_shape.values() for n in names])
        self.gradient = torch.zeros_like(self.values)
        self.groups, indices, offset = [], {}, 0
        for shape, names in by_shape.items():
            span = slice(offset, offset + len(names) * shape.numel())
            column_count = shape[1] if len(shape) > 1 else 1
            values, gradient = (
                tensor[span].view(len(names), shape[0], column_count, -1)
                for tensor in (self.values, self.gradient)
            )
            # Wide layers are coarse and see few positions, so their gradients are noisier.
            rate_scale = min(1, 64 / min(len(weights[names[0]]), column_count)) ** 0.5
            self.groups.append(ParameterGroup(values, gradient, rate_scale))
            for name in names:
                index = torch.arange(shape.numel()).view(shape) + offset
                indices[name] = expand_weight(name, index) if is_tied else index
                offset += shape.numel()
        return [indices[name] for name in weights]

    def expand_values(self, values: Tensor) -> dict[str, Tensor]:
        """Each parameter's float32 weight for free ``values``; valid until the next call."""
        torch.index_select(values, 0, self.index, out=self.buffer)
        return dict(zip(self.names, self.views, strict=True))

    def compute_gradient(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self.parameters, allow_unused=True)
        self.buffer.zero_()
        _copy_tensors(self.views, gradients)
        self.gradient.zero_().index_add_(0, self.index, self.buffer)
        self.gradient_norm.copy_(self.gradient.norm())

    @torch.no_grad()
    def apply_step(self) -> None:
        """The gradient is clipped to 1.5 times its typical norm, and zeroed if it is not finite."""
        self.gradient.mul_((self.max_norm / self.gradient_norm).clamp(max=1)).nan_to_num_(0, 0, 0)
        for stream in self.streams:
            stream.wait_stream(torch.cuda.current_stream())
        for index, group in enumerate(self.groups):
            if self.streams:
                with torch.cuda.stream(self.streams[index % len(self.streams)]):
                    group.apply_step(self.rate, self.beta1, self.weight_decay)
            else:
                group.apply_step(self.rate, self.beta1, self.weight_decay)
        for stream in self.streams:
            torch.cuda.current_stream().wait_stream(stream)
        _copy_tensors(self.parameters, list(self.expand_values(self.values).values()))
        limit = (1.5 * self.gradient_norm.nan_to_num(0, 0)).minimum(2 * self.max_norm)
        self.max_norm.lerp_(limit, 0.02)

    def refresh_bases(self, blocking: bool) -> None:
        """Install the pending eigendecompositions if finished, and start the next on the CPU."""
        if self.pending_bases and (blocking or all(f.done() for f in self.pending_bases)):
            for group, future in zip(self.groups, self.pending_bases, strict=True):
                group.set_bases(future.result())
            self.pending_bases = []
        if not self.pending_bases:
            copies = ([c.to("cpu", copy=True) for c in g.covariances] for g in self.groups)
            self.pending_bases = [self._executor.submit(_compute_eigenvectors, c) for c in copies]

    def close(self) -> None:
        """Stop the eigensolver's threads, whose thread limit PyTorch applies to later threads."""
        self._executor.shutdown(cancel_futures=True)
        torch.set_num_threads(self._thread_count)
