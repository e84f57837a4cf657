"""A CPU or a CUDA device through PyTorch: which libraries it has, and how a call is timed."""

import os
import platform
import re
import time
from contextlib import nullcontext, suppress
from importlib import import_module
from pathlib import Path
from statistics import median
from types import ModuleType

import torch

from planner.features.measure import kernels
from planner.features.measure.jobs import Call, Decode, Job, Kernel
from planner.features.measure.run import first_line
from planner.spec.errors import InputError
from planner.spec.units import GIB, MIB, MILLISECOND

WARM_UPS = 2
SAMPLES = 9
FEWEST_SAMPLES = 3
ENOUGH_SECONDS = 1.0

# Twice the 256 MB last-level cache of MI300X, the largest in the catalogue.
_GPU_FLUSH_BYTES = 512 * MIB
# About a millisecond, in which the host queues the whole call, so that launches are not timed.
_HEAD_START_CYCLES = 2_000_000
# Linux kills a process that runs out of memory, so leave room for a library's buffers.
_CPU_MEMORY_MARGIN = 3
_FP8_CAPABILITY = (8, 9)

_KIB = 1024
_USUAL_CACHE_BYTES = 64 * MIB
_USUAL_MEMORY_BYTES = 8 * GIB


class Device:
    """Implements `Bench`."""

    def __init__(self, name: str | None) -> None:
        self._device = _find(name)
        self._on_gpu = self._device.type == "cuda"
        self.remarks: list[str] = []
        self.memory_mib: float | None = None
        # A CPU only emulates FP8, many times slower than it runs BF16.
        self._has_fp8, self._nvidia_major = False, None
        if self._on_gpu:
            gpu = torch.cuda.get_device_properties(self._device)
            self.title: str = gpu.name
            self.memory_mib = gpu.total_memory / MIB
            self._has_fp8 = (gpu.major, gpu.minor) >= _FP8_CAPABILITY
            self._nvidia_major = None if torch.version.hip else gpu.major
        else:
            self.title = f"CPU {cpu_title()}, {torch.get_num_threads()} threads"
        flushed = _GPU_FLUSH_BYTES if self._on_gpu else 2 * cache_bytes()
        try:
            self._filler = torch.ones(flushed // 4, dtype=torch.float32, device=self._device)
        except RuntimeError as error:
            cause = f"{self._device} cannot be used: {first_line(error)}"
            raise InputError(cause, option="device") from None
        self._deep_gemm = self._library("deep_gemm", kernels.DEEP_GEMM_CAPABILITIES)
        self._flash_mla = self._library("flash_mla", kernels.FLASH_MLA_CAPABILITIES)

    def kernels(self, job: Job) -> list[Kernel]:
        faster, device = [], self._device
        if isinstance(job, Decode):
            if self._flash_mla and kernels.flash_mla_takes(job):
                faster.append(kernels.flash_mla_attention(self._flash_mla, job, device))
            return [*faster, kernels.attention(job, device)]
        if self._deep_gemm and kernels.deep_gemm_takes(job):
            faster.append(kernels.deep_gemm_product(self._deep_gemm, job, device))
        if self._has_fp8 and kernels.takes_in_fp8(job):
            faster.append(kernels.fp8_product(job, device))
        return [*faster, kernels.product(job, device)]

    def seconds(self, job: Job, kernel: Kernel, size: int) -> float:
        """The median time of a call that starts from a cold cache."""
        needed = job.bytes(size, kernel.dtype) * _CPU_MEMORY_MARGIN
        if not self._on_gpu and needed > free_bytes():
            raise MemoryError
        current = torch.cuda.device(self._device) if self._on_gpu else nullcontext()
        try:
            with current, torch.no_grad():
                return self._median(kernel.prepare(size))
        except RuntimeError as error:
            # The CPU's allocator has no error type of its own.
            if isinstance(error, torch.OutOfMemoryError) or "CPUAllocator" in str(error):
                raise MemoryError from None
            raise

    def _median(self, call: Call) -> float:
        for _ in range(WARM_UPS):
            call()
        samples: list[float] = []
        while len(samples) < (SAMPLES if sum(samples) < ENOUGH_SECONDS else FEWEST_SAMPLES):
            self._flush()
            samples.append(_on_gpu(call) if self._on_gpu else _on_cpu(call))
        return median(samples)

    def _flush(self) -> None:
        """Evict the operands from the cache by reading, so the timed call writes nothing back."""
        self._filler.sum()

    def _library(self, name: str, capabilities: tuple[int, ...]) -> ModuleType | None:
        if self._nvidia_major not in capabilities:
            return None
        try:
            return import_module(name)
        except Exception as error:
            # An extension that was built for another CUDA or PyTorch fails in many ways.
            self.remarks.append(f"{name} was not used, so PyTorch was: {first_line(error)}.")
            return None


def _on_cpu(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _on_gpu(call: Call) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(_HEAD_START_CYCLES)
    start.record()
    call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * MILLISECOND


def _find(name: str | None) -> torch.device:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    device_type, _, index = (name or ("cuda" if count else "cpu")).partition(":")
    if device_type == "cpu":
        return torch.device("cpu")
    if int(index or 0) >= count:
        sees = f"only cuda:0 to cuda:{count - 1}" if count else "no CUDA device"
        cause = f"PyTorch {torch.__version__} sees {sees}. Choose another, such as cpu."
        raise InputError(cause, option="device")
    return torch.device("cuda", int(index or 0))


def cpu_title() -> str:
    named = re.search(r"^model name\s*: (.+)", _text("/proc/cpuinfo"), re.MULTILINE)
    return " ".join(named[1].split()) if named else platform.machine()


def cache_bytes() -> int:
    """All the last-level caches together: threads on other cores keep data in their own."""
    caches = {
        _text(folder / "shared_cpu_list"): int(size[1]) * _KIB
        for folder in Path("/sys/devices/system/cpu").glob("cpu*/cache/index3")
        if (size := re.match(r"(\d+)K", _text(folder / "size")))
    }
    return sum(caches.values()) or _USUAL_CACHE_BYTES


def free_bytes() -> float:
    """What can be allocated without being killed, in a container too."""
    free: float = _USUAL_MEMORY_BYTES
    with suppress(AttributeError, OSError, ValueError):
        free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2
    if available := re.search(r"MemAvailable:\s*(\d+)", _text("/proc/meminfo")):
        free = int(available[1]) * _KIB
    limits = map(
        _text, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
    )
    return min([free, *(int(limit) for limit in limits if limit.isdigit())])


def _text(path: Path | str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""
