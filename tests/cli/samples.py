"""For each flag of each command, a value that is not its default, and a question that it bears on.

A sample is the flag and its value, then the words that it needs beside the command's base. Later
words replace earlier ones, a bare word first replaces the argument, and `--flag !` takes a flag
away.
"""

import json
from pathlib import Path

import planner
from tests.api.test_drafts_and_images import EAGLE
from tests.audit.test_metrics import page
from tests.readers.test_kernels import round_times, write

IDLE = "--rate !"
LOG = f"{IDLE} --trace log.csv"
JOB = f"{IDLE} --requests 1M"
EXPERTS = "qwen3-30b-a3b --engine sglang --dp 1 --ep 1"
VISION = "gemma-4-26b-a4b"
DRAFTS = "--draft draft.json --draft-tokens 2"
DAY = ",".join(["5"] * 12 + ["40"] * 12)
SERVER = "vllm serve Qwen/Qwen3-8B"
POINTS = "--points scenarios/roofline-points.csv --gpu ! --batch ! --context !"
_MTP = "--speculative-config.method mtp --speculative-config.num_speculative_tokens 1"
_DRAFTING = f"'vllm serve deepseek-ai/DeepSeek-V3 -tp 8 {_MTP}' --gpu b200 --prices !"
_SMALL = "qwen3-8b --gpu h100 --speed 30 --engine vllm --role both --tp 1 --pp 1 --chunk-tokens 8k"
_SAVED = " ".join(f"{word} !" for word in f"{_SMALL} --rate".split() if word.startswith("--"))

BASES = {
    "plan": f"{_SMALL} --rate 20",
    "frontier": f"{_SMALL} --rate 20",
    "launch": f"{_SMALL} --rate 20",
    "whatif": f"{_SMALL} --rate 20 --vary spares=0",
    "schedule": f"{_SMALL} --hourly {DAY}",
    "capacity": f"{_SMALL} --gpus 2 --weights bf16",
    "estimate": "qwen3-8b --gpu h100 --batch 8",
    "audit": f"'{SERVER}' --gpu h100 --prices one.csv",
    "replay": "plan.json --requests 50",
    "sweep": "qwen3-30b-a3b --gpu h100",
    "roofline": "deepseek-v3 --gpu h20 --batch 32 --context 4096",
    "napkin": "8B --gpu h100 --rate 2",
    "measure": "qwen3-30b-a3b --out out --tp 1 --ep 1 --batch 1",
    "validate": "runs.csv",
    "calibrate": "result.json --model qwen3-30b-a3b --gpu h100 --out out/first.toml",
    "list": "",
    "show": "log.csv",
}

SHARED = f"""
    --speed 150
    --tpot 6ms          --speed !
    --ttft 100ms
    --rate 70
    --conversations 2M/day {IDLE} --turns 4 --conversations 1k/day
    --people 900        {IDLE}
    --users 300         {IDLE}
    --requests 1M       {IDLE}
    --deadline 3h       {JOB}
    --input 9k
    --output 200
    --context 12k
    --max-length 128k   llama-3.1-8b --gpu l4 --kv bf16 --speed 5
    --trace log.csv     {IDLE}
    --trace-model big   {LOG}
    --scale 30          {LOG}
    --prefix-hit 80%
    --turns 4
    --think-time 1s     --turns 4
    --shared-prefix 2k
    --offload 500GiB    --turns 4
    --images 3          {VISION}
    --image-size 90x90  qwen3.5-397b-a17b --gpu b200 --tp 4 --weights fp8 --dp 1 --ep 1 --images 2
    --text-only         {VISION}
    --engine sglang
    --weights fp8
    --kv bf16
    --role split        --chunk-tokens !
    --overlap two-microbatch {EXPERTS} --dp 2 --ep 2
    --chunk-tokens 512
    --draft draft.json
    --draft-tokens 1    {DRAFTS}
    --accepted 1.2      {DRAFTS}
    --tp 2
    --dp 2              {EXPERTS} --ep 2 --tp 1,2
    --ep 2              {EXPERTS} --tp 2
    --pp 2
    --spares 1
    --gpu h200
    --service second    fleet.toml --service first
    --calibration slow.toml
    --kernels kernels   --role decode --engine custom
    --cloud aws
    --no-whole-instances --gpu mi355x
    --prices one.csv
    --spot              --prices cloud.csv
    --region west       --prices cloud.csv
    --max-gpus 1
    --budget 1
    --power 100W
    --no-mix            --gpu h100,h200 --stock h100=1,h200=1 --kv fp8 --rate 5
    --layouts all       qwen3-32b --speed 10 --pp ! --kv fp8
    --within 1          qwen3-32b {IDLE} --tp 1,2,4 --speed 50 --kv fp8
    --confidence 0.95
    --headroom 0.7
    --link-load 0.01    --tp 2
    --time-limit 7s
    --price h100=9
    --stock h100=1
    --owned h100=1
    --owned-price h100=0 --owned h100=1
    --api-price 0.27,1.1
    --percentile 90     --rate 1 --output 5
    --maximize rate     {IDLE} --max-gpus 2
    --html out/a.html
    --csv out/a.csv
    --markdown out/a.md
    --export out/a.mps
    --no-presolve       --export out/a.mps --kv fp8
    --json
"""
"""For the commands that have the flag and no sample of their own."""

OWN = {
    "frontier": "--axis ttft",
    "launch": f"""
        --kernels kernels       --role decode
        --checkpoint team/tuned
        --format compose
        --image team/vllm:v1    --format compose
        --namespace serving     --format kubernetes
        --listen 0.0.0.0
        --prometheus http://p   day.json {_SAVED} --format kubernetes --namespace serving
        --hold-peak             day.json {_SAVED} --format kubernetes
        --rdma-resource rdma/a  --format kubernetes --role decode
    """,
    "whatif": """
        --vary rate=70
        --range rate=20..21     --vary ! --examples 1
        --require gpus<=1
        --keep plan.json        --vary rate=30
        --examples 3            --vary ! --range rate=20..21 --examples 1
        --seed 1                --vary ! --range rate=20..21 --examples 1
    """,
    "schedule": """
        --hourly day.csv
        --mix --gpu h100,h200 --role split --chunk-tokens ! --price h200=4 --no-whole-instances
        --spot                  --prices one.csv
        --reserved-price h100=0.5
        --weekend 0.5
        --timezone Asia/Tokyo
        --percentile 90         --hourly office --rate 1 --output 5
        --rate 9                --hourly office --rate 1
        --conversations 9k/h    --hourly office --conversations 1k/h --turns 4
        --trace log.csv         --hourly ! --trace day-log.csv
    """,
    "capacity": f"""
        --gpus 1
        --users 9999
        --people 9999
        --budget 9
        --cloud aws             --budget 99
        --price h100=9          --budget 99
        --prices one.csv        --budget 99
        --spot                  --budget 99 --prices cloud.csv
        --region west           --budget 99 --prices cloud.csv
        --layouts all           qwen3-30b-a3b --role split --chunk-tokens ! --tp ! --engine !
        --image-size 90x90 qwen3.5-397b-a17b --gpu b200 --gpus 4 --tp 4 --weights fp8 --images 2
        --text-only             {VISION} --gpus 1 --kv bf16 --speed 5
    """,
    "estimate": f"""
        --batch 9
        --max-length 128k       llama-3.1-8b --gpu l4
        --kv fp8
        --dp 2                  {EXPERTS} --ep 2 --tp 2 --dp 1
        --ep 2                  {EXPERTS} --tp 2
        --overlap two-microbatch {EXPERTS} --dp 2 --ep 2
        --role decode
        --balanced              {EXPERTS}
        --redundant-experts 2   {EXPERTS} --dp 2 --ep 2
        --memory-fraction 0.5
        --cache-split fitted    {VISION} --engine sglang
    """,
    "audit": f"""
        --model llama-3.1-8b
        --replicas 2
        --metrics before.txt
        --interval 1min         --metrics before.txt,after.txt --interval 5min
        --out out/a.toml
        --rate 2
        --users 9
        --ttft 100ms            --rate 20
        --kv fp8                --rate 20
        --max-length 8k         --rate 20
        --role split            --rate 20
        --headroom 0.7          --rate 20
        --layouts all           'vllm serve Qwen/Qwen3-32B' --rate 5 --speed 10
        --prices reserved
        --accepted 1.2          {_DRAFTING}
        --service qwen3-8b      two.sh
    """,
    "replay": """
        --trace log.csv         --requests ! --trace day-log.csv
        --trace-model big       --requests ! --trace log.csv
        --scale 3
        --percentile 99.9
        --service second        fleet.json --service first
        --requests 60
        --seed 1
    """,
    "sweep": """
        --memory 40GiB
        --redundant-experts 32
        --kernels h800          deepseek-v3 --gpu h800 --context 5000
    """,
    "roofline": f"""
        --eta 0.5
        --anchor 700
        --points few.csv        {POINTS}
        --fit-on h20            {POINTS}
        --margin 0.5            {POINTS}
        --batch 9
        --positions 2
        --accepted 1.5          --positions 2
        --role prefill
        --kv fp8
        --weights bf16
        --active-parameters 20B
        --weight-bytes 20GB
        --distinct-experts 8
        --dispatch-scale 0.5
        --remote-share 0.5
        --link-latency 40us
    """,
    "napkin": """
        --kv fp8
        --mfu 0.3
        --mbu 0.3
        --overhead 2
        --memory 40GB
        --parameters 20B
        --active-parameters 2B
        --layers 90
        --hidden 9000
        --kv-bytes 9000
    """,
    "measure": """
        --out out/other
        --device cpu
        --tp 1,2
        --ep 1,2
        --batch 1,2
        --context 2k,8k
        --draft-tokens 1        deepseek-v3
    """,
    "validate": "--hold-out source",
    "calibrate": """
        --model gpt-oss-20b
        --out out/second.toml
        --kv fp8
        --dp 2                  --ep 2 --tp 2 --dp 1
        --ep 2                  --tp 2
        --draft-tokens 1        --model deepseek-v3 --gpu b200 --tp 8
        --replicas 2
        --prefill-tp 2          --prefill-replicas 1
        --prefill-dp 2          --prefill-replicas 1 --prefill-tp 2 --prefill-ep 2
        --prefill-ep 2          --prefill-replicas 1 --prefill-tp 2
        --prefill-replicas 2    --prefill-replicas 1
    """,
    "show": """
        --scale 3
        --trace-model big
        --toml                  qwen3-8b
        --input 9k              usage.json
        --output 200            usage.json
    """,
}

_OF_PLANS = f"""
    --speed 150         --role prefill --speed !
    --tpot 6ms          --role prefill --speed !
    --output 200        --role prefill --speed !
    --context 9k        --role prefill --speed ! --input 1k
    --ttft 1ms          --role decode
    --prefix-hit 80%    --role decode
    --shared-prefix 2k  --role decode
    --think-time 1s     --role decode --turns 4
    --offload 500GiB    --role decode --turns 4
    --think-time 1s     --turns 1
    --think-time 1s     --prefix-hit 0.5 --turns 4
    --shared-prefix 2k  --prefix-hit 0
    --offload 500GiB    --prefix-hit 0.5
    --image-size 90x90  --images 0
    --text-only
    --draft-tokens auto
    --accepted 1
    --accepted 2        --draft-tokens auto
    --draft draft.json  --draft-tokens 0
    --scale 30          {JOB} --trace log.csv
    --scale 30          {LOG} --maximize rate --max-gpus 1
    --chunk-tokens 512  --role split --chunk-tokens !
    --layouts all       --engine custom
    --calibration fast.toml --engine sglang
    --within 1
    --headroom 0.7      {JOB}
    --headroom 0.7      {IDLE}
    --headroom 0.7      {IDLE} --users 300
    --headroom 0.7      {IDLE} --maximize users --max-gpus 1
    --mix
    --mix               {IDLE} --gpu h100,h200
    --prices reserved   --price h100=2
    --owned-price h100=1 --owned h100=0
    --price h100=9      --owned h100=16 --stock h100=16
"""
_KEPT = "--keep plan.json --vary rate=30"

WITHOUT_EFFECT = {
    "plan": _OF_PLANS,
    "frontier": """
        --within 1
        --within 1              --speed 9000 --max-gpus 1
    """,
    "capacity": "--ttft 1ms --role decode",
    "launch": """
        --within 1
        --within 1              --format compose
        --image router=team/r:1 --format compose --rate 1
    """,
    "schedule": """
        --within 1
        --region west           --prices cloud.csv --price h100=2
    """,
    "whatif": f"""
        --within 1
        --seed 1
        --examples 3
        --tp 2                  {_KEPT}
        --spares 1              {_KEPT}
        --role split            {_KEPT}
        --price h200=9          {_KEPT} --gpu !
    """,
    "estimate": """
        --balanced
        --cache-split fitted    --engine sglang
        --cache-split fitted    gemma-4-26b-a4b
        --prefix-hit 80%        --role decode
    """,
    "audit": f"""
        --ttft 1ms
        --kv bf16
        --max-length 8k
        --role both
        --layouts all
        --headroom 0.7
        --headroom 0.7          --users 9
        --accepted 2
        --accepted 3            {_DRAFTING} --accepted 2
        --prefix-hit 80%        '{SERVER} --no-enable-prefix-caching'
    """,
    "replay": "--seed 1 --requests ! --trace day-log.csv",
    "napkin": "--kv fp8 --kv-bytes 9000",
    "roofline": f"""
        --link-latency 40us     qwen3-8b
        --batch 9               {POINTS}
    """,
    "calibrate": "--tp 2 runs.csv --model qwen3-8b",
    "validate": "--calibration fast.toml sglang-runs.csv",
}
"""Questions whose figures the flag leaves as they are."""

_RESULT = {
    **{"tokenizer_id": "x", "request_rate": "inf", "max_concurrency": 8, "duration": 30},
    **{"completed": 200, "total_input_tokens": 60_000, "total_output_tokens": 20_200},
    **{"median_ttft_ms": 90, "median_tpot_ms": 11},
}
_SERVICE = '[[service]]\nname = "{}"\nmodel = "qwen3-8b"\nrate = 1\ninput = {}\n'
_RUN = "qwen3-8b,{},vllm,bf16,1000,200,8,{}\n"
FILES = {
    "log.csv": "t,model,in,out\n"
    + "".join(f"{3600 * t},big,9000,90\n{3600 * t + 9},small,9,9\n" for t in range(26)),
    "day-log.csv": "t,in,out\n" + "".join(f"{3600 * t},500,50\n" for t in range(26)),
    "usage.json": json.dumps(
        [
            {
                "starting_at": f"2026-01-01T0{h}:00:00Z",
                "uncached_input_tokens": 9e5,
                "output_tokens": 9e4,
            }
            for h in range(3)
        ]
    ),
    "day.csv": "hour,rate\n" + "".join(f"{hour},9\n" for hour in range(24)),
    "one.csv": "gpu,price,spot\nh100,7,5\n",
    "cloud.csv": "InstanceType,AcceleratorName,AcceleratorCount,Price,SpotPrice,Region\n"
    "gpu_1x_h100_sxm5,H100,1,3,2,east\ngpu_1x_h100_sxm5,H100,1,4,3,west\n",
    "draft.json": json.dumps(EAGLE | {"vocab_size": 151_936}),
    "slow.toml": 'model = "qwen3-8b"\ngpu = "h100"\nengines = ["vllm"]\nfactors = { memory = 2 }\n',
    "fleet.toml": _SERVICE.format("first", 100) + _SERVICE.format("second", 9000),
    "before.txt": page(1000),
    "after.txt": page(1300),
    "two.sh": f"{SERVER} &\nvllm serve Qwen/Qwen3-32B -tp 2 &\n",
    "result.json": json.dumps(_RESULT),
    "runs.csv": "model,gpu,engine,weight_dtype,"
    "input_tokens,output_tokens,concurrency,tpot_ms,source\n"
    + _RUN.format("h100", "9,a")
    + _RUN.format("h100", "7,b"),
    "few.csv": "gpu,batch,context,measured\nh800,96,4989,1850\nh20,32,4096,375\n",
}
FILES["fast.toml"] = FILES["slow.toml"].replace("= 2", "= 0.8")
FILES["sglang-runs.csv"] = FILES["runs.csv"].replace("vllm", "sglang")


def write_files():
    """In the current folder. `measure` must have its bench of paper."""
    for name, text in FILES.items():
        Path(name).write_text(text, encoding="utf-8")
    Path("h800").mkdir()
    write(Path("h800"), round_times)
    planner.measure("qwen3-8b", out="kernels", gpu="h100", tp=1)
    small = {"gpu": "h100", "engine": "vllm", "role": "both", "speed": 30}
    plans = {
        "plan.json": planner.plan("qwen3-8b", rate=20, **small),
        "fleet.json": planner.plan("fleet.toml", **small),
        "day.json": planner.schedule("qwen3-8b", hourly=DAY, **small),
    }
    for name, plan in plans.items():
        Path(name).write_text(plan.model_dump_json(), encoding="utf-8")
