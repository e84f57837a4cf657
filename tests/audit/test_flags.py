"""Flags are read as the engine's own parser reads them."""

import argparse
import json
from pathlib import Path

import pytest

import planner
from planner.engines.launching.arguments import Arguments
from planner.engines.launching.flags import flags_of, plain
from tests.audit.parsing import counts_in, pools_in

REAL_FLAGS = Path(__file__).parents[3] / "shared/data/engine_flags.json"
VLLM, SGLANG = "vllm serve Qwen/Qwen3-8B", "sglang serve --model-path Qwen/Qwen3-8B"
TRTLLM = "trtllm-serve Qwen/Qwen3-8B"
FILE = "echo 'model: a/b\\ntensor_parallel_size: 4' > c.yaml; "
READ = [
    (f"{VLLM} --tensor-parallel 4", "1x4"),
    (f"{VLLM} --tensor_par=4 --pipeline 2", "1x8"),
    (f"{VLLM} -tp 8 --tensor-parallel-size 2", "1x2"),
    (f"{VLLM} --served-model-name a b -tp=2", "1x2"),
    (f"{SGLANG} --tensor-parallel 2 --data-parallel 3", "3x2"),
    (f"{FILE}{VLLM} --config c.yaml", "1x4"),
    (f"{FILE}{VLLM} -tp 2 --config c.yaml", "1x2"),
    (f"{TRTLLM} --set tensor_parallel_size=4", "1x4"),
    ("""dynamo.trtllm --model Qwen/Qwen3-8B --override-engine-args '{"pp_size": 2}'""", "1x2"),
    (f"{VLLM} --runner generate --cpu-offload-gb 0 -pcp 1 --dtype float16", "1x1"),
    (f"""{VLLM} --hf-overrides '{{"rope_parameters": {{"factor": 4}}}}'""", "1x1"),
]


@pytest.mark.parametrize(("text", "expected"), READ, ids=range(len(READ)))
def test_a_spelling_gives_the_engines_own_layout(tmp_path, text, expected):
    assert counts_in(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("flags", "setting", "expected"),
    [
        ("--enforce-eager --no-enforce-eager", "eager", False),
        ("--no-enable-expert-parallel -ep", "expert_parallel", True),
        ("--no-enable-prefix-caching --enable-prefix-caching", "no_prefix_cache", False),
        ("--enforce", "eager", True),
    ],
)
def test_the_last_form_of_a_switch_holds(flags, setting, expected):
    (pool,) = pools_in(f"{VLLM} {flags}", gpu="h100")
    assert (pool.arguments.has(setting), pool.arguments.unknown) == (expected, [])


def test_the_limits_of_a_build_config_are_the_servers():
    text = f"echo 'build_config: {{max_batch_size: 7}}' > c.yaml; {TRTLLM} --config c.yaml"
    assert pools_in(text, gpu="h100")[0].deployment.batch == 7


REFUSED = [
    (f"{VLLM} --max-num 4", "--max-num-batched-tokens or --max-num-seqs"),
    (f"{TRTLLM} --tp 4", "not a whole flag"),
    (f"{VLLM} --tp 4", "Write -tp"),
    (f"{VLLM} --tp-size 4", "such as --tensor-parallel-size"),
    (f"{VLLM} --tensor-paralel-sise 4", "such as --tensor-parallel-size"),
    (f"{VLLM} --port 80 tensor-parallel-size 4", "without its hyphens"),
    (f"{VLLM} -tp 2.5", "whole number"),
    (f"{VLLM} -tp 0", "whole number"),
    (f"{VLLM} --num-gpus 4", "not a flag of this engine"),
    (f"{VLLM} --runner pooling", "generates no tokens"),
    (f"{VLLM} --task=embed", "generates no tokens"),
    (f"{VLLM} --convert classify", "generates no tokens"),
    (f"{SGLANG} --is-embedding", "generates no tokens"),
    (f"{VLLM} -pcp 2", "context parallelism"),
    (f"{VLLM} --cpu-offload-gb 10", "host memory"),
    (f"{VLLM} --dtype float32", "32-bit"),
    (f"{VLLM} --hf-overrides.num_hidden_layers 2", "may change the model"),
    (f"{VLLM} --config absent.yaml", "beside the source"),
    (f"{FILE}{TRTLLM} --tp_size 2 --config c.yaml", "in one place"),
]


@pytest.mark.parametrize(("text", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_a_flag_that_could_change_the_gpus_or_the_weights_is_refused(tmp_path, text, cause):
    with pytest.raises(planner.InputError, match=cause):
        counts_in(tmp_path, text)


@pytest.mark.skipif(not REAL_FLAGS.exists(), reason="needs the engines' lists of flags")
@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_start_of_a_real_flag_means_what_argparse_takes_it_for(engine):
    real, table = json.loads(REAL_FLAGS.read_text())[engine]["flags"], flags_of(engine)
    parser = argparse.ArgumentParser(add_help=False)
    for flag in real:
        parser.add_argument(flag)
    # A start that also fits a flag of older releases is refused, since the release is not known.
    for name in table.names - set(map(plain, real)):
        parser.add_argument(f"--{name}")
    checked = 0
    for flag in (flag for flag in real if flag.startswith("--")):
        setting = table.settings.get(plain(flag))
        starts = [flag[:end] for end in range(3, len(flag)) if setting and flag[:end] not in real]
        for start in [flag, *(s for s in starts if len(parser._get_option_tuples(s)) == 1)]:
            assert table.settings.get(plain(table.in_full(start))) == setting, start
            checked += 1
        if plain(flag) not in table.refused and not setting:
            assert Arguments(engine, [f"{flag}=1"], {}).gpus == 1
    assert checked > len(real)
