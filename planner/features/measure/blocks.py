"""What `measure` wrote, what really ran, and how to plan with it."""

import shlex
from pathlib import Path

from planner.features.measure.answer import Measurement
from planner.report.blocks import Bullets, Code, Heading, Headline, Note, Report, Section, Table
from planner.report.words import plural

_COMMAND_WIDTH = 78


def measure_page(measurement: Measurement) -> Report:
    m = measurement
    rows = [(Path(t.path).name, f"{t.rows:,}", t.ran or "nothing") for t in m.tables]
    times = plural(sum(t.rows for t in m.tables), "time")
    return [
        Heading([f"{m.model_title} on {m.device}"]),
        Headline(f"Wrote {times} and {Path(m.note).name} to {m.folder}"),
        Table(["table", ">rows", "ran"], rows),
        Bullets("Remarks", m.remarks),
        Note(_missing_gpu(m)),
        Section("To plan with them", [_command(m.command)]),
    ]


def _missing_gpu(m: Measurement) -> str | None:
    return m.gpu_file_needed and (
        f"The catalogue has no {m.gpu}. To plan with these tables, write the GPU file "
        f"{m.gpu_file_needed} with this device's title, vendor, memory_mib, hbm_gb_s, "
        "tflops.bf16 and scale_up_gb_s."
    )


def _command(command: str) -> Code:
    """Wrap a command between options, with backslashes, so that it can be pasted."""
    words = shlex.split(command)
    parts = [words[:3], *(words[at : at + 2] for at in range(3, len(words), 2))]
    return Code((" " if len(command) <= _COMMAND_WIDTH else " \\\n  ").join(map(shlex.join, parts)))
