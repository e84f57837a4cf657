"""No secret of a source, a page or an option reaches any output."""

import json
import shlex

import pytest

import planner
from tests.audit.test_metrics import page

COMMAND = "vllm serve Qwen/Qwen3-8B"
ADDRESSES = [
    "https://user:hunter2@h.example/Qwen3-8B",
    "https://user:a/b@hunter2@h.example/Qwen3-8B",
    "https://user:hunter2?#@h.example/Qwen3-8B",
    "https://hunter2@h.example/Qwen3-8B",
    "s3://bucket/Qwen3-8B?X-Amz-Signature=hunter2",
    "az://bucket/Qwen3-8B?user=a@b.example&sig=hunter2",
    "https://h.example/Qwen3-8B#hunter2",
    "user:hunter2@h.example/Qwen3-8B",
]
DRAFT = '{"model":"%s","num_speculative_tokens":3}'
HOLDERS = [
    "vllm serve '%s'",
    f"{COMMAND} --speculative-config '{DRAFT}'",
    f"{COMMAND} --config '%s'",
    f"{COMMAND} --all2all-backend '%s'",
    "D='%s'\nsglang serve --model-path Qwen/Qwen3-8B --speculative-draft-model-path $D",
]
MISTYPED = [
    f"{COMMAND} --api-keyhunter2",
    f"{COMMAND} --api-key-hunter2 stray",
    f"{COMMAND} --api_key.hunter2=1",
    f"{COMMAND} --hf-tokenhf_hunter2",
    f"{COMMAND} --passHunter2",
    f"{COMMAND} '--api-keyhunter2 more'",
    f"{COMMAND}\n--api-keyhunter2",
    "vllm serve --api-key:hunter2 Qwen/Qwen3-8B",
    "vllm serve '--api-key hunter2'",
    "vllm serve HF_TOKEN=hunter2",
    "vllm serve 'Qwen/Qwen3-8B --api-key hunter2'",
    f"""{COMMAND} --kv-transfer-config '{{"kv_connector_extra_config":{{"auth":"hunter2"}}}}'""",
    f"""{COMMAND} --speculative-config '{{"key":"hunter2"'""",
]


def outputs(source, **options):
    try:
        audit = planner.audit(source, gpu="h100", **options)
    except planner.InputError as error:
        return str(error).casefold()
    return f"{audit.model_dump_json()} {audit} {audit!r} {audit._repr_html_()}".casefold()


@pytest.mark.parametrize("holder", HOLDERS, ids=range(len(HOLDERS)))
def test_an_address_loses_its_login_whichever_flag_holds_it(tmp_path, holder):
    out = tmp_path / "t.toml"
    for number, address in enumerate(ADDRESSES):
        # The plan is slow, and every address has been cut before it.
        traffic = {"rate": 1, "role": "both"} if number == 0 else {}
        said = outputs(holder % address, out=out, **traffic)
        assert "hunter2" not in said + (out.read_text() if out.exists() else ""), address


@pytest.mark.parametrize("source", MISTYPED, ids=range(len(MISTYPED)))
@pytest.mark.parametrize("model", [None, "qwen3-8b"])
def test_a_mistyped_flag_does_not_show_its_value(source, model):
    assert "hunter2" not in outputs(source, model=model)


def test_an_unknown_flag_that_holds_no_secret_keeps_its_name():
    flags = ("--long-prefill-token-threshold", "--skip-tokenizer-init", "--fp8-gemm")
    assert planner.audit(" ".join([COMMAND, *flags]), gpu="h100").unknown_flags == flags


@pytest.mark.parametrize("address", [a for a in ADDRESSES if "?X" in a or "user:" in a])
def test_an_address_in_place_of_a_file_is_not_named_in_full(cli, address):
    # No request is made: these are no HTTP addresses.
    address = shlex.quote(address.replace("https", "gs"))
    for words in (address, f"'{COMMAND}' --metrics {address}", f"'{COMMAND}' --model {address}"):
        result = cli(f"audit {words} --gpu h100")
        assert result.exit_code == 2
        assert "hunter2" not in "".join(result.output.split())


def test_a_pages_labels_lose_their_logins(tmp_path):
    text = "".join(page(n).replace('"ours"', json.dumps(ADDRESSES[n % 7])) for n in (70, 74))
    (path := tmp_path / "page.txt").write_text(text)
    said = outputs(COMMAND, metrics=path)
    assert "only the busiest" in said
    assert "hunter2" not in said
