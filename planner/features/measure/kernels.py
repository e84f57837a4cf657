"""The calls to time: PyTorch's own, DeepGEMM 2's and FlashMLA's.

DeepGEMM's follow the source of 2.8.0 (0274ad7), and FlashMLA's that of 48c6dc4 and 1aeef78; neither
has been run. Weights are made once for a curve, and only when it is timed.
"""

import math
from functools import cache
from types import ModuleType

import torch

from planner.features.measure.jobs import Call, Decode, Kernel, Product

PYTORCH = f"PyTorch {torch.__version__}"
_FP8_ALIGNMENT = 16

DEEP_GEMM_CAPABILITIES = (9, 10)
_BLOCK = 128

FLASH_MLA_CAPABILITIES = (9,)
_PAGE_TOKENS = 64
_KEY_AND_VALUE_DIMS = (576, 512)


def noise(device: torch.device, *shape: int) -> torch.Tensor:
    """Random values: zeros would draw less power, and so run at higher clocks than real data."""
    return torch.randn(shape, dtype=torch.bfloat16, device=device)


def fp8_noise(device: torch.device, *shape: int) -> torch.Tensor:
    return noise(device, *shape).to(torch.float8_e4m3fn)


def product(job: Product, device: torch.device) -> Kernel:
    n, k, batch = job.shape
    groups = (batch,) if batch > 1 else ()
    weights = cache(lambda: noise(device, *groups, n, k).mT)

    def prepare(rows: int) -> Call:
        left, right = noise(device, *groups, rows, k), weights()
        return lambda: torch.matmul(left, right)

    return Kernel(PYTORCH, "bf16", prepare)


def takes_in_fp8(job: Product) -> bool:
    n, k, batch = job.shape
    return job.dtype == "fp8" and batch == 1 and n % _FP8_ALIGNMENT == k % _FP8_ALIGNMENT == 0


def fp8_product(job: Product, device: torch.device) -> Kernel:
    """One scale for each tensor. The right operand must be column-major."""
    n, k, _ = job.shape
    weights = cache(lambda: fp8_noise(device, n, k).mT)

    def prepare(rows: int) -> Call:
        left, right = fp8_noise(device, rows, k), weights()
        scale = torch.ones((), dtype=torch.float32, device=device)
        return lambda: torch._scaled_mm(
            left, right, scale_a=scale, scale_b=scale, out_dtype=torch.bfloat16
        )

    return Kernel(PYTORCH, "fp8", prepare)


def attention(job: Decode, device: torch.device) -> Kernel:
    """The queries that share a KV head are rows of one matrix, so the cache is never copied."""
    heads, kv_heads, key_dim, value_dim, positions = job.shape

    def prepare(sequences: int) -> Call:
        queries = noise(device, sequences, kv_heads, positions * heads // kv_heads, key_dim)
        keys = noise(device, sequences, kv_heads, job.context, key_dim)
        if job.is_latent:
            # The fused call would copy a latent, whose values are narrower than its keys, to FP32.
            queries, latent = queries * key_dim**-0.5, keys[..., :value_dim]
            return lambda: torch.softmax(queries @ keys.mT, dim=-1) @ latent
        values = noise(device, sequences, kv_heads, job.context, value_dim)
        return lambda: torch.nn.functional.scaled_dot_product_attention(queries, keys, values)

    return Kernel(PYTORCH, "bf16", prepare)


def deep_gemm_takes(job: Product) -> bool:
    return job.dtype == "fp8" and job.shape.k % _BLOCK == 0 and job.shape.n % (_BLOCK // 2) == 0


def deep_gemm_product(deep_gemm: ModuleType, job: Product, device: torch.device) -> Kernel:
    """Block-scaled FP8. Several matrices go through the masked grouped kernel, as in decode."""
    n, k, batch = job.shape
    groups = (batch,) if job.routed or batch > 1 else ()

    def operand(rows: int, *, is_left: bool) -> tuple[torch.Tensor, torch.Tensor]:
        """An FP8 tensor and its scales, laid out here so that the timed call need not do it."""
        blocks = (rows if is_left else math.ceil(rows / _BLOCK), k // _BLOCK)
        scales = deep_gemm.transform_sf_into_required_layout(
            torch.ones((*groups, *blocks), dtype=torch.float32, device=device),
            mn=rows,
            k=k,
            recipe=(1, _BLOCK, _BLOCK),
            num_groups=batch if groups else None,
            is_sfa=is_left,
        )
        return fp8_noise(device, *groups, rows, k), scales

    weights = cache(lambda: operand(n, is_left=False))

    def prepare(rows: int) -> Call:
        left, right = operand(rows, is_left=True), weights()
        out = torch.empty((*groups, rows, n), dtype=torch.bfloat16, device=device)
        if not groups:
            return lambda: deep_gemm.fp8_gemm_nt(left, right, out)
        filled = torch.full(groups, rows, dtype=torch.int32, device=device)
        return lambda: deep_gemm.m_grouped_fp8_gemm_nt_masked(left, right, out, filled, rows)

    return Kernel(f"DeepGEMM {getattr(deep_gemm, '__version__', '')}".strip(), "fp8", prepare)


def flash_mla_takes(job: Decode) -> bool:
    return job.is_latent and (job.shape.key_dim, job.shape.value_dim) == _KEY_AND_VALUE_DIMS


def flash_mla_attention(flash_mla: ModuleType, job: Decode, device: torch.device) -> Kernel:
    """The dense decode kernel, over a paged BF16 cache."""
    heads, kv_heads, key_dim, value_dim, positions = job.shape
    pages_each = math.ceil(job.context / _PAGE_TOKENS)

    def prepare(sequences: int) -> Call:
        queries = noise(device, sequences, positions, heads, key_dim)
        pages = noise(device, sequences * pages_each, _PAGE_TOKENS, kv_heads, key_dim)
        table = torch.arange(len(pages), dtype=torch.int32, device=device).view(sequences, -1)
        lengths = torch.full((sequences,), job.context, dtype=torch.int32, device=device)
        # Early releases schedule here; later ones ignore the arguments and do it while warming up.
        schedule = flash_mla.get_mla_metadata(lengths, positions * heads // kv_heads, kv_heads)
        return lambda: flash_mla.flash_mla_with_kvcache(
            queries, pages, table, lengths, value_dim, *schedule
        )

    return Kernel(f"FlashMLA {getattr(flash_mla, '__version__', '')}".strip(), "bf16", prepare)
