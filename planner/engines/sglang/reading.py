"""What a command of SGLang asks for, in its spellings before and after 1.0."""

from planner.engines.launching.arguments import Arguments, Settings
from planner.spec.choices import Overlap, Role
from planner.spec.errors import InputError
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.units import GIGA

_ROLES: dict[str | None, Role] = {"prefill": "prefill", "decode": "decode"}
_CHUNKS = ((160, 16_384), (60, 8192), (20, 4096), (0, 2048))
_BATCH, _BATCH_WITH_DRAFTS, _DRAFT_TOKENS = 2048, 48, 3


def settings(given: Arguments, model: Model, gpu: Gpu) -> Settings:
    """SGLang's TP size counts all GPUs of a stage, and its batch and chunk all DP ranks."""
    stage, copies = given.count("tp", 1), given.count("dp", 1)
    dp = given.count("attention_dp", 1)
    if given.has("dp_attention"):
        dp, copies = max(dp, copies), 1
    if stage % dp:
        raise InputError(f"its {dp} DP ranks must divide its {stage} GPUs.")
    has_all_to_all = given.text("all_to_all") not in (None, "none") or given.has("deepep")
    ep = stage if has_all_to_all or given.has("expert_parallel") else given.count("ep", 1)
    chunk = next(tokens for gib, tokens in _CHUNKS if gpu.memory_mib >= gib * 1024)
    drafts = given.count("draft_tokens", _DRAFT_TOKENS) if given.has("draft_method") else 0
    overlap: Overlap = "single-batch" if given.has("single_batch") else "none"
    return Settings(
        role=_ROLES.get(given.text("role"), "both"),
        tp=stage // dp,
        dp=dp,
        ep=ep if model.expert_layers else 1,
        pp=given.count("pp", 1),
        copies=copies,
        batch=given.count("batch", _BATCH_WITH_DRAFTS if drafts else _BATCH * dp) // dp,
        chunk_tokens=given.count("chunk", chunk) // dp,
        overlap="two-microbatch" if given.has("two_microbatch") else overlap,
        redundant_experts=given.count("redundant"),
        draft_tokens=drafts,
        host_bytes=given.count("offload") * GIGA,
        host_omits_index=True,
        host_ratio=given.number("offload_ratio") or 0,
        has_all_to_all=has_all_to_all,
    )
