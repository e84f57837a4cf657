"""The front door of `--listen`: a Caddy proxy that forwards only requests with the API key.

The engines cannot do this. vLLM's key leaves /invocations open, which runs the model; vllm-router
and TensorRT-LLM check none; and SGLang's router takes one only as an argument.
"""

from collections.abc import Iterator, Sequence
from ipaddress import ip_address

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
  @refused `{{env.{key}}} == "" || {{header.Authorization}} != "Bearer " + {{env.{key}}}`
  respond @refused 401
  reverse_proxy {behind} {{
    lb_policy least_conn
    header_up -Authorization
  }}
}}
"""


def of(name: str, service: str, number: int, address: str, behind: Sequence[str]) -> Router:
    """A service's proxy, on the first node. `behind` are its endpoints, each as host:port."""
    if not behind:
        cause = f'"{service}" has no endpoint to open. That takes both phases, on one engine.'
        raise InputError(cause, option="listen")
    port, file = _FIRST_PORT + number, f"{name}.caddyfile"
    text = _CADDYFILE.format(port=port, address=address, key=KEY, behind=" ".join(behind))
    return Router(
        argv=("caddy", "run", "--adapter", "caddyfile", "--config", file),
        env={KEY: placeholder(KEY)},
        files={file: text},
        service=service,
        node=0,
        port=port,
    )


def bracketed(address: str) -> str:
    """Put an IPv6 address in brackets, as it must be before a port."""
    return f"[{address}]" if ":" in address else address


def notes(address: str | None) -> Iterator[str]:
    if address and not ip_address(address).is_loopback:
        yield "The front door speaks plain HTTP. On a network that others read, put TLS before it."
