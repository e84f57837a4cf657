"""The console text of vLLM's and SGLang's benchmarks, turned into the fields of their JSON."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from planner.readers.benchmarks.invocation import Invocation
from planner.readers.benchmarks.level import RAMPED, UNKNOWN_LOAD, Level
from planner.readers.benchmarks.records import Record, as_float
from planner.readers.benchmarks.serving import sglang_level, vllm_level
from planner.readers.decimals import with_point
from planner.spec.errors import InputError
from planner.spec.units import MIB

MAX_CHARACTERS = 32 * MIB
MAX_LINES = 500_000

# Of several labels for a field, a message names the first.
_LABELS = {
    "Backend": "backend",
    "Traffic request rate": "request_rate",
    "Request rate configured (RPS)": "request_rate",
    "Traffic ramp-up strategy": "ramp_up",
    "Maximum request concurrency": "max_concurrency",
    "Max request concurrency": "max_concurrency",
    "Max reqeuest concurrency": "max_concurrency",
    "Successful requests": "completed",
    "Failed requests": "failed",
    "Benchmark duration (s)": "duration",
    "Total input tokens": "total_input_tokens",
    "Total generated tokens": "total_output_tokens",
    "Total generated tokens (retokenized)": "total_output_tokens_retokenized",
    "Request throughput (req/s)": "request_throughput",
    "Output token throughput (tok/s)": "output_throughput",
    "Peak concurrent requests": "peak",
    "Concurrency": "concurrency",
    "Accept length": "accept_length",
    "Acceptance length": "spec_decode_acceptance_length",
    "Mean E2EL (ms)": "mean_e2el_ms",
    "Mean E2E Latency (ms)": "mean_e2e_latency_ms",
    **{
        f"{statistic} {name} (ms)": f"{statistic}_{name}_ms".lower()
        for statistic in ("Mean", "Median", "P50")
        for name in ("TTFT", "TPOT", "ITL")
    },
}
_NEEDED = ("completed", "duration", "total_input_tokens", "total_output_tokens")
_LOAD = ("request_rate", "max_concurrency", "ramp_up")
_SGLANG_ONLY = {"backend", "total_output_tokens_retokenized", "mean_e2e_latency_ms"}
_WORDS = ("backend", "model")
_TITLE = "Serving Benchmark Result"

# Copying often loses the escape character of a colour code, or spells it out.
_ESCAPES = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|(?:\^\[|\\x1b|\\033|[␛←])?\[[\d;]{1,20}m")
# A label may stand anywhere in its line, so no logger's prefix needs to be known.
_ROW = re.compile(
    '(?P<label>{}):[\\s|*]*(?P<value>not set|[^\\s|*`"]*)'.format("|".join(map(re.escape, _LABELS)))
)
# In a JSON string a block has no real line ends, and the file is then JSON.
_SIGN = re.compile(rf"(?:{_TITLE}|Successful requests:)(?:(?!\\n).){{0,200}}$", re.MULTILINE)
_HEADING = re.compile(r"= [^=]+ =")
_CUT_TIME = re.compile(r"\(ms\):\s*\d*(\.\d?)?\Z")


@dataclass
class Block:
    """One run's printed result: each field's text and place, and what was said above it."""

    place: str
    above: dict[str, str]
    rows: dict[str, tuple[str, str]] = field(default_factory=dict)
    clash: InputError | None = None
    is_whole: bool = False

    def add(self, label: str, value: str, place: str) -> None:
        if self.rows.setdefault(_LABELS[label], (value, place))[0] != value and not self.clash:
            cause = f'has a second "{label}" in one result. Keep the lines of each run together.'
            self.clash = InputError(cause, place=place)

    def has(self, part: str) -> bool:
        return any(part in key for key in self.rows)


def is_console(text: str) -> bool:
    return _SIGN.search(text) is not None


def blocks_in(text: str, place: str) -> Iterator[Block]:
    if len(text) > MAX_CHARACTERS or text.count("\n") > MAX_LINES:
        limits = f"{MAX_CHARACTERS // MIB} MiB or {MAX_LINES:,} lines"
        raise InputError(f"is console text of over {limits}. Keep only the results.", place=place)
    lines = _ESCAPES.sub("", text).replace("\xa0", " ").split("\n")
    # Times are printed with two decimals, so fewer at the very end show a cut.
    if _CUT_TIME.search(lines[-1]):
        lines.pop()
    block, above, is_other_table = None, Invocation(), False
    for number, line in enumerate(lines, start=1):
        here, row = f"{place}, line {number}", _ROW.search(line)
        key = _LABELS[row["label"]] if row else None
        is_title, is_rule = _TITLE in line, line.rstrip().endswith("===")
        # A paste may leave out the rules above and below a block.
        is_next = key in (*_LOAD, "backend", "completed") and block and block.has("ttft")
        if block and (is_title or is_rule or is_next):
            yield replace(block, is_whole=is_rule and not is_title)
            block = None
        if is_title or is_rule:
            is_other_table = not is_title and bool(_HEADING.search(line))
        if not block and (is_title or (key == "completed" and not is_other_table)):
            block, above = Block(here, above.settings()), Invocation()
        if block and row:
            block.add(row["label"], row["value"], here)
        elif row and key in _LOAD:
            above.printed[str(key)] = row["value"]
        else:
            above.read(line)
    if block:
        yield block


def console_level(block: Block) -> Level:
    if block.clash:
        raise block.clash
    rows = {key: (value, block.place) for key, value in block.above.items()} | block.rows
    if "ramp_up" in rows:
        raise InputError(RAMPED, place=block.place)
    fields = {key: _value(key, *row) for key, row in rows.items()}
    is_sglang = not _SGLANG_ONLY.isdisjoint(rows)
    if fields.get("completed") != 0:
        _refuse_partial(block, is_sglang=is_sglang)
    record = Record({"request_rate": math.inf} | fields, block.place)
    found = sglang_level(record) if is_sglang else vllm_level(record)
    found = replace(found, model=fields.get("model"))
    # The versions of vLLM that print failures or peaks also print any cap or rate that was set.
    if found.is_burst and not {"max_concurrency", "failed", "peak", "backend"} & rows.keys():
        return replace(found, is_burst=False, remarks=(*found.remarks, UNKNOWN_LOAD))
    return found


def _refuse_partial(block: Block, *, is_sglang: bool) -> None:
    needed = list(_NEEDED)
    if not block.has("tpot"):
        if is_sglang:
            needed.append("mean_e2e_latency_ms")
            if not block.has("median_ttft"):
                needed.append("mean_ttft_ms")
        elif not block.is_whole:
            needed.append("median_tpot_ms")
    for key in needed:
        if key not in block.rows:
            cause = f'has no line "{_label(key)}". Give the whole result of a text generation run.'
            raise InputError(cause, place=block.place)


def _value(key: str, text: str, place: str) -> object:
    if key in _WORDS or (key == "request_rate" and text in ("inf", "trace")):
        return text
    if key == "max_concurrency" and text in ("None", "not set"):
        return None
    amount = as_float(with_point(text, ".", place))
    if not 0 <= amount < math.inf:
        raise InputError(f'"{_label(key)}" must be followed by a number, 0 or above.', place=place)
    return amount


def _label(key: str) -> str:
    return next((label for label, its_key in _LABELS.items() if its_key == key), key)
