"""Write the four kernel tables and their note, in the format that `readers.kernels` reads."""

import csv
import io
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from planner.features.measure.answer import MeasuredTable
from planner.features.measure.jobs import Decode
from planner.features.measure.run import Timed
from planner.readers.kernels import KINDS, NOTE_SUFFIX, Note
from planner.spec.errors import InputError, listed
from planner.spec.files import from_file, read_toml, write_text, write_toml
from planner.spec.units import GIGA, MICROSECOND, MILLISECOND, TERA

# The published tables' columns. `matrix_idx` and `b_mla` apply only to DeepSeek-V3, and stay empty.
_PRODUCT = "m,n,k,time_us,throughput_TFLOPS,bandwidth_GBps"
_COLUMNS = {
    "dense_gemm": f"matrix_idx,tp,{_PRODUCT}",
    "group_gemm": f"d,num_groups,b_mla,m_per_group,matrix_idx,tp,{_PRODUCT}",
    "batch_gemm": f"matrix_idx,tp,batch,{_PRODUCT}",
    "mla": "b,s_q,mean_sk,h_q,h_kv,d,dv,causal,varlen,latency,tflops,bandwidth",
}


def check_writable(folder: Path) -> None:
    """Check that the folder is writable before the timing starts, and leave no file behind."""
    try:
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise _unwritable(folder, error) from None


@dataclass(frozen=True)
class Files:
    """Where one GPU's tables go."""

    tables: dict[str, Path]
    note: Path
    earlier_note: Note
    replaces_tables: bool

    @classmethod
    def reserve(cls, folder: Path, gpu: str, *, overwrite: bool) -> Self:
        """Choose the paths. Names match in any case, and existing files keep their spelling."""
        try:
            folder.mkdir(parents=True, exist_ok=True)
            there = {path.name.casefold(): path for path in sorted(folder.iterdir())}
        except OSError as error:
            raise _unwritable(folder, error) from None

        def path_of(name: str) -> Path:
            path = there.get(name.casefold(), folder / name)
            if path.is_dir():
                raise InputError(f"{path} is a folder, where a file must go.", option="out")
            return path

        tables = {kind: path_of(f"{gpu}_{kind}.csv") for kind in KINDS}
        note = path_of(gpu + NOTE_SUFFIX)
        earlier = from_file(Note, read_toml(note), note) if note.exists() else Note()
        present = [path for path in tables.values() if path.exists()]
        # A note with only link rates does not show that `measure` wrote the tables.
        if present and not (earlier.ran or overwrite):
            raise InputError(
                f"{present[0]} is there, and no note says that measure wrote it. Choose another "
                "folder, or give --overwrite.",
                option="out",
            )
        return cls(tables, note, earlier, bool(present))

    def write(self, device: str, timed: Sequence[Timed]) -> tuple[MeasuredTable, ...]:
        written = []
        for kind, path in self.tables.items():
            of_kind = [each for each in timed if each.job.table == kind]
            rows = [row for each in of_kind for row in _rows(each)]
            write_text(path, _csv(_COLUMNS[kind].split(","), rows), revises=True)
            ran = listed(dict.fromkeys(each.ran for each in of_kind)) if of_kind else None
            written.append(MeasuredTable(kind=kind, path=str(path), rows=len(rows), ran=ran))
        # Link rates are the user's own, and outlive a new measurement.
        kept = self.earlier_note.model_dump(exclude_none=True)
        libraries = {table.kind: table.ran for table in written if table.ran}
        write_toml(self.note, kept | {"device": device, "ran": libraries}, revises=True)
        return tuple(written)


def _rows(timed: Timed) -> Iterator[dict[str, object]]:
    job = timed.job
    for size, seconds in timed.curve.items():
        tflops = f"{job.flops(size) / seconds / TERA:.4g}"
        gb_s = f"{job.bytes(size, timed.dtype) / seconds / GIGA:.4g}"
        if isinstance(job, Decode):
            yield {
                **dict(zip(("h_q", "h_kv", "d", "dv", "s_q"), job.shape, strict=True)),
                **{"b": size, "mean_sk": job.context, "causal": False, "varlen": False},
                **{"latency": f"{seconds / MILLISECOND:.6f}", "tflops": tflops, "bandwidth": gb_s},
            }
            continue
        n, k, batch = job.shape
        layout = {"d": job.ways, "num_groups": batch, "m_per_group": size}
        yield {
            **(layout if job.routed else {"tp": job.ways, "batch": batch}),
            **{"m": size, "n": n, "k": k, "time_us": f"{seconds / MICROSECOND:.2f}"},
            **{"throughput_TFLOPS": tflops, "bandwidth_GBps": gb_s},
        }


def _csv(columns: Sequence[str], rows: Sequence[dict[str, object]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"{folder} cannot be written to: {error.strerror}.", option="out")
