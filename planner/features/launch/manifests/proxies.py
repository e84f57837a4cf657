"""A service's routers and front doors on Kubernetes, in copies that a lost node leaves one of."""

from collections.abc import Iterator
from ipaddress import ip_address

from planner.engines.launching.parts import FIRST_PORT
from planner.engines.launching.words import EVERY_ADDRESS
from planner.features.launch import front_door
from planner.features.launch.assembly import behind_routers
from planner.features.launch.front_door import Upstreams
from planner.features.launch.manifests import objects, pods, spread
from planner.features.launch.manifests.objects import NAME, config_map, container_of, pod_of
from planner.features.launch.manifests.pods import resource
from planner.features.launch.manifests.stack import Document, ServiceContainers, Stack, present
from planner.spec.launch import Router

_RBAC = "rbac.authorization.k8s.io"
_KEY_SECRET = {"name": "api-key", "key": "key"}
KEY_USAGE = 'it takes the API key from the Secret {name}, under "{key}".'.format(**_KEY_SECRET)
FAILOVER_USAGE = (
    "it sends all requests to the first router that is up, since each remembers its own prefixes. "
    "After a switch, each conversation may miss its cache once."
)


def fails_over(service: ServiceContainers, router: Router | None) -> bool:
    """Routers do not share the prefixes that they remember, so only one may be in use."""
    return router is not None and router.follows_prefixes and service.proxies > 1


def routers(stack: Stack, service: ServiceContainers, router: Router) -> Iterator[Document]:
    name, discovers = service.router_name, service.pools[0].packaging.router_discovers_pods
    yield from _pod_reader(stack, name) if discovers else ()
    yield from config_map(stack, name, router)
    pod = pod_of(name, router, router_container(service, router), service.labels("router"), {}, [])
    pod["spec"] |= {"enableServiceLinks": False} | present(serviceAccountName=discovers and name)
    yield from _copies(stack, service, name, pod, is_addressed=fails_over(service, router))
    if fails_over(service, router):
        proxy = service.door(0, EVERY_ADDRESS, _upstreams(service, router), has_key=False)
        yield from _caddy(stack, service, service.failover_name, "failover", proxy)


def router_container(service: ServiceContainers, router: Router) -> Document:
    paths = service.pools[0].packaging
    alive, ready = paths.router_liveness, paths.router_readiness
    return container_of(service.router_image, router, router.port, alive=alive, ready=ready)


def doors(stack: Stack, service: ServiceContainers, router: Router | None) -> Iterator[Document]:
    """The front door's pods, and the only Service that is reachable outside the cluster."""
    door = service.door(0, EVERY_ADDRESS, _upstreams(service, router))
    yield from _caddy(stack, service, service.door_name, "front-door", door)
    labels, address = service.labels("front-door"), present(loadBalancerIP=fixed_address(stack))
    yield objects.service_of(stack, service.door_name, labels, type="LoadBalancer", **address)


def fixed_address(stack: Stack) -> str | None:
    return None if not stack.listen or ip_address(stack.listen).is_unspecified else stack.listen


def _upstreams(service: ServiceContainers, router: Router | None) -> Upstreams:
    if router and fails_over(service, router):
        hosts = objects.pod_names(service.router_name, service.proxies)
        return behind_routers(service.pools[0].server, router, hosts)
    return Upstreams([f"{service.name}:{FIRST_PORT}"])


def _caddy(
    stack: Stack, service: ServiceContainers, name: str, component: str, proxy: Router
) -> Iterator[Document]:
    key = {"name": front_door.KEY, "valueFrom": {"secretKeyRef": _KEY_SECRET}}
    container = container_of(stack.door_image, proxy, None) | {
        "env": [key] if front_door.KEY in proxy.env else [],
        "ports": [{"name": "http", "containerPort": proxy.port}],
        "readinessProbe": {"tcpSocket": {"port": proxy.port}},
    }
    yield from config_map(stack, name, proxy)
    pod = pod_of(name, proxy, container, service.labels(component), {}, [])
    yield from _copies(stack, service, name, pod, is_addressed=False)


def _copies(
    stack: Stack, service: ServiceContainers, name: str, pod: Document, *, is_addressed: bool
) -> Iterator[Document]:
    count, lead = service.proxies, service.pools[0]
    pods.drain(pod["spec"], lead.reply_seconds, drains_itself=True)
    # The GPU nodes are the only ones on the bill, but a proxy must not keep the last of them.
    if all(not pool.floor or pool.floor.least for pool in service.pools):
        pod["spec"] |= pods.tolerations(service.pools)
    if count == 1:
        yield objects.workload(stack, "Deployment", name, 1, pod, {})
        return
    spread.keep_apart(pod["spec"], {NAME: name}, is_required=bool(lead.most_on_a_node))
    if is_addressed:
        yield from objects.addressed(stack, name, count, pod)
    else:
        yield objects.workload(stack, "Deployment", name, count, pod, objects.NO_SURGE)
    yield pods.disruption_budget(stack, name, NAME, count - 1)


def _pod_reader(stack: Stack, name: str) -> Iterator[Document]:
    """An account that may watch the namespace's pods."""
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}]
    role = {"apiGroup": _RBAC, "kind": "Role", "name": name}
    account = present(kind="ServiceAccount", name=name, namespace=stack.namespace)
    yield resource("v1", "ServiceAccount", name, stack)
    yield resource(f"{_RBAC}/v1", "Role", name, stack, rules=rules)
    yield resource(f"{_RBAC}/v1", "RoleBinding", name, stack, roleRef=role, subjects=[account])
