"""One row is a flag, a keyword, a scenario's key, an input of `whatif` and a line of the manual."""

import json

import pytest

import planner
from planner.features.whatif.cases import Cases
from planner.features.whatif.inputs import Inputs
from planner.question.options import PLAN
from planner.question.scenario import question_of
from planner.question.spelling import invocation_of
from planner.solve.reuse import curves_of
from tests.api.solving import cheapest
from tests.api.test_drafts_and_images import EAGLE
from tests.cli.option_tables import COMMANDS, PAGE, rewritten

TRACE = "scenarios/bursty-trace.csv"
LOG = "models.csv"
PRICES = "prices.csv"
SMALL = {"model": "qwen3-8b", "gpu": "h100,l40s", "speed": 30, "rate": 20, "engine": "vllm"}
IDLE = SMALL | {"rate": None}
EXPERTS = {"model": "deepseek-v3", "gpu": "h200", "rate": 5, "role": "both", "engine": "sglang"}
VISION = SMALL | {"model": "gemma-4-26b-a4b", "gpu": "h100"}
DRAFT = "draft.json"
LISTED = SMALL | {"gpu": "h100", "prices": PRICES}
# A value that changes the question, and a base for which it means something.
SAMPLES = {
    "speed": (120, SMALL),
    "tpot": ("9ms", SMALL | {"speed": None}),
    "ttft": ("250ms", SMALL),
    "rate": (70, SMALL),
    "conversations": ("300k/day", IDLE | {"turns": 4}),
    "people": (900, IDLE),
    "users": (300, IDLE),
    "requests": ("2M", IDLE),
    "deadline": ("3h", IDLE | {"requests": "2M"}),
    "input": ("9k", SMALL),
    "output": (200, SMALL),
    "context": ("12k", SMALL),
    "max_length": ("40k", SMALL),
    "trace": (TRACE, IDLE),
    "trace_model": ("big", IDLE | {"trace": LOG}),
    "scale": (30, IDLE | {"trace": TRACE}),
    "prefix_hit": ("80%", SMALL),
    "turns": (4, SMALL),
    "think_time": ("2s", SMALL | {"turns": 4}),
    "shared_prefix": ("2k", SMALL),
    "offload": ("2TiB", SMALL | {"turns": 4}),
    "engine": ("sglang", SMALL),
    "weights": ("fp8", SMALL),
    "kv": ("bf16", SMALL),
    "role": ("split", SMALL),
    "overlap": ("none", EXPERTS),
    "chunk_tokens": ("4Ki", SMALL),
    "draft_tokens": (2, EXPERTS),
    "accepted": (1.2, EXPERTS | {"draft_tokens": 1}),
    "draft": (DRAFT, SMALL),
    "images": (3, VISION),
    "image_size": ("2000x200", VISION | {"images": 2}),
    "text_only": (True, VISION),
    "tp": (2, SMALL),
    "dp": (16, EXPERTS),
    "ep": (16, EXPERTS),
    "pp": (2, SMALL),
    "spares": (2, SMALL),
    "gpu": ("l40s", SMALL),
    "prices": ("reserved", SMALL | {"gpu": "h100"}),
    "cloud": ("aws", SMALL),
    "whole_instances": (False, SMALL | {"gpu": "mi355x"}),
    "spot": (True, LISTED),
    "region": ("west", LISTED),
    "max_gpus": (1, SMALL),
    "budget": ("$5", SMALL),
    "power": ("900W", SMALL),
    "mix": (True, SMALL),
    "layouts": ("all", SMALL),
    "within": (0.5, IDLE | {"model": "qwen3-32b"}),
    "confidence": (0.9, SMALL),
    "headroom": (0.6, SMALL),
    "link_load": (0.01, SMALL | {"tp": 2}),
    "time_limit": ("30s", SMALL),
    "price": (9, SMALL),
    "stock": (1, SMALL),
    "owned": (2, SMALL),
    "owned_price": (0, SMALL | {"owned": "h100=2"}),
    "model": ("llama-3.1-8b", SMALL),
}
KEYS = [name for name, row in PLAN.items() if row.scope != "run"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / PRICES).write_text(
        "InstanceType,AcceleratorName,AcceleratorCount,Price,SpotPrice,Region\n"
        "gpu_1x_h100_sxm5,H100,1,3,2,east\ngpu_1x_h100_sxm5,H100,1,4,3,west\n"
    )
    (tmp_path / LOG).write_text("t,model,in,out\n0,big,900,90\n1,small,9,9\n2,big,700,70\n")
    (tmp_path / DRAFT).write_text(json.dumps(EAGLE | {"vocab_size": 151_936}))
    monkeypatch.chdir(tmp_path)


def is_by_gpu(name):
    return name in PLAN and PLAN[name].scope == "gpu"


def with_sample(name):
    value, base = SAMPLES[name]
    return base | {name: f"h100={value}" if is_by_gpu(name) else value}


def test_the_manual_has_the_rows_of_the_code():
    page = PAGE.read_text("utf-8")
    assert page == rewritten(page), "Run: python -m tests.cli.option_tables"
    assert page.count("`--link-load SHARE` | The highest utilisation of a link. Default: 0.8") == 1
    assert [name for name in COMMANDS if f"<!-- {name} -->" not in page] == []


@pytest.mark.parametrize("name", [*KEYS, "gpu", "model"])
def test_a_varied_case_asks_what_the_option_asks(name):
    (value, base), asked = SAMPLES[name], with_sample(name)
    inputs = Inputs(base["model"], {key: base[key] for key in base if key != "model"})
    values = inputs.case({f"{name}.h100" if is_by_gpu(name) else name: value})
    model, (question, _) = asked.pop("model"), inputs.question(values)
    assert question == question_of(model, asked)
    # Such a case reuses the base's solver, which must then keep nothing of the base's limits.
    if curves_of(question) == curves_of(inputs.base):
        case, plan = Cases(inputs)(values), cheapest(model, **asked)
        assert (case.pools, case.rentals) == ((plan.pools, plan.rentals) if plan else ((), ()))


@pytest.mark.parametrize("name", [*KEYS, "gpu"])
def test_a_stored_option_asks_the_same_from_the_command_line(name):
    asked = with_sample(name)
    model = asked.pop("model")
    stored = invocation_of(model, asked)
    assert question_of(stored.model, dict(stored.options)) == question_of(model, asked)


@pytest.mark.parametrize("name", KEYS)
def test_a_scenarios_key_asks_what_the_option_asks(tmp_path, name):
    (value, base), scope = SAMPLES[name], PLAN[name].scope
    line = f"{name} = {str(value).lower() if isinstance(value, bool) else repr(value)}\n"
    tables = {"settings": "", "service": f'[[service]]\nmodel = "{base["model"]}"\n'}
    tables["gpu"] = "[gpu.h100]\n"
    # A trace that is an option would set the file's scale aside.
    line += f"trace = {TRACE!r}\n" * (name == "scale")
    line += f"trace = {LOG!r}\n" * (name == "trace_model")
    text = "".join(head + line * (place == scope) for place, head in tables.items())
    (path := tmp_path / "one.toml").write_text(text)
    if name in ("trace", "scale"):
        (tmp_path / "scenarios").mkdir()
        (tmp_path / TRACE).write_text("t,input,output\n0,100,100\n1,1000,300\n")
    others = {key: setting for key, setting in base.items() if key not in ("model", name)}
    options = {key: setting for key, setting in with_sample(name).items() if key != "model"}
    from_file = question_of(path, others | {"trace": None})
    assert from_file == question_of(base["model"], options) != question_of(base["model"], others)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: planner.plan("qwen3-8b", sped=20), 'unknown option "sped". Did you mean "speed"'),
        (lambda: planner.estimate("qwen3-8b", gpu="h100", bach=2), 'Did you mean "batch"'),
        (lambda: planner.whatif("qwen3-8b", very={"rate": 1}), 'Did you mean "vary"'),
    ],
)
def test_a_misspelt_keyword_is_refused(call, message):
    with pytest.raises(planner.InputError, match=message):
        call()
