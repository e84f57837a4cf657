"""The cheaper plan's question, as a scenario file that gives the same plan."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from planner.features.audit.running import Running
from planner.question.options import SERVICE, SETTINGS
from planner.spec import catalogue
from planner.spec.errors import InputError
from planner.spec.files import read_toml, write_toml
from planner.spec.question import Offer, Question

_TABLES = {"service", "headroom", "layouts", "gpu", "correction"}
_ALWAYS = {"model", "engine", "weights", "max_length"}
_SERVICE = _ALWAYS | {
    *("checkpoint", "checkpoint_weights", "speed", "ttft", "rate", "users", "input", "output"),
    *("prefix_hit", "offload", "kv", "role", "text_only", "draft", "draft_tokens", "accepted"),
}


def refuse_other_file(out: Path) -> None:
    """Only an empty file, or a scenario such as `write_scenario` writes, may be replaced."""
    if not os.path.isfile(out) or not out.stat().st_size:  # noqa: PTH113 (pathlib raises on a long name)
        return
    with suppress(InputError):
        if _is_ours(read_toml(out)):
            return
    cause = f"{out} exists, and is not a scenario that audit wrote. Name another file."
    raise InputError(cause, option="out")


def _is_ours(content: Mapping[str, Any]) -> bool:
    match {"gpu": {}, **content}:
        case {"service": [dict(service)], "gpu": dict(gpus)}:
            return (
                content.keys() <= _TABLES
                and _ALWAYS <= service.keys() <= _SERVICE
                and all(isinstance(gpu, dict) and gpu.keys() <= {"price"} for gpu in gpus.values())
            )
    return False


def write_scenario(
    out: Path, lead: Running, question: Question, traffic: Mapping[str, Any]
) -> None:
    refuse_other_file(out)
    content: dict[str, Any] = {"service": [_service(lead, question, traffic)]}
    settings = {"headroom": question.service.targets.headroom, "layouts": question.layouts}
    content |= {key: value for key, value in settings.items() if value != SETTINGS[key].default}
    if traffic.keys() & {"price", "prices"} or any(map(_is_named_only, question.offers)):
        content["gpu"] = {
            _gpu_key(offer.gpu.name, lead): {"price": offer.price} if offer.price else {}
            for offer in question.offers
        }
    if question.correction:
        content["correction"] = question.correction.model_dump(exclude_defaults=True)
    comment = "The traffic of an audited deployment. Run: planner plan THIS_FILE"
    write_toml(out, content, comment, revises=True)


def _service(lead: Running, question: Question, traffic: Mapping[str, Any]) -> dict[str, Any]:
    load, targets, served = question.service.workload, question.service.targets, lead.served
    keys = {
        "model": served.reference,
        "checkpoint": served.stored and served.checkpoint,
        "checkpoint_weights": served.stored != served.model.weights.dtype and served.stored,
        "speed": targets.speed,
        "ttft": targets.ttft_ms and f"{targets.ttft_ms:.6g}ms",
        "rate": targets.rate,
        "users": targets.users,
        **load.model_dump(include={"input", "output", "prefix_hit", "max_length"}),
        "offload": load.offload and round(load.offload),
        "engine": question.engines[0],
        "weights": question.weight_dtypes[0],
        "kv": question.kv_dtypes != SERVICE["kv"].default and ",".join(question.kv_dtypes),
        "role": len(question.arrangements) == 1 and question.arrangements[0],
        "text_only": served.model.text_only,
        "draft": max(question.draft_tokens) and served.model.eagle and served.model.eagle.source,
        "draft_tokens": max(question.draft_tokens) and "auto",
        "accepted": traffic.get("accepted"),
    }
    return {key: value for key, value in keys.items() if value}


def _is_named_only(offer: Offer) -> bool:
    """True for a GPU that a scenario considers only if it names it."""
    gpu = offer.gpu
    return (
        offer.price is None or gpu.consumer or gpu.retired or gpu != catalogue.gpus().get(gpu.name)
    )


def _gpu_key(name: str, lead: Running) -> str:
    is_file = name == lead.gpu.name and catalogue.is_path(lead.gpu_reference)
    return os.fspath(Path(lead.gpu_reference).resolve()) if is_file else name
