"""A calibration: how much it helps, and what it changed."""

from rich.console import RenderableType
from rich.text import Text

from planner.report.terminal import bullets, page, table
from planner.report.words import plural
from planner.spec.calibration import Calibrated
from planner.spec.errors import listed

_QUANTITIES = {"tpot": "TPOT", "ttft": "TTFT"}
_MEANINGS = {
    "latency": "fixed time of each layer and step",
    "sequence": "host time of each sequence",
    "launch": "least time of a prompt",
    "compute": "time of FLOPs and element-wise work",
    "memory": "time of reading weights and cache",
}


def calibration_page(answer: Calibrated) -> RenderableType:
    c = answer.calibration
    errors = [
        (_QUANTITIES.get(name, name), str(e.runs), f"{e.before:.1%}", f"{e.after:.1%}")
        for name, e in answer.errors.items()
    ]
    tpot = answer.errors.get("tpot")
    subject = f"{c.model} on {c.gpu}, with {listed(c.engines)}"
    no_help = ["It does not lower the TPOT error on runs left out: the defaults do as well."]
    return page(
        Text(
            f"Calibrated on {plural(c.runs, 'run')} of {subject}",
            "bold",
        ),
        table(["median error, left out", ">runs", ">before", ">after"], errors)
        if errors
        else Text("With one run none can be left out, so the gain is unknown. Add other loads."),
        table(
            ["factor", ">times", "on the"],
            [(n, f"{f:.2f}", _MEANINGS[n]) for n, f in c.factors.items()],
        ),
        bullets("Check the model, the GPU and the layout before you use it", answer.doubts),
        Text(f"Use it with: --calibration {answer.file}", "" if answer.doubts else "bold green")
        if answer.file
        else None,
        bullets("Remarks", [*no_help * bool(tpot and tpot.after >= tpot.before), *answer.remarks]),
    )
