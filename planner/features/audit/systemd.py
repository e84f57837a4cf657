"""The server of a systemd unit."""

import re
from collections.abc import Iterator
from pathlib import Path

from planner.features.audit.commands import in_script
from planner.features.audit.documents import as_words
from planner.features.audit.environments import Variables
from planner.features.audit.found import Found

SIGN = re.compile(r"^[ \t]*ExecStart[ \t]*=", re.MULTILINE)

_SETTING = re.compile(
    r"^[ \t]*(ExecStart|Environment|EnvironmentFile)[ \t]*=[ \t]*"
    r"((?:.*\\[ \t]*\n(?:[ \t]*[#;].*\n)*)*.*)",
    re.MULTILINE,
)


def servers(text: str, folder: Path) -> Iterator[Found]:
    variables, files, commands = Variables({}), [], []
    for setting in _SETTING.finditer(text):
        value = re.sub(r"\n[ \t]*[#;].*", "", setting[2])
        if setting[1] == "Environment":
            variables.values |= dict(word.partition("=")[::2] for word in as_words(value))
        elif setting[1] == "EnvironmentFile":
            files.append(folder / value.strip().rpartition("/")[2])
        elif value.strip():
            commands.append((setting.start(), value.lstrip("-+!:").replace("$$", "$")))
        else:
            # An empty one clears those before it, as in a drop-in file.
            commands.clear()
    for file in files:
        variables.load(file)
    # Blank lines keep a command's line number.
    script = "\n" * text.count("\n", 0, commands[0][0] if commands else 0)
    script += " &\n".join(command for _, command in commands)
    for server in in_script(script, variables.values):
        is_template = re.search("%[iI]", text)
        yield server.uncounted("it is a template for any number of units" if is_template else "")
