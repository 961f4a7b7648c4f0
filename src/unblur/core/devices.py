"""The device and precision that networks run in, independent of the caller's PyTorch state."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


def select_device(name: str | None = None) -> torch.device:
    """The named device; by default CUDA or MPS if available, or else the CPU."""
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"device {name!r} is not available; try cpu, cuda or mps") from error


def get_compute_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where ``device`` supports it natively; emulated, it is slower than float32."""
    if device.type == "cuda":
        is_native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        is_native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if is_native else torch.float32


class _Float32Default:
    """PyTorch's default dtype is process-wide, so the last thread to exit restores it."""

    def __init__(self) -> None:
        self._lock, self._user_count, self._previous = threading.Lock(), 0, torch.float32

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._previous = torch.get_default_dtype()
                torch.set_default_dtype(torch.float32)
            self._user_count += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                torch.set_default_dtype(self._previous)


_FLOAT32_DEFAULT = _Float32Default()


@contextmanager
def isolate_torch_state() -> Iterator[None]:
    """Run without autograd or autocast, with float32 on the CPU as the default for new tensors."""
    with ExitStack() as stack, _FLOAT32_DEFAULT, torch.inference_mode(False), torch.no_grad():
        for device_type in ("cpu", "cuda", "mps"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        if torch.get_default_device().type != "cpu":  # this context slows every operation
            stack.enter_context(torch.device("cpu"))
        yield
