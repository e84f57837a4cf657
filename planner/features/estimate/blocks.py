"""One given deployment: whether it fits, how fast it is, and where the time goes."""

from planner.report import evidence, replica, words
from planner.report.blocks import (
    Bar,
    Bullets,
    Facts,
    Heading,
    Headline,
    Note,
    Phrases,
    Report,
    Section,
    Span,
    Strip,
    Table,
    Text,
    Tone,
)
from planner.report.words import figure, percent
from planner.spec.deployment import Estimate, Timeline
from planner.spec.notes import is_about

_MEANINGS = {
    "attention": "over the KV cache",
    "projections": "into and out of attention",
    "dense": "dense and shared feed-forward",
    "experts": "routed feed-forward",
    "links": "not overlapped with compute",
    "host": "the engine's CPU overhead",
    "other": "output head, element-wise",
    "prefill": "stalls for new prompts",
    "speculation": "proposing draft tokens",
}


def estimate_page(estimate: Estimate) -> Report:
    e = estimate
    cache = f"room for {e.memory.kv_tokens:,} tokens" + (" per DP rank" if e.dp > 1 else "")
    subject = f"{e.model_title} on {e.gpus_per_replica} × {e.gpu_title}"
    return [
        Heading([subject, words.lengths(e.workload)], _settings(e)),
        _verdict(e),
        Facts(
            [
                ("speed", replica.speed(e)),
                ("TTFT", replica.first_token(e)),
                ("capacity", replica.throughput(e)),
                ("memory", replica.memory(e)),
                (
                    "KV cache",
                    f"{e.memory.kv_bytes_per_token:,.0f} bytes per token on each GPU\n{cache}",
                ),
                ("prefix hits", replica.prefix_hits(e)),
                ("links", replica.links(e)),
                ("evidence", evidence.of_replica(e)),
                ("ranges", evidence.of_ranges(e)),
            ]
        ),
        _time(e),
        _layer(e),
        Bullets("Assumed", e.assumptions),
    ]


def _settings(e: Estimate) -> list[str]:
    parts = [
        e.engine,
        e.gpus_per_replica > 1 and e.ways,
        f"batch {e.batch:,}",
        f"{e.weight_dtype} weights",
        f"{e.kv_dtype} KV",
        e.overlap != "none" and f"{e.overlap} overlap",
        e.redundant_experts and words.plural(e.redundant_experts, "redundant expert"),
        e.draft_tokens and words.plural(e.draft_tokens, "draft token"),
    ]
    return [part for part in parts if part]


def _verdict(e: Estimate) -> Headline:
    m = e.memory
    if e.fits:
        return Headline(f"Fits: memory has room for a batch of up to {m.max_batch:,}.")
    if m.used_gib <= m.total_gib < m.loading_gib:
        return Headline(
            f"Does not fit: the weights take {figure(m.loading_gib)} GiB per GPU before they are "
            f"quantised, and it has {figure(m.total_gib)}. Use another engine, more GPUs or a "
            "quantised checkpoint.",
            "bad",
        )
    limit = e.workload.max_length
    request = f"request of {limit:,} tokens (--max-length)" if limit else "request"
    way_out = (
        f"The largest batch that fits is {m.max_batch:,}."
        if m.max_batch
        else f"Not even one {request} fits: spread it over more GPUs with --tp, --ep or --pp."
    )
    if any(is_about(note, "cache_split") for note in e.assumptions) and e.cache_split == "default":
        way_out += " First try --cache-split fitted."
    needs = f"it needs {figure(m.used_gib)} GiB per GPU and has {figure(m.total_gib)}"
    return Headline(f"Does not fit: {needs}. {way_out}", "bad")


def _time(e: Estimate) -> Section:
    step = replica.step_time(e)
    shares, what = step.shares, "TPOT" if e.tpot_ms else "TTFT"
    rows: list[list[Text]] = [
        [name, figure(step.parts[name]), percent(share), Bar(share), _MEANINGS[name]]
        for name, share in shares.items()
    ]
    title = f"Where the {what} goes: the largest part is {next(iter(shares))}"
    return Section(title, [Table(["part", ">ms", ">share", "", ""], rows)])


_CELLS = 68
_PENS: dict[str, tuple[str, str, Tone | int]] = {
    "qkv": ("q", "QKV", 4),
    "attention": ("a", "attention", 0),
    "output": ("o", "output", 4),
    "shared": ("f", "feed-forward", 3),
    "up": ("u", "experts up", 1),
    "down": ("d", "experts down", 6),
    "elementwise": ("e", "element-wise", "faint"),
    "host": ("h", "host", "faint"),
    "attention_reduce": ("R", "all-reduce", 2),
    "feed_forward_reduce": ("R", "all-reduce", 2),
    "dispatch": ("D", "dispatch", 7),
    "combine": ("C", "combine", 7),
}


def _layer(estimate: Estimate) -> Section:
    timeline = estimate.timeline
    title = f"One layer: {figure(timeline.duration_us)} µs"
    if estimate.role == "both":
        title += " in a decode-only step"
    if estimate.overlap != "none":
        hidden, links = figure(timeline.hidden_us), figure(timeline.link_us)
        title += f"; overlap hides {hidden} of {links} µs on links"
    notes = [
        f"{timeline.layers} of the {timeline.total_layers} layers are like it: {timeline.kind}."
    ]
    if timeline.microbatches > 1:
        notes.append(
            "The legend sums both microbatches. One computes while the other communicates."
        )
    spent: dict[tuple[str, str, Tone | int], float] = {}
    for activity in timeline.activities:
        pen = _PENS[activity.operator]
        spent[pen] = spent.get(pen, 0) + activity.end_us - activity.start_us
    keys = [
        (Span(letter, tone), f" {name} {figure(us)}") for (letter, name, tone), us in spent.items()
    ]
    lanes = Facts([(lane, _lane(timeline, lane)) for lane in ("compute", "links")])
    return Section(title, [lanes, Note(Phrases(keys)), *(Note(note, "faint") for note in notes)])


def _lane(timeline: Timeline, lane: str) -> Strip:
    cells = [Span("·", "faint")] * _CELLS
    for activity in timeline.activities:
        if activity.lane == lane:
            start, end = (
                round(us / timeline.duration_us * _CELLS)
                for us in (activity.start_us, activity.end_us)
            )
            letter, _, tone = _PENS[activity.operator]
            cells[start:end] = [Span(letter, tone)] * (end - start)
    return Strip(tuple(cells))
