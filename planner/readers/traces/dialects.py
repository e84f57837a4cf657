"""What each product's log means by its columns. To read another product's, add a row.

Patterns match a whole title, in lower case and without punctuation. They are in order of
preference, and `GENERAL` stands for those of `columns.py`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

GENERAL = "<general>"
COUNT = "(usage|genaiusage)?(n|num|numberof|total)?"
UNCACHED = f"{COUNT}(uncachedinputtokens|inputuncachedtokens|inputtokensnocache)"


@dataclass(frozen=True, eq=False)
class Dialect:
    name: str
    source: str
    """Where its meanings are stated."""
    marks: tuple[str, ...] = ()
    """A product's export is known by having a title for each of these."""
    unless: str = "(?!)"
    """A title that shows that the log is another's."""
    titled: Mapping[str, str] = field(default_factory=dict)
    """Any other log is known by the titles of its fields. An absent field's is empty."""
    input_has_cache: bool | None = None
    """Whether the input includes cache reads and writes. None leaves it to `CONVENTIONS`."""
    output_has_reasoning: bool = True
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The only fields that are read from a product's export."""
    packed: tuple[str, ...] = ()
    """Columns that hold an object, which `unpacking.py` turns into columns."""
    buckets: Mapping[str, str] = field(default_factory=dict)
    """The keys of that object that add up to each field. The first match holds."""
    not_requests: str = "(?!)"
    """The values of "kind" on rows that generate no text."""
    failure: str = "(?!)"
    """Its own values of "status" for a request that failed."""
    if_parts_lack: str = ""
    """What to export instead, if the log lacks the cache reads or the reasoning to add."""
    refusal: str = ""
    """Why it cannot be read, and what to export instead."""


_BUCKETS = {
    "": ".*cost.*|.*time",
    "total": "total(tokens?(count)?)?",
    "input": "(input|prompt)(tokens?(count)?)?",
    "output": "(output|completion|candidates)(tokens?(count)?)?",
    "cached": "cachedcontenttokencount",  # Gemini's sum, which may stand beside its parts.
    "cache_read": ".*(?<!un)(?<!non)cache(d|read|hit).*",
    "cache_write": ".*cache(creation|write).*",
    "reasoning": ".*(reasoning|thought|thinking).*",
    "other_input": ".*(input|prompt).*",
    "other_output": ".*(output|completion).*",
}
_USAGE = "(genaiusage|llmusage|aiusage|usage)?"

_HELICONE = Dialect(
    "Helicone's requests",
    "github.com/Helicone/helicone, packages/cost/usage: cached, audio and reasoning tokens are "
    "taken out of the prompt and the completion",
    marks=(
        "prompttokens",
        "promptcache(read|write)tokens|cachereferenceid|helicone.+|responsecreatedat",
    ),
    input_has_cache=False,
    output_has_reasoning=False,
    columns={
        "time": ("requestcreatedat", "createdat", GENERAL),
        "input": ("prompttokens",),
        "output": ("completiontokens",),
        "cache_read": ("promptcachereadtokens",),
        "cache_write": ("promptcachewritetokens",),
        "other_input": ("promptaudiotokens",),
        "other_output": ("completionaudiotokens",),
        "reasoning": ("reasoningtokens",),
        "requests": (GENERAL,),
        "model": ("model", "responsemodel", "requestmodel"),
        "status": ("responsestatus", "status(code)?"),
        "kind": ("targeturl", "(request)?path"),
        "id": ("requestid", "id", "responseid"),
        "answered_by": ("cachereferenceid",),
    },
    not_requests=r".*(/(embeddings|moderations|rerank|images|audio)\b|embedcontent).*",
    failure=r"-\d",
    if_parts_lack="Helicone's JSONL export has every column.",
)

PRODUCTS = (
    Dialect(
        "Langfuse's traces",
        "langfuse.com/docs/api-and-data-platform/features/blob-storage-export-fields",
        marks=("timestamp", "bookmarked|htmlpath", "public", "release"),
        refusal="A trace may hold any number of requests. Export the observations instead.",
    ),
    Dialect(
        "Langfuse's observations",
        "langfuse.com/docs/observability/features/token-and-cost-tracking: each token is in one "
        "key of usage_details",
        marks=("starttime", "usagedetails.*|parentobservationid|inputusage"),
        input_has_cache=False,
        output_has_reasoning=False,
        packed=("usage_?details", "usage"),
        buckets=_BUCKETS,
        columns={
            **{name: (f"usage{name.replace('_', '')}",) for name in _BUCKETS if name},
            "time": ("starttime",),
            "input": ("usageinput", "inputusage", "(input|prompt)tokens"),
            "output": ("usageoutput", "outputusage", "(output|completion)tokens"),
            "model": ("model", "providedmodelname"),
            "status": ("level",),
            "kind": ("type",),
            "id": ("id",),
            "trace": ("traceid",),
            "parent": ("parentobservationid",),
        },
        not_requests="(?!generation$).+",
    ),
    # Its dashboard's export.
    replace(_HELICONE, marks=("heliconemetadata.*",), packed=("helicone_?metadata",)),
    _HELICONE,
    # A few of its columns, and none of a provider's own reply.
    replace(_HELICONE, marks=("prompttokens", "requestcreatedat"), unless=".*details|cache.+"),
    Dialect(
        "OpenRouter's activity and generations",
        "openrouter.ai/docs, Usage Accounting and Activity Export: native counts are the model's "
        "own, and the completion includes reasoning",
        marks=("(native)?tokensprompt", "generationid|modelpermaslug|nativetokens.+"),
        input_has_cache=True,
        columns={
            "time": (GENERAL,),
            "date": (GENERAL,),
            "input": ("nativetokensprompt", "tokensprompt"),
            "output": ("nativetokenscompletion", "tokenscompletion"),
            "cached": ("nativetokenscached", "tokenscached"),
            "reasoning": ("nativetokensreasoning", "tokensreasoning"),
            "requests": (GENERAL,),
            "model": ("model", "modelpermaslug"),
            "status": ("finishreason(normalized)?",),
            "interrupted": ("cancelled",),
            "kind": ("apitype",),
            "id": ("generationid", "id"),
        },
        not_requests="embeddings?|rerank",
    ),
    Dialect(
        "OpenTelemetry's spans",
        "opentelemetry.io/docs/specs/semconv/gen-ai: gen_ai.usage.*, gen_ai.operation.name",
        marks=(".*(genai(usage|operation)|llmtokencount).*|starttimeunixnano",),
        packed=("(span_?)?attributes?", "tags?"),
        columns={
            "time": ("starttime(unixnano)?", GENERAL),
            "date": (GENERAL,),
            "input": (
                *("genaiusageinputtokens", "genaiusageprompttokens", "llmtokencountprompt"),
                *(f"{_USAGE}(input|prompt)tokens", UNCACHED),
            ),
            "output": (
                *("genaiusageoutputtokens", "genaiusagecompletiontokens"),
                *("llmtokencountcompletion", f"{_USAGE}(output|completion)tokens"),
            ),
            "cached": (
                *(f"{_USAGE}(inputtokenscached|cachedinputtokens)", ".*detailscachedtokens"),
                GENERAL,
            ),
            "cache_read": (
                f"{_USAGE}(details)?cacheread(input)?tokens",
                ".*detailscacheread(tokens)?",
            ),
            "cache_write": (
                f"{_USAGE}(details)?cache(creation|write)(input)?tokens",
                ".*(details|inputtokens)cachewrite",
            ),
            "reasoning": (
                f"{_USAGE}(details)?(reasoning|thoughts)(output)?tokens",
                ".*(details|outputtokens)reasoning",
            ),
            "total": (f"{_USAGE}totaltokens", "llmtokencounttotal"),
            "requests": (GENERAL,),
            "model": ("genairequestmodel", "genairesponsemodel", "(llm)?model(name)?"),
            "status": ("(otel|status)?statuscode", GENERAL),
            "interrupted": ("error(type)?",),
            "kind": ("genaioperationname", "llmrequesttype", "(openinference|traceloop)spankind"),
            "id": ("((span)?context)?spanid", "id"),
            "trace": ("((span)?context)?traceid",),
            "parent": ("parent(span)?id|parentspancontextspanid|referencesspanid",),
        },
        not_requests=".*(embed|tool|agent|workflow|chain|task|retriev|rerank|guardrail|evaluat).*",
        failure="2",
    ),
)
SPANS = PRODUCTS[-1]

CONVENTIONS = (
    Dialect(
        "Anthropic's usage reports",
        "Anthropic's Admin API, usage_report: uncached_input_tokens",
        titled={"input": UNCACHED},
        input_has_cache=False,
    ),
    Dialect(
        "Langfuse's usage, in another log",
        PRODUCTS[1].source,
        titled={"input": "input", "cached": "input.*"},
        input_has_cache=False,
    ),
    Dialect(
        "OpenTelemetry's GenAI attributes",
        "gen_ai.usage.cache_read.input_tokens: included in gen_ai.usage.input_tokens",
        titled={"input": "genai.*"},
        input_has_cache=True,
    ),
    Dialect(
        "OpenAI's chat completions, and LiteLLM's logs",
        "OpenAI's API, prompt_tokens_details. LiteLLM keeps Anthropic's names beside that total",
        titled={"input": ".*prompt.*"},
        input_has_cache=True,
    ),
    Dialect(
        "OpenAI's responses and usage",
        "OpenAI's Usage API: input_tokens includes input_cached_tokens",
        titled={"cached": ".+", "cache_read": ""},
        input_has_cache=True,
    ),
    Dialect(
        "Anthropic's replies",
        "Anthropic's Messages API: the input is the sum of input_tokens and both cache counts",
        input_has_cache=False,
    ),
)
"""Whose meaning a log's names have. The first row that fits holds, and the last fits any."""
