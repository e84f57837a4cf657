"""The front door of `--listen`: a Caddy proxy that forwards only requests with the API key.

The engines cannot do this. vLLM's key leaves /invocations open, which runs the model; vllm-router
and TensorRT-LLM check none; and SGLang's router takes one only as an argument.

With no key, the same proxy fails over between the routers within a cluster.
"""

from collections.abc import Iterator, Sequence
from ipaddress import ip_address
from typing import NamedTuple

from planner.spec.errors import InputError
from planner.spec.launch import Router, placeholder

KEY = "API_KEY"
VARIABLES = {KEY: "the key that clients must send, as a bearer token"}

_FIRST_PORT = 31_000
_CADDYFILE = """\
{{
  admin off
  persist_config off
}}
http://:{port} {{
  bind {address}
{guard}  reverse_proxy {behind} {{
{settings}    header_up -Authorization
  }}
}}
"""
_GUARD = f"""\
  @refused `{{env.{KEY}}} == "" || {{header.Authorization}} != "Bearer " + {{env.{KEY}}}`
  respond @refused 401
"""


class Upstreams(NamedTuple):
    """The endpoints behind a proxy, each as host:port."""

    addresses: Sequence[str]
    in_order: bool = False
    """Whether the first that answers takes every request."""
    health_path: str | None = None

    @property
    def settings(self) -> Iterator[str]:
        yield f"lb_policy {'first' if self.in_order else 'least_conn'}"
        if self.addresses[1:]:
            yield from ("lb_try_duration 10s", "fail_duration 10s")
        # A lost machine refuses nothing: its open connections only go silent.
        if self.addresses[1:] and self.health_path:
            yield from (f"health_uri {self.health_path}", "health_interval 5s")


def of(
    name: str, service: str, number: int, address: str, behind: Upstreams, *, has_key: bool = True
) -> Router:
    """A service's proxy, on the first node."""
    if not behind.addresses:
        cause = f'"{service}" has no endpoint to open. That takes both phases, on one engine.'
        raise InputError(cause, option="listen")
    port, file = _FIRST_PORT + number, f"{name}.caddyfile"
    text = _CADDYFILE.format(
        port=port,
        address=address,
        guard=_GUARD if has_key else "",
        behind=" ".join(behind.addresses),
        settings="".join(f"    {line}\n" for line in behind.settings),
    )
    return Router(
        argv=("caddy", "run", "--adapter", "caddyfile", "--config", file),
        env={KEY: placeholder(KEY)} if has_key else {},
        files={file: text},
        service=service,
        node=0,
        port=port,
    )


def is_on_every_host(address: str) -> bool:
    return ip_address(address).is_unspecified or ip_address(address).is_loopback


def bracketed(address: str) -> str:
    """Put an IPv6 address in brackets, as it must be before a port."""
    return f"[{address}]" if ":" in address else address


def notes(address: str | None) -> Iterator[str]:
    if address and not ip_address(address).is_loopback:
        yield "The front door speaks plain HTTP. On a network that others read, put TLS before it."
