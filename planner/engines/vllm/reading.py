"""What a command of vLLM asks for, with the defaults of 0.35.0."""

from planner.engines.launching.arguments import Arguments, Settings
from planner.spec.choices import Role
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.units import GIB

_ROLES: dict[str | None, Role] = {"kv_producer": "prefill", "kv_consumer": "decode"}
_LOW_LATENCY = ("deepep_low_latency", "nixl_ep", "mooncake_ep")
_GATHERING = ("allgather_reducescatter", "naive")


def settings(given: Arguments, model: Model, gpu: Gpu) -> Settings:
    tp, dp, backend = given.count("tp", 1), given.count("dp", 1), given.text("all_to_all")
    ranks = dp if model.expert_layers else 1
    ep = tp * ranks if given.has("expert_parallel") and model.expert_layers else 1
    gib = 0 if gpu.generation == "ampere" else gpu.memory_mib / 1024
    chunk, batch = (16_384, 1024) if gib >= 160 else (8192, 1024) if gib >= 70 else (2048, 256)
    if backend in _LOW_LATENCY and ep > 1 and ranks > 1:
        chunk, batch = 256, 256
    experts = max((layer.experts for layer in model.expert_layers), default=0)
    chunk = given.count("chunk", chunk)
    return Settings(
        role=_role(given),
        tp=tp,
        dp=ranks,
        ep=ep,
        pp=given.count("pp", 1),
        copies=dp // ranks,
        batch=min(given.count("batch", batch), chunk),
        chunk_tokens=chunk,
        overlap="two-microbatch" if given.has("two_microbatch") else "none",
        redundant_experts=given.count("redundant", -experts % ep) if given.has("balancer") else 0,
        draft_tokens=given.count("draft_tokens", int(given.has("draft_config"))),
        host_bytes=(given.number("offload") or 0) * GIB / (tp * given.count("pp", 1)),
        has_all_to_all=backend not in _GATHERING if backend else gpu.generation == "blackwell",
    )


def _role(given: Arguments) -> Role:
    """The role of the KV connector, or of the one that transfers KV among several."""
    if given.has("prefill_worker") or given.text("role") == "prefill":
        return "prefill"
    if given.has("decode_worker") or given.text("role") == "decode":
        return "decode"
    inner = given.values.get("connector_list")
    connectors = (
        [entry for entry in inner if isinstance(entry, dict)] if isinstance(inner, list) else []
    )
    names = [given.text("kv_role"), *(str(entry.get("kv_role")) for entry in connectors)]
    return next((_ROLES[name] for name in names if name in _ROLES), "both")
