"""Find a server's command inside the shells, launchers and images that wrap it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, pairwise

from planner.engines.launching.arguments import AS_IT_RUNS
from planner.engines.launching.flags import find_server, flags_of, plain
from planner.features.audit import shell
from planner.features.audit.documents import as_words
from planner.features.audit.expansion import Budget
from planner.features.audit.found import Found, Holding, pool_settings
from planner.features.audit.holdings import ALONE
from planner.spec.errors import InputError, listed, shortened
from planner.spec.redaction import safe_flag

MAX_COMMANDS = 5_000
ENGINE_SIGN = re.compile(r"vllm|sglang|trtllm|tensorrt", re.IGNORECASE)
# Images whose entrypoint is `vllm serve`.
_VLLM_IMAGE = re.compile(
    r"[\w./:${}~-]*(vllm-openai|llm-d-(cuda|rocm)|/vllm[\w-]*(?<!router)[:@]|vllm[\w.-]{0,80}\.sif)\S*"
)
_NO_GPU_IMAGE = re.compile(r"(vllm(-openai)?|llm-d)-(cpu|tpu|xpu|gaudi|neuron)")

_SHELLS = ("sh", "bash", "dash", "zsh")
_NOT_SERVING = re.compile(
    r"echo|printf|p?kill|pgrep|e?grep|which|command|pip3?|log\w*|info|warn|die"
)
_OTHER_JOBS = ("disaggregated", "disaggregated_mpi_worker", "--help", "-h")
_DETACHING = {"tmux", "screen", "systemd-run", "sbatch", "setsid", "pm2", "--detach"}
_REPEATING = {"xargs", "parallel", "pdsh", "clush", "pssh", "ansible", "torchrun", "--replicas"}
_MPI = {"mpirun", "mpiexec", "ibrun", "jsrun", "aprun"}
_REMOTE = {"ssh", "srun", "sbatch", "kubectl", *_MPI}
_STOPPING = re.compile(r"p?kill(all)? (?!-0)|wait( |$)|docker (stop|kill)")
_FLAG = re.compile(r"\s*(--[A-Za-z][\w.-]{0,80}|-[a-z]{2}\b)")
_DEEPEST = 4


def in_container(
    image: object, command: object, arguments: object, environment: Mapping[str, str]
) -> list[Found]:
    """The servers of a container. With no `command`, the image's entrypoint takes `arguments`."""
    words = as_words(command) + as_words(arguments)
    words = words if command else [str(image), *words]
    found = list(_in_words(words, environment, 0, Budget()))
    if found and _NO_GPU_IMAGE.search(str(image)):
        raise InputError(f"has an image that is not for GPUs. For GPUs, {ALONE}.")
    return found


def left_out(place: str, definition: object) -> str:
    """A warning for what holds GPUs and shows no server. It is refused if it may hide one."""
    if ENGINE_SIGN.search(text := str(definition)) or re.search("--model|parallel.size", text):
        raise InputError(
            f"{shortened(place)} may start a server, in a way that is not read. Remove it, or "
            f"{AS_IT_RUNS}."
        )
    return f"The GPUs of {shortened(place)} are left out: it starts no server that is known."


def in_script(
    text: str,
    environment: Mapping[str, str],
    depth: int = 0,
    budget: Budget | None = None,
    arguments: Sequence[str] | None = None,
) -> list[Found]:
    """The servers that run at once when the script does."""
    script = shell.parse(text, environment, budget or Budget(), arguments)
    found = list(islice(_in_commands(script, depth), MAX_COMMANDS + 1))
    if len(found) > MAX_COMMANDS:
        raise InputError(f"has more than {MAX_COMMANDS:,} commands that start a server.")
    if found and script.unparsed:
        raise InputError(
            f"line {script.unparsed} of its script is cut off or is not valid shell, so flags may "
            f"be missed. Correct it, or {AS_IT_RUNS}."
        )
    _refuse_hidden(script, has_servers=bool(found))
    leaders = [server for server in found if server.flags.leads] or found[:1]
    nodes: dict[str, list[Found]] = {}
    for server in leaders:
        nodes.setdefault(server.context.node, []).append(server)
    return [server for servers in nodes.values() for server in _at_once(servers)]


def _refuse_hidden(script: shell.Script, *, has_servers: bool) -> None:
    """Refuse what may start servers that are not among the script's own commands."""
    for line, text in script.documents.items():
        if find_server(text.split()):
            raise InputError(f"line {line} has a server in a here-document. Give that text alone.")
    for command in script.commands if has_servers else ():
        is_script = any(word.endswith(".sh") for word in command.words[:3])
        if is_script and command.context.in_background and not find_server(command.words):
            raise InputError(
                f"line {command.line} leaves another script running, which may start a server. "
                "Put that script's servers in its place, or remove the line."
            )


def _in_commands(script: shell.Script, depth: int) -> Iterator[Found]:
    has_started, stops = False, 0
    for at, command in enumerate(script.commands):
        # Servers before and after a kill or a wait may not overlap, as in a sweep of benchmarks.
        if has_started and _STOPPING.match(" ".join(command.words[:2])):
            stops += 1
        for found in _in_words(command.words, command.variables, depth, script.budget):
            _refuse_cut_off(found, islice(script.commands, at + 1, None))
            script.budget.spend(len(script.files))
            launcher = {word.rpartition("/")[2] for word in found.launcher}
            is_detached = found.context.in_background or _detaches(found.launcher)
            context = command.context._replace(
                in_background=is_detached or command.context.in_background,
                branches=command.context.branches + (((-stops, 0),) if stops else ()),
            )
            has_started = True
            # Only TensorRT-LLM makes one server of MPI's ranks.
            is_copied = launcher & _REPEATING or (launcher & _MPI and found.engine != "trtllm")
            if is_copied or (context.repeats and context.in_background):
                found = found.uncounted("it is started a number of times that is not known")
            yield replace(
                found,
                place=f"line {command.line}",
                files={**script.files, **found.files},
                context=context,
                machine=None if launcher & _REMOTE else (id(script), context.node),
            )


def _refuse_cut_off(server: Found, following: Iterable[shell.Command]) -> None:
    """Refuse settings on lines that were meant to continue the server's, and do not."""
    table = flags_of(server.engine)
    for command in following:
        if not (command.words and (start := _FLAG.match(command.words[0]))):
            return
        flags = (word.partition("=")[0] for word in command.words if _FLAG.match(word))
        if not all(table.inert.fullmatch(plain(flag)) for flag in flags):
            raise InputError(
                f"line {command.line} of its script starts with {safe_flag(start[1])}, which a "
                "shell would not pass to the server. End the line before it with a backslash, "
                "and put no comment between them."
            )


def _detaches(launcher: Sequence[str]) -> bool:
    has_flag = any(re.fullmatch(r"-[it]*d[it]*", word) for word in launcher)
    return has_flag or any(word.rpartition("/")[2] in _DETACHING for word in launcher)


def _at_once(servers: list[Found]) -> list[Found]:
    """Those of one node's servers that run together. One in the foreground holds up the next."""
    pairs = list(pairwise(servers))
    if all(a.context.in_background and a.context.branches == b.context.branches for a, b in pairs):
        return servers
    first, places = servers[0], listed(list(dict.fromkeys(s.place for s in servers))[:4])
    if len({(pool_settings(server.flags), _held(server)) for server in servers}) > 1:
        raise InputError(
            f"starts different servers, at {places}, which may not all run at once. Give only "
            "those that do, outside any condition, each ending with &."
        )
    if all(_excludes(a, b) for a, b in pairs):
        return [first.uncounted(next((s.unsure for s in servers if s.unsure), ""))]
    return [first.uncounted(f"the servers at {places} may not all run at once")]


def _held(server: Found) -> int:
    return server.holding.gpus if server.holding else 0


def _excludes(first: Found, second: Found) -> bool:
    if not first.context.in_background and (first.context.branches or "exec" in first.launcher):
        return True
    taken = dict(first.context.branches)
    return any(taken.get(conditional, arm) != arm for conditional, arm in second.context.branches)


def _in_words(
    words: Sequence[str], variables: Mapping[str, str], depth: int, budget: Budget
) -> Iterator[Found]:
    if not words or _NOT_SERVING.fullmatch(words[0]):
        return
    if depth > _DEEPEST:
        raise InputError(f"has shells nested too deeply to be read. Instead, {AS_IT_RUNS}.")
    if words[0] == "eval":
        yield from in_script(" ".join(words[1:]), variables, depth + 1, budget)
        return
    if (at := _inner_script(words)) is not None:
        passed = _passed(words[:at], variables)
        found = in_script(words[at], passed, depth + 1, budget, words[at + 2 :])
        yield from _launched(found, words[:at], passed)
        return
    if not (server := find_server(words)):
        # An image's name may also be in a container's name or a volume's path.
        images = [
            at
            for at, word in enumerate(words)
            if _VLLM_IMAGE.fullmatch(word) and words[at - 1 : at] not in (["--name"], ["-v"])
        ]
        is_run = images and (images[0] == 0 or "run" in words[: images[0]])
        rest = words[images[0] + 1 :] if is_run else []
        server = ("vllm", rest[rest[:1] == ["serve"] :]) if rest else None
    if server and not set(server[1][:1]) & set(_OTHER_JOBS):
        launcher = words[: len(words) - len(server[1])]
        passed, named = _passed(launcher, variables), flags_of(server[0]).variables
        implied = [f"{flag}={passed[name]}" for name, flag in named.items() if passed.get(name)]
        yield from _launched([Found(server[0], [*implied, *server[1]])], launcher, passed)


def _inner_script(words: Sequence[str]) -> int | None:
    """The word that another shell runs: that of sh -c, or a quoted command, as of ssh or tmux."""
    has_shell = any(word.rpartition("/")[2] in _SHELLS for word in words)
    for at, (flag, word) in enumerate(pairwise(words), 1):
        if has_shell and re.fullmatch(r"-[a-z]*c[a-z]*", flag) and re.search(r"\s|\$", word):
            return at
    if not find_server(words):
        for at, word in enumerate(words[1:], 1):
            if len(inner := word.split()) > 1 and (server := find_server(inner)) and server[1]:
                return at
    return None


def _passed(launcher: Sequence[str], variables: Mapping[str, str]) -> dict[str, str]:
    """The variables, with those that `env` or `docker run -e` sets."""
    pairs = (re.fullmatch(r"(?:--env=)?(\w+)=(.*)", word, re.DOTALL) for word in launcher)
    return {**variables, **{pair[1]: pair[2] for pair in pairs if pair}}


def _launched(
    servers: Sequence[Found], launcher: Sequence[str], variables: Mapping[str, str]
) -> Iterator[Found]:
    """Add what the launcher says of the servers' GPUs."""
    asked = re.search(r"\brun .*--gpus[ =]\W?(?:device=([\w,-]+)|(\d{1,3})\b)", " ".join(launcher))
    given = asked[1].split(",") if asked and asked[1] else []
    holding = Holding(len(given) or int(asked[2]), "--gpus") if asked else None
    for server in servers:
        yield replace(
            server,
            launcher=[*launcher, *server.launcher],
            devices=devices_of(server.devices or visible_in(variables), given),
            holding=server.holding or holding,
        )


def visible_in(variables: Mapping[str, str]) -> tuple[str, ...]:
    names = (f"{kind}_VISIBLE_DEVICES" for kind in ("CUDA", "HIP", "ROCR"))
    text = next(filter(None, map(variables.get, names)), "")
    return tuple(text.replace(" ", "").split(","))[:1024] if text else ()


def devices_of(visible: Sequence[str], given: Sequence[str]) -> tuple[str, ...]:
    """A machine's GPUs that a server may use. A container numbers those `given` to it from 0."""
    inside = {str(number): device for number, device in enumerate(given)}
    return tuple(inside.get(device, device) for device in visible) or tuple(given)
