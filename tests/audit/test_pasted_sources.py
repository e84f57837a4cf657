"""Commands and manifests as people save them, too large, and damaged."""

import random
import re

import pytest

import planner
from planner.features.audit.sources import servers_in
from tests.audit.test_deployment_files import READ
from tests.audit.test_sources import COMMAND, COMPOSE, DEPLOYMENT, DYNAMO, SOURCES, saved

SCRIPT = 'vllm serve "Qwen/Qwen3-32B" \\\n  --max-num-seqs 32 \\\n  -tp 2\n'
ANY = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0"),
    "zero-width spaces": lambda text: text.replace("--", "\u200b--"),
    "curly quotes": lambda text: re.sub('"(.*?)"', "\u201c\\1\u201d", text),
    "en dashes": lambda text: text.replace("--", "\u2013"),
    "em dashes": lambda text: text.replace("--", "\u2014"),
    "tabs": lambda text: text.replace("  ", "\t"),
    "fenced": lambda text: f"```sh\n{text}```\n",
    "printed": lambda text: f"$ cat source\n{text}me@box:~$ ",
}
SCRIPTS = {
    "a prompt": "$ " + SCRIPT,
    "a long prompt": "(venv) me@box:~/llm$ " + SCRIPT,
    "root's prompt": "[root@box llm]# " + SCRIPT,
    "continuation prompts": SCRIPT.replace("\n ", "\n> "),
    "PowerShell": "PS C:\\llm> " + SCRIPT.replace("\\", "`"),
    "cmd": SCRIPT.replace("\\", "^"),
    "joined lines": SCRIPT.replace("\n", ""),
    "spaces after backslashes": SCRIPT.replace("\\", "\\  "),
    "an apostrophe": "echo it\u2019s up\n" + SCRIPT,
    "a backtick on its own": "X=`date `\n" + SCRIPT,
}
MANIFESTS = {
    "a here-document": f"kubectl apply -f - <<EOF{DEPLOYMENT}EOF\n",
    "prose in curly quotes": DEPLOYMENT + "note: \u201cBig\u201d model\n",
    "a count with a point": DEPLOYMENT.replace("replicas: 3", "replicas: 3.0"),
    "the same key and value": DEPLOYMENT + "kind: Deployment\n",
    "an emoji in JSON": DEPLOYMENT + 'note: "\\ud83d\\ude00"\n',
    "a merge": "x: &x {kind: Pod}" + DEPLOYMENT + "<<: *x\n",
}


@pytest.fixture
def read(tmp_path):
    def of(text, encoding="utf-8"):
        found, _ = servers_in(saved(tmp_path, text, encoding))
        return [(own.count, own.idle_gpus, own.arguments.values, own.doubts) for own in found]

    return of


@pytest.mark.parametrize("clean", [SCRIPT, DEPLOYMENT, COMPOSE], ids=["script", "k8s", "compose"])
@pytest.mark.parametrize("name", ANY)
def test_a_source_from_a_web_page_or_windows_gives_the_clean_result(read, name, clean):
    for encoding in ("utf-8", "utf-16"):
        assert read(ANY[name](clean), encoding) == read(clean)


@pytest.mark.parametrize("name", SCRIPTS | MANIFESTS)
def test_a_source_from_a_terminal_gives_the_clean_result(read, name):
    assert read((SCRIPTS | MANIFESTS)[name]) == read(SCRIPT if name in SCRIPTS else DEPLOYMENT)


OTHER_KIND = "apiVersion: a.io/v1\nkind: Engine\nmetadata: {name: r}\nspec: {a: {image: vllm}}\n"
STOPPED = DEPLOYMENT.replace("replicas: 3", "replicas: 0")
SPEECH = "  speech: {image: team/speech, gpus: all}\n"
WARNED = {
    "#PBS lines are not read": f"#PBS -l ngpus=4\n{SCRIPT}",
    "No .env": "services: {a: {image: vllm/vllm-openai, command: '${M:-Qwen/Qwen3-8B}'}}",
    "0 replicas": f"{DEPLOYMENT}---{STOPPED.replace('{name: llama}', '{name: old}')}",
    "GPUs of service speech are left out": COMPOSE + SPEECH,
}


@pytest.mark.parametrize("warning", WARNED)
def test_what_could_change_the_meaning_is_named(tmp_path, warning):
    assert warning in " ".join(planner.audit(saved(tmp_path, WARNED[warning]), gpu="h100").warnings)


ALIASES = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
REFUSED = [
    (SCRIPT.replace("\\", ""), "line 2 of its script starts with --max-num-seqs"),
    (DEPLOYMENT * 2, "key twice, at line 23"),
    (f"echo 'a: [' > c.yaml; {COMMAND} --config c.yaml", "its c.yaml is not valid YAML"),
    (f"{DEPLOYMENT}---\n{OTHER_KIND}", "Engine r may start a server"),
    (COMMAND + " --served-model-name 'a --max-num-seqs 4", "line 1 of its script is cut off"),
    (COMMAND + " \\", "is cut off"),
    (COMMAND + " '--max-num-seqs 4'", "--max-num-seqs is in one word"),
    (STOPPED, "0 replicas"),
    (COMPOSE.replace("deploy:", "deploy:\n      replicas: 0"), "0 replicas"),
    (DEPLOYMENT.replace('"-c"', "-tp: 2"), "in place of a word"),
    (DEPLOYMENT + "a: !!bool maybe", "not valid YAML"),
    (DEPLOYMENT.replace("replicas: 3", "replicas: 0x" + "f" * 5000), "whole number"),
    (DEPLOYMENT + "a0: &a0 x\n" + ALIASES, "300,000 values"),
    (DEPLOYMENT + "a: &a [*a]", "300,000 values"),
    (DEPLOYMENT + "a: " + "[" * 500, "100 levels"),
    ("$(" * 5000 + COMMAND + ")" * 5000, "too deeply"),
    (COMMAND + " " * 2**20, "over 1 MiB"),
    (COMMAND + "\n" * 50_001, "50,000 lines"),
    (DEPLOYMENT + "\n" * 500_000, "500,000 lines"),
    (f"for a in {{0..5000}}; do {COMMAND}; done", "5,000 commands"),
    ("a=x\n" + "a=$a$a\n" * 20 + 'echo "' + "$a" * 100_000 + '"', "500,000 words"),
    ("for a in {1..999}; do sh -c 'echo {1..9999}'; done", "500,000 words"),
]


@pytest.mark.parametrize(("text", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_a_source_that_is_ambiguous_or_too_large_is_refused(read, text, cause):
    with pytest.raises(planner.InputError, match=cause):
        read(text)


ODD = [
    *("null", "[]", "{}", "[[1]]", "{a: 1}", "true", "-1", "0", ".nan", "2026-13-01", "''", ""),
    *("!!set {a}", "!!binary aa==", "0x" + "f" * 5000, "$((1/0))", "${", "$(", "<<EOF", "\\", "`"),
    *("--config", "--", "\u201c", "\u00b2", "1e999", "Job", "Pod", "LLMInferenceService", "\n"),
]


@pytest.mark.parametrize(
    "texts",
    [[DYNAMO, *WARNED.values(), *(own for own, _ in SOURCES)], [own for own, _ in READ.values()]],
    ids=["commands", "files"],
)
def test_a_source_with_odd_values_gives_servers_or_a_short_message(read, texts):
    draw, answers = random.Random(0), 0
    for _ in range(600):
        text = draw.choice(texts)
        for _ in range(draw.randint(1, 3)):
            spans = re.finditer(draw.choice([r"[\w./-]+", r"(?<=: ).+|$"]), text)
            start, end = draw.choice([own.span() for own in spans] or [(0, 0)])
            text = text[:start] + draw.choice(ODD) + text[end:]
        try:
            answers += bool(read(text))
        except planner.InputError as error:
            assert len(error.cause) < 1000
            assert "hunter2" not in str(error)
    assert answers > 100
