"""Expand a shell's words: quotes, variables and counting. What is not known stays as `${NAME}`."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tree_sitter import Node

from planner.spec.errors import InputError
from planner.spec.launch import placeholder

MOST_WORDS = 500_000
LONGEST_WORD = 100_000
UNKNOWN = placeholder("COMMAND_OUTPUT")
UNREAD = "unread file"
"""Among the variables if a file that was not read may set any, so that no default is sure."""

_CHARACTERS_A_WORD = 64
_LONGEST_NAME = 80
_MOST_TURNS = 10_000
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}
_VARIABLE = re.compile(
    r"\s*\$(?:(?P<bare>\w+|[@*])|\{(?P<length>#)?(?P<name>\w+|[@*])(?:\[(?P<index>[^]]*)\])?"
    r"(?::?(?P<sign>[-=+?]).*)?\})",
    re.DOTALL,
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
class Scope:
    variables: dict[str, list[str]]
    budget: Budget


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def all_words(nodes: list[Node], scope: Scope) -> list[str]:
    return [word for node in nodes for word in words_of(node, scope)]


def words_of(node: Node, scope: Scope, *, splits: bool = True) -> list[str]:
    words = _expanded(node, scope, splits=splits)
    scope.budget.spend(len(words), node.end_byte - node.start_byte + sum(map(len, words)))
    return words


def _expanded(node: Node, scope: Scope, *, splits: bool) -> list[str]:
    text = text_of(node)
    match node.type:
        case "comment":
            return []
        case "raw_string":
            return [text[1:-1]]
        case "ansi_c_string":
            return [text[2:-1].replace("\\n", "\n")]
        case "string" if re.fullmatch(r'"\$(\{\w+\[@\]\}|@|\{@\})"', text):
            return _variable(node.named_children[0], scope)
        case "string":
            return [quoted(node, scope)[1:-1]]
        case "expansion" | "simple_expansion":
            values = _variable(node, scope)
            return [word for value in values for word in value.split()] if splits else values
        case "command_name":
            return words_of(node.children[0], scope)
        case "concatenation" if re.search(r"\{[^{}$\"']*(,|\.\.)[^{}\"']*\}", text) and splits:
            # A brace expansion, which makes several words.
            return [UNKNOWN]
        case "concatenation":
            parts = (" ".join(words_of(part, scope, splits=False)) for part in node.children)
            return ["".join(parts)[:LONGEST_WORD]]
        case "brace_expression":
            return _counted(re.findall(r"\d+", text))
        case "command_substitution":
            words = all_words(list(_leaves(node)), scope)
            return _counted(words[1:]) if words[:1] == ["seq"] else [UNKNOWN]
        case "arithmetic_expansion":
            return [_arithmetic(text[3:-2], scope)]
    return [re.sub(r"\\(.)", r"\1", text)]


def _leaves(substitution: Node) -> Iterator[Node]:
    for command in substitution.named_children[:1]:
        yield from command.named_children if command.type == "command" else ()


def quoted(node: Node, scope: Scope) -> str:
    """The text of a quoted string or a here-document, with its variables expanded."""
    source, at, pieces = node.text or b"", 0, []

    def plain(end: int) -> str:
        return re.sub(r'\\([$`"\\])|\\\n', r"\1", source[at:end].decode(errors="replace"))

    for part in node.named_children:
        if part.type not in ("string_content", "heredoc_content"):
            pieces += [plain(part.start_byte - node.start_byte)]
            # The parser counts the spaces before an expansion as part of it.
            pieces += [
                text_of(part).partition("$")[0],
                " ".join(words_of(part, scope, splits=False)),
            ]
            at = part.end_byte - node.start_byte
    return "".join([*pieces, plain(len(source))])[:LONGEST_WORD]


def _variable(node: Node, scope: Scope) -> list[str]:
    if not (found := _VARIABLE.fullmatch(text_of(node))):
        return [UNKNOWN]
    name, sign = (found["bare"] or found["name"]).replace("*", "@"), found["sign"]
    values = scope.variables.get(name)
    if values is None and (sign in (None, "?") or UNREAD in scope.variables):
        return [placeholder(name[:_LONGEST_NAME])]
    values = values or []
    if found["length"] or found["index"] not in (None, "@", "*"):
        return _of_array(name, values, found["index"] or "", scope)
    if sign == "+" and placeholder(name) in values:
        return values
    if sign in (None, "?") or any(values) != (sign == "+"):
        return [] if sign == "+" else values
    parts = (words_of(part, scope, splits=False) for part in node.named_children[1:])
    value = ["".join(" ".join(words) for words in parts)]
    if sign == "=":
        scope.variables[name] = value
    return value


def _of_array(name: str, values: list[str], index: str, scope: Scope) -> list[str]:
    """An array's element, or its length where `index` is @."""
    if any("${" in value for value in values):
        return [UNKNOWN]
    if index in ("@", "*"):
        return [str(len(values))]
    at = _arithmetic(index, scope)
    return values[int(at) : int(at) + 1] if at.isdecimal() else [placeholder(name)]


def _counted(ends: list[str]) -> list[str]:
    """Expand the arguments of `seq`, or of a brace range such as {0..3}."""
    if not (1 <= len(ends) <= 3 and all(re.fullmatch(r"[0-9]{1,6}", end) for end in ends)):
        return [UNKNOWN]
    first, last = int(ends[0]) if ends[1:] else 1, int(ends[-1])
    step = max(int(ends[1]), 1) if len(ends) == 3 else 1
    return list(map(str, range(first, last + 1, step)[:_MOST_TURNS]))


def _arithmetic(text: str, scope: Scope) -> str:
    def value(node: Any) -> int:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        return int(scope.variables[node.id][0] if isinstance(node, ast.Name) else node.value)

    try:
        if "#" in text:
            return UNKNOWN
        return str(value(ast.parse(re.sub(r"[${}]", "", text[:200]).strip(), mode="eval").body))
    except (SyntaxError, ValueError, LookupError, AttributeError, TypeError, ArithmeticError):
        return UNKNOWN
