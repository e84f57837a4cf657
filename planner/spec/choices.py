"""The named choices of a deployment."""

from typing import Annotated, Literal, get_args

from planner.spec.base import one_of

_Dtype = Literal["bf16", "fp8", "fp4", "int4", "int8"]
_KvDtype = Literal["bf16", "fp8", "fp4"]
_Engine = Literal["vllm", "sglang", "trtllm", "custom"]
_Overlap = Literal["none", "single-batch", "two-microbatch"]
_Role = Literal["both", "decode", "prefill"]
_Arrangement = Literal["both", "split", "decode", "prefill"]
_CacheSplit = Literal["default", "fitted"]
_Space = Literal["tested", "all"]
_Fabric = Literal["rdma", "infiniband", "roce", "efa", "tcpx"]
_Basis = Literal["on-demand", "on-demand-low", "reserved", "owned"]

Dtype = Annotated[_Dtype, one_of("dtype", _Dtype)]
KvDtype = Annotated[_KvDtype, one_of("KV dtype", _KvDtype)]
Engine = Annotated[_Engine, one_of("engine", _Engine)]
Overlap = Annotated[_Overlap, one_of("overlap", _Overlap)]
Role = Annotated[_Role, one_of("role", _Role)]
Format = Literal["script", "compose", "kubernetes", "kserve"]
Arrangement = Annotated[_Arrangement, one_of("role", _Arrangement)]
"""The pools of a service: one of that role, or for "split" one for each phase."""
CacheSplit = Annotated[_CacheSplit, one_of("cache split", _CacheSplit)]
"""SGLang's pools for states and sliding layers: of its default sizes, or sized for the batch."""
Evidence = Literal["measured", "related", "none"]
"""Runs of this model on this GPU generation and engine; of this model elsewhere; or neither."""
Aim = Literal["rate", "users", "people", "speed"]
"""What a plan can have the most of."""
Space = Annotated[_Space, one_of("set of layouts", _Space)]
Basis = Annotated[_Basis, one_of("price basis", _Basis)]
Fabric = Annotated[_Fabric, one_of("fabric", _Fabric)]
"""What joins two machines. "rdma" is InfiniBand or RoCE, where it is not known which."""

DTYPES: tuple[Dtype, ...] = get_args(_Dtype)
KV_DTYPES: tuple[KvDtype, ...] = get_args(_KvDtype)
ENGINES: tuple[Engine, ...] = get_args(_Engine)
OVERLAPS: tuple[Overlap, ...] = get_args(_Overlap)
ROLES: tuple[Role, ...] = get_args(_Role)
EVIDENCE: tuple[Evidence, ...] = get_args(Evidence)
BASES: tuple[Basis, ...] = get_args(_Basis)
FABRIC_TITLES: dict[Fabric, str] = {
    "rdma": "InfiniBand or RoCE",
    "infiniband": "InfiniBand",
    "roce": "RoCE",
    "efa": "EFA",
    "tcpx": "GPUDirect-TCPX",
}

Constraint = Literal[
    "memory", "speed", "first_token", "bandwidth", "demand", "stock", "budget", "power"
]
CONSTRAINT_NAMES: tuple[Constraint, ...] = get_args(Constraint)
