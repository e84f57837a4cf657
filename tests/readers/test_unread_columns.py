"""Every column that is not read is named, also where the file is a pipe."""

import json
import os

import pytest

import planner
from tests.readers.test_fuzz import RUNS
from tests.readers.test_kernels import round_times, write
from tests.readers.usage_forms import FORMS

SMALL = {"gpu": "h100", "speed": 30, "engine": "vllm", "role": "both", "tp": 1}
POINTS = "gpu,batch,context,measured\nh20,32,4096,300\nh800,32,4096,500\n"
SKYPILOT = "InstanceType,AcceleratorName,AcceleratorCount,Price\ngpu_1x_h100_sxm5,H100,1,3\n"
TABLES = {
    "trace": (
        "t_s,in,out\n0,5,5\n1,5,5\n",
        lambda path: planner.plan("qwen3-8b", trace=path, **SMALL),
    ),
    "hourly": (
        "hour,rate\n" + "".join(f"{hour},1\n" for hour in range(24)),
        lambda path: planner.schedule("qwen3-8b", hourly=path, **SMALL),
    ),
    "prices": ("gpu,price\nh100,2\n", lambda path: planner.plan("qwen3-8b", prices=path, **SMALL)),
    "skypilot": (SKYPILOT, lambda path: planner.plan("qwen3-8b", prices=path, **SMALL)),
    "validate": (RUNS.replace("\nm,", "\nqwen3-8b,"), planner.validate),
    "calibrate": (
        RUNS.replace("\nm,", "\nqwen3-8b,"),
        lambda path: planner.calibrate([path], model="qwen3-8b", gpu="h100"),
    ),
    "points": (POINTS, lambda path: planner.score_roofline("deepseek-v3", path)),
}


@pytest.fixture
def piped():
    if not os.path.isdir("/dev/fd"):  # noqa: PTH112
        pytest.skip("pipes have no names here")
    reader, writer = os.pipe()

    def pipe(text):
        os.write(writer, text.encode())
        os.close(writer)
        return f"/dev/fd/{reader}"

    yield pipe
    os.close(reader)


def widened(text):
    header, *rows = text.splitlines()
    return "\n".join([f"{header},shard_of", *(f"{row},4" for row in rows)])


@pytest.mark.parametrize("name", TABLES)
def test_a_tables_other_column_is_named(piped, name):
    text, answer = TABLES[name]
    assert "shard_of" in answer(piped(widened(text))).model_dump_json()


def test_a_kernel_tables_other_column_is_named(tmp_path):
    table = write(tmp_path, round_times) / "H800_mla.csv"
    table.write_text(widened(table.read_text()))
    plan = planner.plan("deepseek-v3", gpu="h800", kernels=tmp_path, context=4096)
    assert any("shard_of" in note for note in plan.assumptions)


def test_an_apis_answer_is_read_from_a_pipe(piped):
    path = piped(FORMS["openai.json"](3600, [7200] * 24))
    assert planner.schedule("qwen3-8b", trace=path, **SMALL).rates == (2,) * 24


def test_json_names_the_keys_beside_those_read_and_an_unread_object_once(tmp_path):
    usage = {"prompt_tokens": 9, "completion_tokens": 9, "reasoning_tokens": 4}
    rows = [{"t_s": t, "end_time": 9, "usage": usage, "meta": {"a": 1, "b": 2}} for t in (0, 1)]
    (path := tmp_path / "log.json").write_text(json.dumps(rows))
    (warning,) = planner.show(path).warnings
    assert warning == "Columns that were not read: end_time, reasoning_tokens and meta."
