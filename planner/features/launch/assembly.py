"""All the commands of a plan: servers, routers and benchmarks."""

from collections.abc import Iterator, Mapping, Sequence

from planner.engines.launching.containers import containers
from planner.engines.launching.parts import Discovery, Front, Server, Site, launcher_of
from planner.engines.launching.words import THIS_MACHINE, Variables
from planner.features.launch import front_door, notes, redundancy
from planner.features.launch.benchmarks import load_tests
from planner.features.launch.front_door import Upstreams
from planner.features.launch.placement import host_variable, place, visible_devices
from planner.features.launch.servers import safe_names
from planner.spec.errors import InputError
from planner.spec.launch import Command, Launch, LoadTest, Router, placeholder
from planner.spec.plan import Plan

_ROUTER_PORT = 30_000
_METRICS_PORT = 28_000
_ONE_DOOR = "its one front door is lost with node 0. With --listen 0.0.0.0, several nodes have one."

Sites = Sequence[Sequence[Site]] | Mapping[int, Sequence[Site]]
"""Each replica's site, by the position of its pool in the plan."""


def launch_of(
    plan: Plan,
    servers: Sequence[Server],
    checkpoints: Mapping[str, str],
    variables: Variables,
    listen: str | None = None,
) -> Launch:
    """Assemble a launch. `checkpoints` and `variables` must be those that made the `servers`."""
    sites, nodes, unpaid = place(plan)
    named_notes = [(server.name, note) for server in servers for note in notes.pool_notes(server)]
    for server in servers:
        named_notes += [
            (server.name, f"each machine needs {software}.") for software in server.needs
        ]
    routers: list[Router] = []
    doors: list[Router] = []
    benchmarks: list[LoadTest] = []
    services = list(dict.fromkeys(pool.service for pool in plan.pools))
    for service, name in zip(services, safe_names(services), strict=True):
        members = {i: server for i, server in enumerate(servers) if server.pool.service == service}
        lost = redundancy.machines_lost(plan, service)
        homes = _homes(members, sites)[: lost + 1]
        number = len({router.service for router in routers})
        copies = [r for home in homes if (r := router_of(name, number, members, sites, home=home))]
        routers += copies
        behind = endpoints(members, sites, copies)
        benchmarks += _benchmarks(name, members, sites, behind if copies else None, variables)
        pools = list(members.values())
        remarks = [
            *notes.service_notes(pools, is_balanced=bool(copies or listen)),
            *redundancy.script_notes(pools, lost, in_order=behind.in_order),
        ]
        if listen:
            door = front_door.of(name, service, services.index(service), listen, behind)
            if lost and front_door.is_on_every_host(listen):
                doors += [door.model_copy(update={"node": home.nodes[0]}) for home in homes]
            else:
                doors.append(door)
                remarks += [_ONE_DOOR] if lost else []
        named_notes += [(name, note) for note in remarks]
    commands = [c for i, server in enumerate(servers) for c in _commands(i, server, sites[i])]

    hosts = {host_variable(n): f"the private IP address of node {n}" for n in range(len(nodes))}
    meanings = ({} if sites[0][0].hosts[0] == THIS_MACHINE else hosts) | variables.meanings
    meanings |= front_door.VARIABLES if listen else {}
    published = [server.model.source or "" for server in servers]
    published += [variant.source for server in servers for variant in server.model.variants]
    for given in (*checkpoints.values(), *published):
        if clash := next((name for name in meanings if placeholder(name) in given), None):
            raise InputError(f"a checkpoint holds {placeholder(clash)}, which the commands use.")
    return Launch(
        commands=tuple(commands),
        routers=tuple(routers),
        front_doors=tuple(doors),
        benchmarks=tuple(benchmarks),
        nodes=tuple(nodes),
        variables=meanings,
        versions={pool.engine: launcher_of(pool.engine).VERSION for pool in plan.pools},
        notes=(notes.how_checked(servers), *notes.merged(named_notes), *notes.unpaid(unpaid)),
        plan=plan,
    )


def _commands(index: int, server: Server, sites: Sequence[Site]) -> Iterator[Command]:
    pool, engine = server.pool, launcher_of(server.pool.engine)
    for replica, site in enumerate(sites):
        for rank, process in enumerate(engine.processes(server, site)):
            yield Command(
                argv=process.argv,
                env=visible_devices(server, site) | process.env,
                files=process.files,
                engine=pool.engine,
                role=pool.role,
                service=pool.service,
                pool=index,
                pool_name=server.name,
                replica=replica,
                replicas=pool.replicas,
                node=site.nodes[rank],
                node_rank=rank,
                nodes_per_replica=len(site.nodes),
                port=site.port,
                launcher=engine.launcher(server, site),
            )


def _homes(servers: Mapping[int, Server], sites: Sites) -> list[Site]:
    """One site on each node where a replica of the service begins."""
    by_node: dict[int, Site] = {}
    for site in (site for index in servers for site in sites[index]):
        by_node.setdefault(site.nodes[0], site)
    return list(by_node.values())


def router_of(
    name: str,
    number: int,
    servers: Mapping[int, Server],
    sites: Sites,
    discovery: Discovery | None = None,
    home: Site | None = None,
) -> Router | None:
    """A service's router, beside `home` or its first replica. None if not needed, or if engines
    differ."""
    both, prefill, decode = (
        [site for i, server in servers.items() if server.pool.role == role for site in sites[i]]
        for role in ("both", "prefill", "decode")
    )
    pools = [server.pool for server in servers.values()]
    if len({pool.engine for pool in pools}) > 1:
        return None
    prefix_flags = _prefix_flags([s for s in servers.values() if s.pool.role != "decode"])
    if not (len(both) > 1 or (both and prefix_flags) or (prefill and decode)):
        return None
    first = home or sites[min(servers)][0]
    front = Front(
        name=name,
        host=first.bound(),
        port=_ROUTER_PORT + number,
        metrics_port=_METRICS_PORT + number,
        both=both,
        prefill=prefill,
        decode=decode,
        caches_prefixes=any(server.caches_prefixes for server in servers.values()),
        is_uneven=len(pools) > len({pool.role for pool in pools}),
        prefix_flags=prefix_flags,
        discovery=discovery,
    )
    engine = launcher_of(pools[0].engine)
    process = engine.router(front)
    if process is None:
        return None
    return Router(
        **dict(process),
        service=pools[0].service,
        node=first.nodes[0],
        port=front.port,
        follows_prefixes=engine.remembers_prefixes(front),
    )


def _prefix_flags(servers: Sequence[Server]) -> dict[str, object]:
    """The router's flags for prefix-aware routing, which takes one DP size for all `servers`."""
    if len({server.pool.dp for server in servers}) == 1:
        return min(servers, key=lambda server: server.pool.batch).router_flags
    if any(s.routes_prefixes and s.follows_prefixes and not s.has_given_hits for s in servers):
        raise InputError(
            f'the prefix hits of "{servers[0].pool.service}" need a router that picks DP ranks, '
            "and it cannot where pools differ in DP. Plan with one --gpu or one --dp."
        )
    return {}


def endpoints(servers: Mapping[int, Server], sites: Sites, routers: Sequence[Router]) -> Upstreams:
    """Where a service takes requests: at its routers, or else at each aggregated replica."""
    if routers:
        hosts = {home.nodes[0]: home.hosts[0] for home in _homes(servers, sites)}
        return behind_routers(servers[min(servers)], routers[0], [hosts[r.node] for r in routers])
    whole = (i for i, server in servers.items() if server.pool.role == "both")
    return Upstreams([site.address for i in whole for site in sites[i]])


def behind_routers(server: Server, router: Router, hosts: Sequence[str]) -> Upstreams:
    """The copies of a router, one on each of the `hosts`."""
    path = containers().engines[server.pool.engine].router_readiness
    return Upstreams([f"{host}:{router.port}" for host in hosts], router.follows_prefixes, path)


def _benchmarks(
    name: str,
    servers: Mapping[int, Server],
    sites: Sites,
    routers: Upstreams | None,
    variables: Variables,
) -> Iterator[LoadTest]:
    for index, server in servers.items():
        if server.pool.role == "both":
            yield from load_tests(server.name, sites[index][0].url, {index: server}, variables)
    if routers and all(server.pool.role != "both" for server in servers.values()):
        yield from load_tests(f"{name}.split", f"http://{routers.addresses[0]}", servers, variables)
