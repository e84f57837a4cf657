"""What a command of TensorRT-LLM and its YAML file ask for."""

from planner.engines.launching.arguments import Arguments, Settings
from planner.spec.choices import Role
from planner.spec.errors import InputError
from planner.spec.gpu import Gpu
from planner.spec.model import Model

_ROLES: dict[str, Role] = {"context": "prefill", "generation": "decode"}
_ROLES |= {"prefill": "prefill", "decode": "decode"}
_BATCH, _CHUNK = 2048, 8192


def settings(given: Arguments, model: Model, gpu: Gpu) -> Settings:
    """TensorRT-LLM's batch size is per step, and each pipeline stage has a step in flight."""
    for setting in sorted(given.overridden & {"tp", "pp"}):
        raise InputError(
            f"{given.flags[setting]} differs from its YAML file, and which of them holds depends "
            "on the release. Give it in one place."
        )
    stage, pp = given.count("tp", 1), given.count("pp", 1)
    dp = stage if given.has("dp_attention") else 1
    experts = max((layer.experts for layer in model.expert_layers), default=0)
    return Settings(
        role=_role(given),
        tp=stage // dp,
        dp=dp,
        ep=given.count("ep", 1) if experts else 1,
        pp=pp,
        batch=given.count("batch", _BATCH) * pp,
        chunk_tokens=given.count("chunk", _CHUNK),
        redundant_experts=max(given.count("expert_slots") - experts, 0),
        draft_tokens=given.count("draft_tokens", int(given.has("draft_config"))),
        host_bytes=given.count("offload"),
    )


def _role(given: Arguments) -> Role:
    """The role given, or else inferred: only a prefill server disables the overlap scheduler."""
    if role := _ROLES.get((given.text("role") or "").casefold()):
        return role
    if not given.has("transfer_config"):
        return "both"
    return "prefill" if given.has("no_overlap_scheduler") else "decode"
