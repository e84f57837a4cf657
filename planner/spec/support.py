"""What each engine supports: the rows of its `support.toml`. What no row lists is not planned."""

from collections.abc import Hashable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from planner.spec.choices import ENGINES, Dtype, Engine
from planner.spec.files import read_shipped
from planner.spec.gpu import Gpu
from planner.spec.model import Model, Stored

Feature = Literal[
    "gpu",
    "model",
    "weights",
    "split_blocks",
    "kv_cache",
    "attention_dp",
    "expert_parallel",
    "pipeline",
    "all_to_all",
    "balancer",
    "single_batch",
    "two_microbatch",
    "drafts",
    "eagle",
    "text_only",
    "shared_cache",
    "offload",
    "prefix_routing",
    "kv_transfer",
    "kv_transport",
    "multi_node",
]
FEATURES: tuple[Feature, ...] = get_args(Feature)

UNNAMED = "unnamed"
"""The family of a model that gives no `architecture`, and the method of weights that give none."""

LOCAL = "local"
"""In a row's `over`, beside the fabrics: within one machine, which may have no RDMA NIC."""

_ENGINES = Path(__file__).resolve().parents[1] / "engines"


class Row(NamedTuple):
    """One way in which an engine has a feature. `when` gives the values that a fact may have,
    and `unless` those that it may not."""

    engine: Engine
    when: dict[str, frozenset[object]]
    unless: dict[str, frozenset[object]]
    over: frozenset[object] | None
    """The links on which it works, if not on all."""
    evidence: str
    flags: dict[str, object]
    env: dict[str, str]
    config: dict[str, object]
    router: dict[str, object]
    """The flags of the router before such servers."""
    by_threshold: bool
    """Whether that router spreads only the requests that match less than its threshold."""
    note: str | None
    needs: str | None
    """Software that the engine's published build and image lack."""
    decode_tokens: float
    """The most tokens that a DP rank may decode in a step."""
    graphs: bool
    """Whether steps that decode still run as CUDA graphs."""
    hides: dict[str, list[str]]
    """For an overlap within one batch: the operators that run beside each transfer."""
    packed: dict[str, float]
    """Where sparse-latent kernels have an entry of their own: the `rope_bytes` of each rotated
    value, and the entry's `scale_bytes`."""

    @property
    def facts(self) -> tuple[str, ...]:
        return (*self.when, *self.unless)

    def allows(self, fact: str, value: Hashable) -> bool:
        """A value that is a set must be allowed whole."""
        wanted = value if isinstance(value, frozenset) else frozenset([value])
        return wanted <= self.when.get(fact, wanted) and wanted.isdisjoint(
            self.unless.get(fact, ())
        )


@cache
def rows_of(feature: Feature) -> tuple[Row, ...]:
    """Those of all engines. Of the rows that suit a layout, the first is launched."""
    return tuple(
        _row(engine, entry, table["groups"])
        for engine, table in _tables().items()
        for entry in table.get(feature, ())
    )


def stored_form(model: Model, weights: Dtype, gpu: Gpu, engine: Engine) -> Stored:
    """The best checkpoint that the engine loads on this GPU; failing that, one to refuse."""
    return _first_listed(model.stored_forms(weights, on_rocm=gpu.on_rocm), gpu.generation, engine)


def engines_loading(model: Model, weights: Dtype, gpu: Gpu) -> list[Engine]:
    forms = model.stored_forms(weights, on_rocm=gpu.on_rocm)
    return [e for e in ENGINES if any(_is_listed(form, gpu.generation, e) for form in forms)]


@lru_cache(maxsize=4096)
def _first_listed(forms: tuple[Stored, ...], generation: str, engine: Engine) -> Stored:
    listed = (form for form in forms if _is_listed(form, generation, engine))
    return next(listed, next(form for form in forms if form.format != "fp8-on-load"))


def _is_listed(form: Stored, generation: str, engine: Engine) -> bool:
    facts = {"weights": form.format, "method": form.method or UNNAMED, "gpu": generation}
    rows = (row for row in rows_of("weights") if row.engine == engine)
    return any(all(row.allows(*fact) for fact in facts.items()) for row in rows)


def standing_notes(engine: Engine) -> list[str]:
    """What every answer on this engine says."""
    return list(_tables().get(engine, {}).get("notes", ()))


def prefills_apart(engine: Engine) -> bool:
    """True if the engine runs prefill in steps of its own, rather than mixed with decode."""
    return bool(_tables().get(engine, {}).get("prefills_apart"))


def balances_prompts(engine: Engine) -> bool:
    return bool(_tables().get(engine, {}).get("balances_prompts"))


def has_table(engine: str) -> bool:
    """An engine with no table is limited by physics alone."""
    return engine in _tables()


def released_engines() -> tuple[Engine, ...]:
    """Those whose last release runs our commands. A search has the others only by name."""
    return tuple(engine for engine, table in _tables().items() if table.get("released", True))


@cache
def _tables() -> dict[Engine, dict[str, Any]]:
    paths = {engine: _ENGINES / engine / "support.toml" for engine in ENGINES}
    return {engine: read_shipped(path) for engine, path in paths.items() if path.exists()}


def _row(engine: Engine, entry: dict[str, Any], groups: dict[str, list[object]]) -> Row:
    def members(value: object) -> list[object]:
        if isinstance(value, list):
            return [member for each in value for member in members(each)]
        return members(groups[value]) if isinstance(value, str) and value.isupper() else [value]

    rest = dict(entry)
    return Row(
        engine=engine,
        evidence=rest.pop("evidence"),
        over=frozenset(members(rest.pop("over"))) if "over" in rest else None,
        flags=rest.pop("flags", {}),
        env=rest.pop("env", {}),
        config=rest.pop("config", {}),
        router=rest.pop("router", {}),
        by_threshold=rest.pop("by_threshold", False),
        note=rest.pop("note", None),
        needs=rest.pop("needs", None),
        decode_tokens=rest.pop("decode_tokens", float("inf")),
        graphs=rest.pop("graphs", True),
        hides=rest.pop("hides", {}),
        packed=rest.pop("packed", {}),
        unless={fact: frozenset(members(v)) for fact, v in rest.pop("unless", {}).items()},
        when={fact: frozenset(members(values)) for fact, values in rest.items()},
    )
