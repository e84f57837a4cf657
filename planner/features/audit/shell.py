"""Read the commands of a shell script, and the files that it writes, without running it.

Every branch of an `if` or a `case` counts, and so does each function's body, once.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from planner.spec.errors import InputError
from planner.spec.launch import placeholder
from planner.spec.units import MIB

MOST_CHARACTERS = MIB
MOST_LINES = 50_000
MOST_WORDS = 500_000
_CHARACTERS_A_WORD = 64
_LONGEST_WORD = 100_000
_MOST_TURNS = 10_000
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}
_UNKNOWN = placeholder("COMMAND_OUTPUT")
PROMPT = r"(?:\([\w.-]+\) )?(?:\$|\[?[\w.-]+@[\w.-]+[: ][^\s$#]*[$#]|PS [^>\n]*>) "
_AS_PASTED = (
    # A prompt, and a systemd unit's command.
    (re.compile(rf"^[ \t]*({PROMPT}|ExecStart=)", re.MULTILINE), ""),
    # The continuation marks of PowerShell and cmd, and the shell's prompt on a continued line.
    (re.compile(r"^([^`\n]*) [`^][ \t]*\n(?:>> )?", re.MULTILINE), r"\1 \\\n"),
    (re.compile(r"\\\n> (?=[ \t]*-)"), "\\\n"),
    # Continued lines that were joined into one.
    (re.compile(r" \\[ \t]+(?=-)"), " "),
    # What follows a line's backslash, and the comments between such lines.
    (re.compile(r"\\[ \t]*(?:#.*)?\n(?:[ \t]*(?:#.*)?\n(?=[ \t]*[-#]))*"), "\\\n"),
    # A manual's <placeholder>.
    (re.compile(r"<([A-Za-z][\w-]*)>"), lambda found: placeholder(found[1].replace("-", "_"))),
)


@dataclass
class Budget:
    """A limit on expanded words, shared by a script and those that it passes to other shells."""

    words: int = 0

    def spend(self, words: int, characters: int = 0) -> None:
        self.words += words + characters // _CHARACTERS_A_WORD
        if self.words > MOST_WORDS:
            raise InputError(f"comes to more than {MOST_WORDS:,} words once it is expanded.")


@dataclass
class Script:
    variables: dict[str, list[str]]
    budget: Budget
    commands: list[tuple[int, list[str]]] = field(default_factory=list)
    """Each command's line number and words."""
    otherwise: set[int] = field(default_factory=set)
    """The lines of `else` branches."""
    files: dict[str, str] = field(default_factory=dict)
    unparsed: int | None = None
    """The first line that is not valid shell."""


def parse(text: str, environment: Mapping[str, str], budget: Budget) -> Script:
    """A variable that is not set stays as `${NAME}`."""
    if len(text) > MOST_CHARACTERS or text.count("\n") > MOST_LINES:
        raise InputError(
            f"is a script of over {MOST_CHARACTERS // MIB} MiB or {MOST_LINES:,} lines."
        )
    budget.spend(len(environment), len(text))
    for pattern, replacement in _AS_PASTED:
        text = pattern.sub(replacement, text)
    tree = Parser(Language(tree_sitter_bash.language())).parse(text.encode(errors="replace"))
    script = Script({name: [value] for name, value in environment.items()}, budget)
    script.unparsed = _first_error(tree.root_node)
    try:
        _walk(tree.root_node, script)
    except RecursionError:
        raise InputError("is nested too deeply to be read.") from None
    return script


def _first_error(node: Node) -> int | None:
    if not node.has_error:
        return None
    while child := next((part for part in node.children if part.has_error), None):
        node = child
    return node.start_point.row + 1


def _text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def _walk(node: Node, script: Script) -> None:
    script.budget.spend(1)
    match node.type:
        case "variable_assignment":
            _assign(node, script)
        case "command":
            _command(node, script)
        case "redirected_statement":
            _redirected(node, script)
        case "for_statement":
            name = _text(node.child_by_field_name("variable"))
            for value in _all(node.children_by_field_name("value"), script) or [placeholder(name)]:
                script.variables[name] = [value]
                _walk(node.children[-1], script)
        case "case_item":
            # A branch for several numbers is run by each of those nodes.
            numbers = [n for n in node.children_by_field_name("value") if n.type == "number"]
            for _ in numbers or [node]:
                for child in node.named_children[len(numbers) :]:
                    _walk(child, script)
        case _:
            if node.type in ("else_clause", "elif_clause"):
                script.otherwise.update(range(node.start_point.row + 1, node.end_point.row + 2))
            for child in node.named_children:
                _walk(child, script)


def _assign(node: Node, script: Script) -> None:
    name, value = _text(node.child_by_field_name("name")), node.child_by_field_name("value")
    before = script.variables.get(name, []) if "+=" in map(_text, node.children) else []
    script.budget.spend(len(before), sum(map(len, before)))
    if value and value.type == "array":
        script.variables[name] = before + _all(value.named_children, script)
    else:
        text = " ".join(_words(value, script, splits=False)) if value else ""
        script.variables[name] = ["".join([*before, text])[:_LONGEST_WORD]]


def _command(node: Node, script: Script) -> None:
    parts = node.children_by_field_name("name") + node.children_by_field_name("argument")
    script.commands.append((node.start_point.row + 1, _all(parts, script)))


def _redirected(node: Node, script: Script) -> None:
    count, content, target = len(script.commands), None, None
    redirects = node.children_by_field_name("redirect")
    if body := node.child_by_field_name("body"):
        _walk(body, script)
    words = script.commands[-1][1] if len(script.commands) > count else []
    for redirect in redirects:
        redirects += redirect.children_by_field_name("redirect")
        # Words may go on after a redirection.
        name, *more = _all(redirect.children_by_field_name("destination"), script) or [""]
        words += more
        target = name if _text(redirect).startswith(">") else target
        if redirect.type == "heredoc_redirect":
            content = _heredoc(redirect, script)
    if words[:1] == ["echo"]:
        content = " ".join(word for word in words[1:] if word != "-e").replace("\\n", "\n")
    if target and content is not None:
        script.files[target] = content


def _heredoc(redirect: Node, script: Script) -> str:
    body = next((part for part in redirect.children if part.type == "heredoc_body"), None)
    script.budget.spend(0, redirect.end_byte - redirect.start_byte)
    return _quoted(body, script) if body else ""


def _all(nodes: list[Node], script: Script) -> list[str]:
    return [word for node in nodes for word in _words(node, script)]


def _words(node: Node, script: Script, *, splits: bool = True) -> list[str]:
    words = _expanded(node, script, splits=splits)
    script.budget.spend(len(words), node.end_byte - node.start_byte + sum(map(len, words)))
    return words


def _expanded(node: Node, script: Script, *, splits: bool) -> list[str]:
    text = _text(node)
    match node.type:
        case "comment":
            return []
        case "raw_string":
            return [text[1:-1]]
        case "ansi_c_string":
            return [text[2:-1].replace("\\n", "\n")]
        case "string" if re.fullmatch(r'"\$(\{\w+\[@\]\}|@|\{@\})"', text):
            return _variable(node.named_children[0], script)
        case "string":
            return [_quoted(node, script)[1:-1]]
        case "expansion" | "simple_expansion":
            values = _variable(node, script)
            return [word for value in values for word in value.split()] if splits else values
        case "command_name":
            return _words(node.children[0], script)
        case "concatenation":
            parts = (" ".join(_words(part, script, splits=False)) for part in node.children)
            return ["".join(parts)[:_LONGEST_WORD]]
        case "brace_expression":
            return _counted(re.findall(r"\d+", text))
        case "command_substitution":
            words = _all(list(_leaves(node)), script)
            return _counted(words[1:]) if words[:1] == ["seq"] else [_UNKNOWN]
        case "arithmetic_expansion":
            return [_arithmetic(text[3:-2], script)]
    return [re.sub(r"\\(.)", r"\1", text)]


def _leaves(substitution: Node) -> Iterator[Node]:
    for command in substitution.named_children[:1]:
        yield from command.named_children if command.type == "command" else ()


def _quoted(node: Node, script: Script) -> str:
    """The text of a quoted string or a here-document, with its variables expanded."""
    source, at, pieces = node.text or b"", 0, []

    def plain(end: int) -> str:
        return re.sub(r'\\([$`"\\])|\\\n', r"\1", source[at:end].decode(errors="replace"))

    for part in node.named_children:
        if part.type not in ("string_content", "heredoc_content"):
            pieces += [plain(part.start_byte - node.start_byte)]
            # The parser counts the spaces before an expansion as part of it.
            pieces += [_text(part).partition("$")[0], " ".join(_words(part, script, splits=False))]
            at = part.end_byte - node.start_byte
    return "".join([*pieces, plain(len(source))])[:_LONGEST_WORD]


def _variable(node: Node, script: Script) -> list[str]:
    found = re.match(r"\s*\$\{?(\w+|[@*])(?:\[[@*]\])?(:?[-=])?", _text(node))
    if not found:
        return [_UNKNOWN]
    name, has_default = found.groups()
    if has_default and not any(script.variables.get(name, ())):
        defaults = (_words(part, script, splits=False) for part in node.named_children[1:])
        value = ["".join(" ".join(words) for words in defaults)]
        if has_default.endswith("="):
            script.variables[name] = value
        return value
    return script.variables.get(name, [] if name in "@*" else [placeholder(name)])


def _counted(ends: list[str]) -> list[str]:
    """Expand the arguments of `seq`, or of a brace range such as {0..3}."""
    if not (1 <= len(ends) <= 3 and all(re.fullmatch(r"[0-9]{1,6}", end) for end in ends)):
        return [_UNKNOWN]
    first, last = int(ends[0]) if ends[1:] else 1, int(ends[-1])
    step = max(int(ends[1]), 1) if len(ends) == 3 else 1
    return list(map(str, range(first, last + 1, step)[:_MOST_TURNS]))


def _arithmetic(text: str, script: Script) -> str:
    def value(node: Any) -> int:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        return int(script.variables[node.id][0] if isinstance(node, ast.Name) else node.value)

    try:
        return str(value(ast.parse(re.sub(r"[${}]", "", text[:200]).strip(), mode="eval").body))
    except (SyntaxError, ValueError, LookupError, AttributeError, TypeError, ArithmeticError):
        return _UNKNOWN
