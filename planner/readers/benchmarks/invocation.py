"""How a benchmark was started, from the console text above its result."""

import re
from dataclasses import dataclass, field

_COMMAND = re.compile(r"vllm bench serve|benchmark_serving|bench_serving|sglang\.benchmark")
_ARGUMENTS = re.compile(r"(Namespace|TrafficArgs)\(")
_NUMBERS = "max[-_]concurrency|request[-_]rate|num[-_]prompts"
# Only literal values match: a shell's variable says nothing.
_FLAG = re.compile(
    rf"""--(?:(model)[= ]+["']?(\w[\w./:@+-]*|[./~][\w./@+-]+)"""
    rf"""|({_NUMBERS})[= ]+["']?(\d+(?:\.\d+)?|inf))(?![^\s"';`])"""
)
_ARGUMENT = re.compile(
    rf"[( ](?:(model)='([^']{{1,500}})'|({_NUMBERS})=(\d+(?:\.\d+)?|inf|None(?<=concurrency=None)))"
    r"(?=[,)])"
)


@dataclass
class Invocation:
    printed: dict[str, str] = field(default_factory=dict)
    """Settings that the tool printed. They override those of the typed command."""
    typed: dict[str, set[str]] = field(default_factory=dict)
    continues: bool = False

    def read(self, line: str) -> None:
        if _ARGUMENTS.search(line):
            self.printed = dict(_pairs(_ARGUMENT, line))
        elif "Self timing is set" in line:
            self.printed["request_rate"] = "trace"
        elif self.continues or _COMMAND.search(line):
            for key, value in _pairs(_FLAG, line):
                self.typed.setdefault(key, set()).add(value)
            self.continues = line.rstrip().endswith(("\\", "`", "^"))

    def settings(self) -> dict[str, str]:
        """A flag on which several commands disagree is dropped: the result could be of any."""
        agreed = {key: min(values) for key, values in self.typed.items() if len(values) == 1}
        return agreed | self.printed


def _pairs(pattern: re.Pattern[str], line: str) -> list[tuple[str, str]]:
    found = pattern.findall(line)
    return [((model or key).replace("-", "_"), name or value) for model, name, key, value in found]
