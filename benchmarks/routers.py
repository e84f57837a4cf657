"""The released routers, with the flags that `launch` prints, before mock servers on loopback.

python benchmarks/routers.py ENVIRONMENT [CASE...]

ENVIRONMENT is a folder for a virtual environment, in which the routers are installed if it is new.
Conversations arrive at random, faster than life, so that each rank runs the plan's batch. It fails
if too few turns return to their cache, a rank has over twice its share, a request fails, or a
router listens beyond loopback. It needs Linux, where each case has loopback addresses of its own.
"""

import asyncio
import contextlib
import json
import random
import re
import subprocess
import sys
from collections import Counter
from ipaddress import ip_address
from itertools import pairwise
from pathlib import Path

from mock_servers import MockServer, flag, read_message

import planner
from planner.physics.reuse import Turns

ROUTERS = ["vllm-router==0.1.17", "sglang-router==0.3.2"]
CHAT = "qwen3-32b gpu=h100 speed=30 turns=5 role=both tp=2"
LIGHT = "qwen3-8b gpu=l4 speed=10 output=100 turns=5 role=both tp=1"
SYSTEM = "input=12000 shared_prefix=10000"
SPLIT = "qwen3-32b gpu=h100 speed=30 turns=5 role=split input=8000 output=300 rate=20"
EXPERTS = "deepseek-v3 gpu=h200 speed=20 turns=5"
QUESTIONS = {
    "replicas": f"{CHAT} rate=7",
    "short questions, long replies": f"{CHAT} rate=7 input=2300",
    "small batches": f"{LIGHT} rate=6 input=4000",
    "short system prompt": f"{CHAT} rate=7 input=8000 output=300 shared_prefix=400",
    "long system prompt": f"{CHAT} rate=7 {SYSTEM}",
    "long system prompt, small batches": f"{LIGHT} rate=4 input=4000 shared_prefix=3000",
    "long system prompt, one turn": f"{CHAT} rate=7 {SYSTEM} turns=1",
    "DP ranks on one node": f"{EXPERTS} role=both dp=8 ep=8 rate=2",
    "DP ranks on two nodes, long system prompt": f"{EXPERTS} role=both dp=16 ep=16 rate=8 {SYSTEM}",
    "disaggregated": SPLIT,
    "disaggregated, long system prompt": f"{SPLIT} {SYSTEM}",
}
CASES = [(engine, *case) for engine in ("vllm", "sglang") for case in QUESTIONS.items()]
LEAST_RETURNED, MOST_LOAD = 0.9, 2
TOKENS_A_WORD = 20
REQUESTS_A_SECOND, REQUESTS, LEAST_REPLY_SECONDS = 60, 2000, 0.3


def installed(environment):
    if not (environment / "bin" / "vllm-router").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin" / "pip", "install", "-q", *ROUTERS], check=True)
    return environment / "bin"


def on_loopback(argv, case):
    """With an address in 127.0.CASE.0/24 for each node."""
    words = (word.replace("127.0.0.1", "${HOST_0}") for word in argv)
    return [re.sub(r"\$\{HOST_(\d+)}", lambda n: f"127.0.{case}.{int(n[1]) + 1}", w) for w in words]


def listens_on_loopback(process):
    sockets = {str(path.readlink()) for path in Path(f"/proc/{process.pid}/fd").iterdir()}
    tables = (Path(f"/proc/net/{name}") for name in ("tcp", "tcp6"))
    rows = [row.split() for t in tables if t.exists() for row in t.read_text().splitlines()[1:]]
    own = [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    return own and all(ip_address(bytes.fromhex(a.split(":")[0])[::-1]).is_loopback for a in own)


async def ask(address, messages):
    """Whether the request was answered."""
    body = json.dumps({"model": "model", "messages": messages, "stream": True})
    reader, writer = await asyncio.open_connection(*address)
    head = "POST /v1/chat/completions HTTP/1.1\r\nhost: router\r\nconnection: close\r\n"
    head += f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
    writer.write((head + body).encode())
    first, _, _ = await read_message(reader)
    await reader.read()
    writer.close()
    return first.split()[1] == "200"


async def wait_until_ready(address, router):
    for _ in range(240):
        with contextlib.suppress(OSError):
            if await ask(address, [{"role": "user", "content": "probe 0 up?"}]):
                # SGLang's router answers once it has its first server.
                return await asyncio.sleep(3)
        if router.poll() is not None:
            break
        await asyncio.sleep(0.5)
    sys.exit(f"The router did not start: {' '.join(router.args)}")


async def converse(address, load, number, reply_seconds):
    """The names of its requests, or None for each that failed."""
    draw, chat, names = random.Random(number), load.conversation, []

    def text(tokens):
        return " ".join(
            f"{draw.randrange(10**5):05}" for _ in range(int(tokens / TOKENS_A_WORD) + 1)
        )

    system = "Obey. " * (chat.shared_prefix // TOKENS_A_WORD + 1)
    messages = [{"role": "system", "content": system}]
    tokens = Turns.of(chat, load.input, load.output)
    for turn in range(chat.turns):
        name, seconds = f"{number}.{turn}", draw.expovariate(1 / reply_seconds)
        messages.append({"role": "user", "content": f"{name} {seconds:.3f} {text(tokens.new)}"})
        names.append(name if await ask(address, messages) else None)
        messages.append({"role": "assistant", "content": text(tokens.kept)})
        await asyncio.sleep(draw.expovariate(1 / reply_seconds))
    return names


async def play(launch, case, programs):
    """Each conversation's ranks, and whether the router kept to loopback."""
    first, last = launch.plan.pools[0], launch.plan.lead
    running = last.replicas * last.dp * last.batch
    reply_seconds = max(running / REQUESTS_A_SECOND, LEAST_REPLY_SECONDS)
    rate, served = running / reply_seconds, {}
    # A prefill rank takes one prompt at a time, and is busy for 80% of it.
    prefill_seconds = 0.8 * first.replicas * first.dp / rate
    mocks = [
        MockServer(command, on_loopback(command.argv, case), prefill_seconds, served)
        for command in launch.commands
        if command.node_rank == 0
    ]
    servers = [await mock.start() for mock in mocks]
    program, *words = on_loopback(launch.routers[0].argv, case)
    address = flag(words, "--host"), int(flag(words, "--port"))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    router = subprocess.Popen([str(programs / program), *words], env={"no_proxy": "*"}, **quiet)
    try:
        await wait_until_ready(address, router)
        is_closed = listens_on_loopback(router)
        draw, turns, chats = random.Random(0), first.workload.conversation.turns, []
        for number in range(REQUESTS // turns):
            chats.append(
                asyncio.create_task(converse(address, first.workload, number, reply_seconds))
            )
            await asyncio.sleep(draw.expovariate(rate / turns))
        return [list(map(served.get, names)) for names in await asyncio.gather(*chats)], is_closed
    finally:
        router.kill()
        router.wait()
        for server in servers:
            server.close()


def measure(case, programs):
    """Prints the case's row, and tells whether it passed."""
    engine, title, question = CASES[case - 1]
    model, *pairs = question.split()
    launch = planner.launch(model, engine=engine, **dict(pair.split("=") for pair in pairs))
    pool = launch.plan.pools[0]
    start = f"| {case} | {engine} | {title} | {pool.replicas} × {pool.dp} | {pool.batch} |"
    if not launch.routers:
        print(start, "no router | | |", flush=True)
        return True
    chats, is_closed = asyncio.run(play(launch, case, programs))
    load = Counter(rank for chat in chats for rank in chat)
    busiest = max(load.values()) / load.total() * pool.replicas * pool.dp
    returns = [a == b for chat in chats for a, b in pairwise(chat)]
    returned = sum(returns) / max(len(returns), 1)
    shared = pool.workload.conversation.shared_prefix / pool.workload.input
    is_counted = bool(returns) and pool.prefix_hit > shared + 0.01
    faults = {
        "too few return": is_counted and returned < LEAST_RETURNED,
        "uneven": busiest > MOST_LOAD,
        "requests failed": None in load,
        "listens beyond loopback": not is_closed,
    }
    found = [name for name, is_there in faults.items() if is_there]
    figures = ["yes" if is_counted else "no", f"{returned:.0%}" * bool(returns), f"{busiest:.2f}"]
    print(start, " | ".join(figures), "|", *found, flush=True)
    return not found


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    folder = installed(Path(sys.argv[1]).resolve())
    print("| Case | Engine | Traffic | Replicas × DP | Batch | Counted on | Return | Busiest |")
    chosen = map(int, sys.argv[2:]) if sys.argv[2:] else range(1, len(CASES) + 1)
    sys.exit(sum(not measure(case, folder) for case in chosen))
