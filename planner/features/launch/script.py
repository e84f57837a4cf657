"""A launch as one bash script, which starts on each node what belongs there."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile

from planner.features.launch import shell
from planner.features.launch.placement import host_variable
from planner.report import words
from planner.report.blocks import (
    Headline,
    Note,
    Report,
)
from planner.solve.check import as_survived
from planner.spec.errors import listed
from planner.spec.launch import Command, Launch, LoadTest, Node, Process


def nothing_to_launch(launch: Launch) -> Report:
    return [
        Headline(f"No plan, so nothing to launch: {launch.reason}", "bad"),
        Note('"planner plan" shows the nearest question that has one.'),
    ]


def launch_script(launch: Launch) -> str:
    blocks = [heading(launch), _instructions(launch)]
    on_node: dict[int, list[str]] = defaultdict(list)
    indent = "  " if len(launch.nodes) > 1 else ""
    for _, group in groupby(launch.commands, key=lambda command: command.pool):
        commands = list(group)
        shared = _shared_words(commands)
        blocks.append(list(_pool(launch, commands[0], shared)))
        for command in commands:
            on_node[command.node] += _start(launch, command, len(shared), indent)
    titled = [("endpoint", router) for router in launch.routers]
    titled += [("front door", door) for door in launch.front_doors]
    for title, proxy in titled:
        lines = shell.comment(f"The {title} of {proxy.service}, on port {proxy.port}")
        on_node[proxy.node] += [indent + line for line in lines]
        on_node[proxy.node] += _files(launch, proxy, indent)
        parts = [*shell.assignments(proxy.env, launch.variables), *_phrases(launch, proxy.argv)]
        on_node[proxy.node] += shell.filled(_in_background(parts), indent)
    blocks.append(list(_by_node(on_node)) if indent else on_node[0])
    blocks += [list(_benchmark(launch, benchmark)) for benchmark in launch.benchmarks]
    if notes := remarks(launch):
        blocks[-1] += ["#", *notes]
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def heading(launch: Launch) -> list[str]:
    services = (as_survived(launch.plan, service) for service in launch.plan.services)
    texts = [", ".join(words.question(service)) for service in services]
    texts.append(f"For {listed(launch.versions.values())}. {launch.notes[0]}")
    return [line for text in texts for line in shell.comment(text)]


def remarks(launch: Launch) -> list[str]:
    """All notes but the first, which is in the heading."""
    return [line for note in launch.notes[1:] for line in shell.comment(f"- {note}", hang=2)]


def _instructions(launch: Launch) -> list[str]:
    count = len(launch.nodes)
    if count == 1:
        texts = [f"Paste this into bash, or source it, on {_machine(launch, launch.nodes[0])}."]
    else:
        texts = ["Paste this into bash, or source it, on every node."]
    hosts = [name for name in map(host_variable, range(count)) if name in launch.variables]
    wanted = {}
    if count > 1:
        wanted["NODE"] = f"this node's number: {'; '.join(_node_kinds(launch))}"
    if hosts:
        names = " to ".join(dict.fromkeys([hosts[0], hosts[-1]]))
        wanted[names] = "each node's private IP address. Its servers listen there, with no API key"
    wanted |= {name: meaning for name, meaning in launch.variables.items() if name not in hosts}
    if wanted:
        texts[0] += " First set:"
    texts += [f"- {name}: {meaning}" for name, meaning in wanted.items()]
    return [line for text in texts for line in shell.comment(text, hang=2)]


def _node_kinds(launch: Launch) -> Iterator[str]:
    for node, group in groupby(enumerate(launch.nodes), key=lambda pair: pair[1]):
        first, *rest = (number for number, _ in group)
        numbers = f"{first} to {rest[-1]} are each" if rest else f"{first} is"
        yield f"{numbers} {_machine(launch, node)}"


def _machine(launch: Launch, node: Node) -> str:
    """Such as "p5.48xlarge (8 × H100 SXM, 6 in use)"."""
    title = next(pool.gpu_title for pool in launch.plan.pools if pool.gpu == node.gpu)
    lines = (line for line in launch.plan.rentals if line.gpu_key == (node.gpu, node.cloud))
    size = next((line.gpus for line in lines if line.kind == node.instance), node.gpus)
    gpus = f"{size} × {title}"
    name = node.instance or gpus
    details = [gpus] if name != gpus else []
    details += [f"{node.gpus} in use"] if node.gpus < size else []
    return f"{name} ({', '.join(details)})" if details else name


def _shared_words(commands: Sequence[Command]) -> tuple[str, ...]:
    """The flags with which all of a pool's commands begin, to be written once."""
    if len(commands) == 1:
        return ()
    columns = zip(*(command.argv for command in commands), strict=False)
    count = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
    argv = commands[0].argv
    parts_a_flag = count < len(argv) and not argv[count].startswith("-")
    return argv[: count - parts_a_flag]


def _array(command: Command) -> str:
    return "serve_" + command.pool_name.replace("-", "_")


def _pool(launch: Launch, command: Command, shared: Sequence[str]) -> Iterator[str]:
    pool = launch.plan.pools[command.pool]
    spare = f" ({pool.spare_replicas:,} spare)" if pool.spare_replicas else ""
    share = f", for {words.percent(pool.share)} of the requests" if pool.share < 1 else ""
    yield from shell.comment(
        f"{command.pool_name}: {words.plural(pool.replicas, 'replica')}{spare} of "
        f"{words.layout(pool)} on {pool.gpu_title}{share}"
    )
    yield from _files(launch, command)
    if shared:
        first, *rest = _phrases(launch, shared)
        yield from shell.filled(
            [f"{_array(command)}=({first}", *rest[:-1], f"{rest[-1]})"], joint=""
        )


def _start(launch: Launch, command: Command, shared: int, indent: str) -> list[str]:
    parts = [
        *shell.assignments(command.env, launch.variables),
        *_phrases(launch, command.launcher),
        *([f'"${{{_array(command)}[@]}}"'] if shared else []),
        *_phrases(launch, command.argv[shared:]),
    ]
    return shell.filled(_in_background(parts), indent)


def _by_node(on_node: dict[int, list[str]]) -> Iterator[str]:
    """Nodes that run the same lines share a branch."""
    branches: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for node in sorted(on_node):
        branches[tuple(on_node[node])].append(node)
    yield 'case "${NODE:?}" in'
    for lines, nodes in branches.items():
        yield from shell.filled([*(f"{node} |" for node in nodes[:-1]), f"{nodes[-1]})"])
        yield from lines
        yield "  ;;"
    yield '*) echo "Node $NODE has nothing to start." ;;'
    yield "esac"


def _benchmark(launch: Launch, test: LoadTest) -> Iterator[str]:
    # Pool names have no dots, so the function names stay distinct.
    name = "benchmark_" + test.result.removesuffix(".result.json").replace("-", "_")
    name = name.replace(".", "__")
    pools = [launch.plan.pools[index] for index in test.pools]
    target = "one replica" if len(pools) == 1 else "all replicas"
    text = f"Once the servers are up, run {name}. It loads {target} with "
    text += f"{words.plural(test.concurrency, 'request')} at a time."
    if test.prefix_tokens or not any(pool.workload.prefix_hit for pool in pools):
        speeds = [pool.tpot_ms for pool in pools if pool.tpot_ms]
        text += f" The plan expects a TPOT of {words.duration(max(speeds))}." if speeds else ""
    else:
        text += " No prefix is cached, so it is slower than planned."
    # Both clients draw their prompts from a fixed seed.
    text += " Restart the servers before a second run, whose prompts they may have cached."
    yield from shell.comment(text)
    yield f"{name}() {{"
    run = _phrases(launch, test.argv)
    yield from shell.filled([*run, "&&"] if test.calibrate else run, "  ")
    if test.calibrate:
        yield from shell.filled(_phrases(launch, test.calibrate), "  ")
    yield "}"


def _files(launch: Launch, process: Process, indent: str = "") -> Iterator[str]:
    for file, text in process.files.items():
        yield from shell.heredoc(file, text, launch.variables, indent)


def _phrases(launch: Launch, argv: Sequence[str]) -> list[str]:
    return shell.phrases(argv, launch.variables)


def _in_background(parts: Sequence[str]) -> list[str]:
    return [*parts[:-1], f"{parts[-1]} &"]
