"""Set the GPUs that pods, jobs and machines hold against those that their servers use."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from planner.features.audit.found import Found, Holding
from planner.spec.errors import InputError, located

ALONE = "give the server's command alone"
PART_OF_A_GPU = (
    f"which is not a whole GPU. For whole GPUs, or with a GPU file of that part as --gpu, {ALONE}."
)


def settled(servers: Sequence[Found]) -> list[Found]:
    """The servers that lead a replica, each with its idle GPUs and its GPUs on a node."""
    groups: dict[Holding | int, list[Found]] = {}
    for number, server in enumerate(servers):
        with located(place=server.place):
            if server.arguments.leads:
                groups.setdefault(server.holding or number, []).append(server)
    found: list[Found] = []
    for group in groups.values() or [list(servers[:1])]:
        with located(place=group[0].place):
            found += _in_holding(group)
    _refuse_sharing(found)
    return found


def _in_holding(servers: list[Found]) -> Iterator[Found]:
    holding = servers[0].holding or Holding(0, "")
    # A leader's pod may hold only its own node's GPUs, with its workers in other objects.
    nodes = max(holding.nodes, *(server.arguments.nodes for server in servers))
    held = holding.gpus * nodes // holding.nodes
    counted = [server for server in servers if not server.is_open]
    used = sum(server.arguments.gpus * server.count for server in counted) // holding.copies
    is_one_rank = any("dp_rank" in server.arguments.values for server in servers)
    if 0 < held < used and not is_one_rank:
        raise InputError(
            f"needs {used:,} GPUs, and its {holding.key} asks for {held:,}. Correct one of them, "
            f"or {ALONE}."
        )
    idle, spare, why = max(held - used, 0), 0, ""
    if len(counted) < len(servers):
        idle, spare = 0, idle * holding.copies
    elif nodes > servers[0].arguments.nodes and (idle >= held / nodes if held else used < nodes):
        idle, spare = 0, held * holding.copies
        why = f"it holds {nodes:,} nodes, and each may run a server"
    for server in servers:
        arguments = server.arguments
        each = -(-arguments.gpus // arguments.nodes) if arguments.nodes > 1 else 0
        each = each or server.node_gpus or (held // nodes if nodes > 1 else 0)
        each = each if is_one_rank else _visible_on_a_node(server, nodes) or each
        yield replace(
            server.uncounted(why),
            idle_gpus=idle * holding.copies / server.count,
            spare_gpus=spare if why or server.is_open else 0,
            node_gpus=each,
        )
        idle, spare = 0, 0 if why or server.is_open else spare


def _visible_on_a_node(server: Found, nodes: int) -> int:
    """The GPUs that a server sees, if they are too few and it must span more nodes; or 0."""
    arguments, seen = server.arguments, len(server.devices)
    if not 0 < seen * nodes < arguments.gpus or not all(map(str.isdecimal, server.devices)):
        return 0
    is_on_ray = any(word.rpartition("=")[2] == "ray" for word in server.words)
    if nodes > 1 or not (is_on_ray or arguments.gpus // arguments.count("pp", 1) <= seen):
        raise InputError(
            f"needs {arguments.gpus:,} GPUs, and its list of visible devices has {seen:,}. Correct "
            "one of them, or give --nnodes in its command if it spans nodes."
        )
    return seen


def _refuse_sharing(servers: Sequence[Found]) -> None:
    """Two servers on one GPU would be counted, and timed, as if each had its own."""
    users: dict[tuple[object, str], Found] = {}
    crowded = {server.machine for server in servers if _leaves_room(server)}
    for server in servers:
        if server.machine is None or server.unsure:
            continue
        with located(place=server.place):
            arguments = server.arguments
            devices = server.devices[arguments.rank("first_gpu") :][: arguments.gpus]
            # With no GPU named a server takes the first, and a small fraction shows that is meant.
            takes_first = server.machine in crowded and not arguments.has("first_gpu")
            for device in devices or (["0"] if takes_first else []):
                other = users.setdefault((server.machine, device), server)
                if (other is not server or server.count > 1) and "$" not in device:
                    raise InputError(
                        "shares a GPU with another server, which is not modelled. To audit it on "
                        f"GPUs of its own, {ALONE}."
                    )


def _leaves_room(server: Found) -> bool:
    with located(place=server.place):
        return (server.arguments.number("memory_fraction") or 1) <= 0.5
