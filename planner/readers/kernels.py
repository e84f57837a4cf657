"""A folder of kernel tables, in the format of shenh10/DeepSeek_Simulator."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import Annotated, TypeVar

from planner.physics.tables import AttentionShape, Curve, KernelTables, ProductShape
from planner.readers.delimited import unread_notes
from planner.readers.table import read_rows
from planner.spec.base import FormatVersion, Spec
from planner.spec.choices import DTYPES
from planner.spec.errors import InputError
from planner.spec.files import from_file, is_lock_file, read_toml
from planner.spec.units import GIB, MICROSECOND, MILLISECOND, Dimension, number

KINDS = ("dense_gemm", "group_gemm", "batch_gemm", "mla")
NOTE_SUFFIX = "_note.toml"

Time = Annotated[float, number(1e-6, 1e9)]
LinkRate = Annotated[float, number(0.01, 1e6)]
K = TypeVar("K")

# In "bf16 in place of fp8 with PyTorch and fp8 with DeepGEMM", the dtypes that ran.
_RAN = re.compile(rf"(?<!in place of )\b({'|'.join(DTYPES)})\b")


class _Product(Spec):
    m: Dimension
    n: Dimension
    k: Dimension
    time_us: Time


class _BatchedProduct(_Product):
    batch: Dimension


class _GroupedProduct(_Product):
    num_groups: Dimension


class _Attention(Spec):
    b: Dimension
    s_q: Dimension
    mean_sk: Dimension
    h_q: Dimension
    h_kv: Dimension
    d: Dimension
    dv: Dimension
    varlen: bool = True
    latency: Time


class Note(Spec):
    """What stands beside a GPU's tables: how they were measured, and its links' rates."""

    format: FormatVersion = 1
    device: str | None = None
    ran: dict[str, str] | None = None
    """The dtype and library that timed each table."""
    network_gib_s: LinkRate | None = None
    all_reduce_gib_s: LinkRate | None = None


def gpus_with_tables(folder: Path) -> list[str]:
    """The `<GPU>` of each `<GPU>_dense_gemm.csv` in the folder, in lower case."""
    suffix = f"_{KINDS[0]}.csv"
    names = [name.removesuffix(suffix) for name in _files(folder) if name.endswith(suffix)]
    if not names:
        raise InputError(f"has no kernel tables, such as H800{suffix}.", place=str(folder))
    return names


def read_tables(folder: Path, gpu: str) -> KernelTables:
    """Rows match by shape, and a shape that was measured more than once takes its mean."""
    files = _files(folder)
    paths = {kind: files.get(f"{gpu}_{kind}.csv") for kind in KINDS}
    dense, grouped, batched, attention = paths.values()
    if dense is None or grouped is None or batched is None or attention is None:
        missing = next(kind for kind, path in paths.items() if path is None)
        raise InputError(f"has no {gpu.upper()}_{missing}.csv.", place=str(folder))

    unread: list[str] = []
    rows = [
        *read_rows(dense, _Product, unread=unread),
        *read_rows(batched, _BatchedProduct, may_be_empty=True, unread=unread),
    ]
    products = _curves(
        (ProductShape(r.n, r.k, getattr(r, "batch", 1)), r.m, r.time_us * MICROSECOND) for r in rows
    )
    experts = _curves(
        ((ProductShape(r.n, r.k), r.num_groups), r.m, r.time_us * MICROSECOND)
        for r in read_rows(grouped, _GroupedProduct, may_be_empty=True, unread=unread)
    )
    attended = _attention_curves(read_rows(attention, _Attention, unread=unread))
    note = Note()
    if path := files.get(gpu + NOTE_SUFFIX):
        note = from_file(Note, read_toml(path), path)
    rates = {"network_rate": note.network_gib_s, "all_reduce_rate": note.all_reduce_gib_s}
    how = [note.device, *dict.fromkeys((note.ran or {}).values())]
    return KernelTables(
        name=dense.name[: len(gpu)],
        products=products,
        experts=_nested(experts),
        attention=_nested(attended),
        measured_on="; ".join(filter(None, how)) or None,
        dtypes={
            kind: tuple(dict.fromkeys(_RAN.findall(ran.casefold())))
            for kind, ran in (note.ran or {}).items()
        },
        notes=tuple(unread_notes(unread, "the kernel tables")),
        **{name: rate * GIB for name, rate in rates.items() if rate},
    )


def _files(folder: Path) -> dict[str, Path]:
    try:
        return {p.name.casefold(): p for p in sorted(folder.iterdir()) if not is_lock_file(p)}
    except OSError as error:
        raise InputError(
            f"cannot be read as a folder: {error.strerror}.", place=str(folder)
        ) from None


def _attention_curves(rows: list[_Attention]) -> dict[tuple[AttentionShape, int], Curve]:
    """Real batches mix lengths, so a size that was measured both ways takes that time."""

    def curves(varlen: bool) -> dict[tuple[AttentionShape, int], Curve]:
        return _curves(
            (
                (AttentionShape(r.h_q, r.h_kv, r.d, r.dv, r.s_q), r.mean_sk),
                r.b,
                r.latency * MILLISECOND,
            )
            for r in rows
            if r.varlen == varlen
        )

    even, mixed = curves(varlen=False), curves(varlen=True)
    return {key: even.get(key, {}) | mixed.get(key, {}) for key in even | mixed}


def _curves(points: Iterable[tuple[K, int, float]]) -> dict[K, Curve]:
    times: dict[K, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for key, size, seconds in points:
        times[key][size].append(seconds)
    return {key: {size: fmean(t) for size, t in curve.items()} for key, curve in times.items()}


def _nested(curves: dict[tuple[K, int], Curve]) -> dict[K, dict[int, Curve]]:
    nested: dict[K, dict[int, Curve]] = {}
    for (shape, key), curve in curves.items():
        nested.setdefault(shape, {})[key] = curve
    return nested
