"""Try changes to one flag of a pool, and report what each gains alone."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from planner import engines
from planner.engines.launching.arguments import Arguments
from planner.engines.launching.memory import settings_of
from planner.features.audit.answer import Change, Finding
from planner.features.audit.changes import as_launched, changes
from planner.features.audit.faults import faults_of
from planner.features.audit.loaded import Loaded, saving
from planner.features.audit.running import Running
from planner.physics.budget import MOST_FRACTION
from planner.solve.space import CHUNKS, MAX_BATCH
from planner.solve.tested import is_tested
from planner.spec.pool import Pool
from planner.spec.question import Question
from planner.spec.support import stored_form

_NOTICEABLE = 0.03
_DRAFT_TOKENS = 2


class _Trial(NamedTuple):
    setting: str
    text: str
    changed: Running
    change: Change | None = None
    """The change to report, for a setting that `launch` has no flag for."""


def findings_of(number: int, loaded: Loaded, speed: float) -> list[Finding]:
    """The faults, then the gains, largest first. Each keeps `speed` and the context limit."""
    running, question = loaded.running, loaded.question
    base = loaded.curve.most_at(speed)[0] / loaded.curve.size
    limit = min(running.context_limit(question), running.longest_held(question))
    best: dict[str, tuple[_Trial, float | None]] = {}
    for trial in _trials(running, loaded.pool, question):
        curve = trial.changed.curve(question, loaded.timing)
        rate, batch = curve.most_at(speed)
        gain = rate / curve.size / base - 1 if base else None
        least = best[trial.setting][1] or 0 if trial.setting in best else _NOTICEABLE
        if not rate or (gain is not None and gain <= least):
            continue
        if trial.setting in ("batch", "layout"):
            trial = trial._replace(changed=trial.changed.changed(batch=batch))
        if trial.changed.longest_held(question) >= limit:
            best[trial.setting] = trial, gain
    found = (_finding(number, loaded, speed, trial, gain) for trial, gain in best.values())
    gains = sorted(filter(None, found), key=lambda finding: -(finding.capacity_change or 0))
    return [*faults_of(number, loaded, speed), *gains]


def _finding(
    number: int, loaded: Loaded, speed: float, trial: _Trial, gain: float | None
) -> Finding | None:
    running, pool = loaded.running, loaded.pool
    before, after = (as_launched(server, pool) for server in (running, trial.changed))
    if not (flags := (trial.change,) if trial.change else tuple(_as_given(running, before, after))):
        return None
    kept = min(loaded.replicas_at(speed) or pool.replicas, pool.replicas) * pool.gpus_per_replica
    replicas, size = loaded.replicas_at(speed, trial.changed), int(trial.changed.layouts.size[0])
    saved = saving([(loaded, kept, replicas * size)]) if replicas else None
    return Finding(
        pool=number,
        flag=flags[0].flag,
        changes=flags,
        text=trial.text,
        capacity_change=gain,
        saving_per_month=saved,
        replicas=replicas if saved else None,
    )


def _as_given(running: Running, before: Arguments, after: Arguments) -> Iterator[Change]:
    """The changed flags, with `now` cleared where the source left the flag at its default."""
    given = {
        before.flags[setting] for setting in running.arguments.flags if setting in before.flags
    }
    for change in changes(before, after):
        yield change if change.flag in given else change.model_copy(update={"now": None})


def _trials(running: Running, pool: Pool, question: Question) -> Iterator[_Trial]:
    """The changes that the engine supports. A new layout must also be one with a known run."""
    role, prompt = pool.role, pool.workload.input
    for trial in _ideas(running, pool):
        layouts = trial.changed.layouts
        is_same = layouts.deployment(0, role, 1).ways == pool.ways
        is_harmless = is_same and trial.setting in ("batch", "eager", "memory_fraction")
        is_known = is_same or question.layouts == "all" or is_tested(layouts, role, prompt)[0]
        if is_harmless or (is_known and not engines.first_refusal(layouts, role)):
            yield trial


def _ideas(running: Running, pool: Pool) -> Iterator[_Trial]:
    flags, model, now = running.arguments.flags, running.served.model, running.deployment
    yield _Trial("batch", "Let more requests run at once.", running.changed(batch=MAX_BATCH))
    if not running.has_graphs:
        graphs = Change(flag=flags["eager"], now="", then=None)
        yield _Trial("eager", "Turn CUDA graphs on.", replace(running, has_graphs=True), graphs)
    if running.memory_fraction:
        usual = settings_of([pool], [running.layouts])[0].fraction if pool.fits else MOST_FRACTION
        roomier = replace(running, memory_fraction=usual)
        yield _Trial("memory_fraction", "Give the KV cache more of the memory.", roomier)
    if now.kv_dtype == "bf16":
        text = "Keep the KV cache in FP8. Check your answers' quality."
        yield _Trial("kv", text, running.changed(kv_dtype="fp8"))
    if now.weight_dtype == "bf16":
        narrow = running.changed(weight_dtype="fp8")
        stored = stored_form(model, "fp8", running.gpu, now.engine)
        change = Change(flag="the checkpoint", now=running.served.checkpoint, then=stored.source)
        if stored.format == "fp8-on-load":
            change = Change(flag="--quantization", now=None, then="fp8")
        if stored.source:
            yield _Trial(
                "weights", "Serve FP8 weights. Check your answers' quality.", narrow, change
            )
    for chunk in CHUNKS if now.role == "both" else ():
        text = "Change the prefill chunk size, which also changes the TTFT."
        yield _Trial("chunk", text, running.changed(chunk_tokens=chunk))
    if model.can_draft and not now.draft_tokens and now.role == "both":
        text = "Turn speculative decoding on. The gain depends on your traffic."
        yield _Trial("drafts", text, running.changed(draft_tokens=_DRAFT_TOKENS))
    for stage in (n for n in (1, 2, 4, 8, 16, 32) if pool.gpus % n == 0):
        ways = [(stage, 1, 1)]
        if model.expert_layers:
            ways += [(stage, 1, stage), (1, stage, stage)]
        for tp, dp, ep in dict.fromkeys(ways):
            other = running.changed(tp=tp, dp=dp, ep=ep, pp=1, overlap="none", redundant_experts=0)
            yield _Trial("layout", f"Run each replica as {other.deployment.ways}.", other)
