"""A script's servers are those that bash would run at once. Where that is open, it is refused."""

import pytest

import planner
from tests.audit.parsing import counts_in

SERVE = "vllm serve Qwen/Qwen3-8B"
WORKER = "python -m dynamo.vllm --model Qwen/Qwen3-8B"
READ = [
    (f"{WORKER} &\n{WORKER} &\n{WORKER} --is-prefill-worker", "2x1 decode, 1x1 prefill"),
    (f"{WORKER} --is-decode-worker", "1x1 decode"),
    (f"{SERVE} -tp 2 \\\n", "1x2"),
    (f"{SERVE} -tp 2 \\\n  # --enforce-eager \\\n  --port 80", "1x2"),
    (f". /opt/conda/etc/profile.d/conda.sh\n. ~/.bashrc\n{SERVE} -tp ${{TP:-2}}", "1x2"),
    (f"if [ -e a ]; then exec {SERVE} -tp 4; else exec {SERVE} -tp 4 --seed 1; fi", "1x4"),
    (f"if [ -e a ]; then exec {SERVE}; fi\nexec {SERVE} --seed 1", "1x1"),
    (f"if a; then {SERVE} & else {SERVE} & fi; wait", "1x1"),
    (f"{SERVE} || {SERVE} --seed 1", "1x1"),
    (f"if [ $RANK = 0 ]; then {SERVE} -tp 16 -n 2; else {SERVE} -tp 16 --headless; fi", "1x16"),
    (f"while true; do {SERVE}; sleep 1; done", "1x1"),
    (f"for i in 0 1 2; do CUDA_VISIBLE_DEVICES=$i nohup {SERVE} > $i.log 2>&1 & done", "3x1"),
    (f"for i in 0 1; do {SERVE} 2>&1 | tee $i.log & done", "2x1"),
    (f'up() {{ local n=$1; shift; {SERVE} -tp $n "$@" & }}\nup 2\nup 2 --port 1\nup 4', "2x2, 1x4"),
    (f"for h in a b; do ssh $h 'CUDA_VISIBLE_DEVICES=0 {SERVE}' & done", "2x1"),
    (f"tmux new -d '{SERVE} -tp 2'\ntmux new -d '{SERVE} -tp 2'", "2x2"),
    ("for p in 1 2; do docker run -d vllm/vllm-openai Qwen/Qwen3-8B; done", "2x1"),
    (f"bash -c 'exec {SERVE} \"$@\"' -- -tp 4", "1x4"),
    (f"TP=4 bash -c '{SERVE} -tp ${{TP:-1}}'", "1x4"),
    (f"cd a && export TP=2 && {SERVE} -tp $TP", "1x2"),
    (f"cd a || exit 1\nsource .venv/bin/activate\n{SERVE} -tp ${{TP:-2}}", "1x2"),
    (f"G=(4 2 8 1)\n{SERVE} -tp ${{G[1]}} -pp ${{#G[@]}}", "1x8"),
    (f"N=4\n{SERVE} ${{N:+-tp $N}} ${{KEY:+--api-key $KEY}}", "1x4"),
    (f"{SERVE} ${{MORE:--tp 4}}", "1x4"),
    (f"if a; then PORT=1; fi\n{SERVE} --port $PORT", "1x1"),
    (f'echo "run {SERVE} -tp 8"\n{SERVE}', "1x1"),
]


@pytest.mark.parametrize(("text", "expected"), READ, ids=range(len(READ)))
def test_a_script_gives_the_servers_that_run_together(tmp_path, text, expected):
    assert counts_in(tmp_path, text) == expected


UNCOUNTED = [
    f"for g in $GPUS; do {SERVE} & done",
    f"for g in $(seq 1 $N); do {SERVE} & done",
    f"for ((g = 0; g < 4; g++)); do {SERVE} & done",
    f"while read host; do ssh $host {SERVE} & done < hosts",
    f"for g in 0 1 2; do if [ $g != 1 ]; then {SERVE} & fi; done",
    f"for g in 0 1 2; do free $g || continue; {SERVE} & done",
    f"mpirun -np 2 {SERVE}",
    f"mpiexec -n 2 {SERVE}",
    f"seq 4 | xargs -P4 -I@ {SERVE} --port 800@",
    f"{SERVE} --port 1\n{SERVE} --port 2",
]


@pytest.mark.parametrize("text", UNCOUNTED, ids=range(len(UNCOUNTED)))
def test_a_count_that_depends_on_the_run_must_be_given(tmp_path, text):
    with pytest.raises(planner.InputError, match="--replicas"):
        counts_in(tmp_path, text)
    assert counts_in(tmp_path, text, replicas=3) == "3x1"


REFUSED = [
    (f"{SERVE} \\\n  # --seed 1 \\\n  --port 80 \\\n  -tp 4", "would not pass to the server"),
    (f". ./profiles/big.env\n{SERVE} -tp ${{TP:-1}}", r"depends on \$TP"),
    (f"N=$(nvidia-smi -L | wc -l)\n{SERVE} -tp $N", r"depends on \$N"),
    (f"CUDA_VISIBLE_DEVICES=0 {SERVE} -tp 2", "visible devices has 1"),
    (f"{SERVE} --gpu-memory-utilization 0.7 &\n{SERVE} --gpu-memory-utilization 0.2", "shares"),
    (f"if a; then TP=8; else TP=2; fi\n{SERVE} -tp $TP", r"depends on \$TP"),
    (f"TP=1\n[ -e big ] && TP=8\n{SERVE} -tp $TP", r"depends on \$TP"),
    (f"TP=1\ncase $1 in big) TP=8;; esac\n{SERVE} -tp $TP", r"depends on \$TP"),
    (f"TP=1\nread -r TP\n{SERVE} -tp $TP", r"depends on \$TP"),
    (f"TP=1\n((TP *= 2))\n{SERVE} -tp $TP", r"depends on \$TP"),
    (f". ./settings.sh\n{SERVE} -tp ${{TP:-1}}", r"depends on \$TP"),
    (f"TP=2\n. ./settings.sh\n{SERVE} -tp $TP", r"depends on \$TP"),
    (f"TP=24\n{SERVE} -tp ${{TP%4}}", "not known here"),
    (f"{SERVE} -tp $(nvidia-smi -L | wc -l)", "not known here"),
    (f'A=(); if a; then A+=(-tp 8); fi\n{SERVE} "${{A[@]}}"', r"more flags from \$A"),
    (f"{SERVE} --port 80 $MORE", r"more flags from \$MORE"),
    (f"{SERVE} --trust-remote-code $MORE", r"more flags from \$MORE"),
    (f'{SERVE} "$@"', r"more flags from \$@"),
    (f"ssh a <<EOF\n{SERVE}\nEOF\n{SERVE}", "in a here-document"),
    (f"bash decode.sh &\n{SERVE}", "leaves another script running"),
    ("vllm serve $VLLM_ARGS", r"more flags from \$VLLM_ARGS"),
    (f"if a; then {SERVE} -tp 8; else {SERVE}; fi", "different servers"),
    (f"case $1 in 1) {SERVE} & ;; 2) {SERVE} -tp 2 & ;; esac", "different servers"),
    (f"for n in 1 2; do {SERVE} -tp $n; done", "different servers"),
    (f"export CUDA_VISIBLE_DEVICES=0\n{SERVE} &\n{SERVE} &", "shares a GPU"),
    (f"{SERVE} --gpu-memory-utilization 0.4 &\n" * 2, "shares a GPU"),
    (f"for n in 1 2; do {SERVE} -tp $n & sleep 99; kill $!; done", "different servers"),
]


@pytest.mark.parametrize(("text", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_what_the_run_decides_is_refused(tmp_path, text, cause):
    with pytest.raises(planner.InputError, match=cause):
        counts_in(tmp_path, text, model="qwen3-8b")
