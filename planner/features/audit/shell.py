"""Read the commands of a shell script, and the files that it writes, without running it.

No condition is evaluated. Each command records the branches that it is in, and a variable whose
value depends on one is not known.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from planner.features.audit.expansion import (
    LONGEST_WORD,
    UNKNOWN,
    UNREAD,
    Budget,
    Scope,
    all_words,
    quoted,
    text_of,
    words_of,
)
from planner.spec.errors import InputError
from planner.spec.launch import placeholder
from planner.spec.units import MIB

MOST_CHARACTERS = MIB
MOST_LINES = 50_000
PROMPT = r"(?:\([\w.-]+\) )?(?:\$|\[?[\w.-]+@[\w.-]+[: ][^\s$#]*[$#]|PS [^>\n]*>) "
_AS_PASTED = (
    (re.compile(rf"^[ \t]*{PROMPT}", re.MULTILINE), ""),
    # The continuation marks of PowerShell and cmd, and the shell's prompt on a continued line.
    (re.compile(r"^([^`\n]*) [`^][ \t]*\n(?:>> )?", re.MULTILINE), r"\1 \\\n"),
    (re.compile(r"\\\n> (?=[ \t]*-)"), "\\\n"),
    # Continued lines that were joined into one.
    (re.compile(r" \\[ \t]+(?=-)"), " "),
    # What follows a line's backslash, and blank lines between such lines.
    (re.compile(r"\\[ \t]*(?:#.*)?\n(?:[ \t]*\n(?=\s*-))*"), "\\\n"),
    # Bash allows a continued line at the end, and the parser does not.
    (re.compile(r"\\\n\Z"), "\n"),
    # A manual's <placeholder>.
    (re.compile(r"<([A-Za-z][\w-]*)>"), lambda found: placeholder(found[1].replace("-", "_"))),
)
_TEST = re.compile(r"\[|\(\(|!|(test|grep|command|which|nvidia-smi)\b")
# Files that set up a Python environment or a login, and not a server.
_SETUP = re.compile(r"(activate|conda\.sh|bashrc|profile|setup-env\.sh|/env)$|/(profile\.d|init)/")
_GIVEN = re.compile(r"SLURM_|SKYPILOT_|LWS_|[1-9@]")
_POSITION = re.compile(r"[1-9@]")


class Context(NamedTuple):
    """How a command is run."""

    branches: tuple[tuple[int, int], ...] = ()
    """Each conditional that it is in, and which of its branches."""
    in_background: bool = False
    repeats: bool = False
    """Whether it is in a loop whose turns are not known."""
    node: str = ""
    """The node that runs it, in a script for several."""


class Command(NamedTuple):
    line: int
    words: list[str]
    context: Context
    variables: dict[str, str]


@dataclass
class Script(Scope):
    commands: list[Command] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    documents: dict[int, str] = field(default_factory=dict)
    """The here-documents that are saved or passed to a command, by line."""
    unparsed: int | None = None
    """The first line that is not valid shell."""
    context: Context = field(default_factory=Context)
    functions: dict[str, Node] = field(default_factory=dict)
    called: set[str] = field(default_factory=set)

    @contextmanager
    def within(self, **changes: Any) -> Iterator[None]:
        before, self.context = self.context, self.context._replace(**changes)
        yield
        self.context = before


def parse(
    text: str,
    environment: Mapping[str, str],
    budget: Budget,
    arguments: Sequence[str] | None = None,
) -> Script:
    """`arguments` are the script's own, if they are known."""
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
        _set_arguments(arguments, script)
        _walk(tree.root_node, script)
        # A function that the script does not call may be called by whoever sources it.
        for name in list(script.functions):
            if name not in script.called:
                _branches([[script.functions[name]], []], script)
    except RecursionError:
        raise InputError("is nested too deeply to be read.") from None
    return script


def _first_error(node: Node) -> int | None:
    if not node.has_error:
        return None
    while child := next((part for part in node.children if part.has_error), None):
        node = child
    return node.start_point.row + 1


def _walk(node: Node, script: Script) -> None:
    script.budget.spend(1)
    match node.type:
        case "variable_assignment":
            _assign(node, script)
        case "command":
            _command(node, script)
        case "redirected_statement":
            _redirected(node, script)
        case "function_definition":
            body = node.child_by_field_name("body")
            script.functions[text_of(node.child_by_field_name("name"))] = body or node.children[-1]
        case "for_statement":
            _loop(node, script)
        case "while_statement" | "c_style_for_statement":
            with script.within(repeats=True):
                _branches([node.children, []], script)
        case "if_statement":
            others = [part for part in node.children if part.type.endswith("_clause")]
            first = [part for part in node.children if part not in others]
            has_else = any(part.type == "else_clause" for part in others)
            _branches([first, *([part] for part in others), *([] if has_else else [[]])], script)
        case "case_statement":
            _case(node, script)
        case "list" if "||" in map(text_of, node.children):
            _branches([node.children[:1], node.children[2:]], script, keeps_first=True)
        case "list" if _TEST.match(text_of(node)):
            _branches([node.children, []], script)
        case "declaration_command" if re.match(r"\w+\s+[\"']?[$`]", text_of(node)):
            # Such as export $(cat .env).
            _forget([*script.variables, UNREAD], script)
        case "compound_statement" if text_of(node).startswith("(("):
            _forget(re.findall(r"(\w+)\s*(?:[-+*/]?=(?!=)|\+\+|--)", text_of(node)), script)
        case "unset_command":
            script.variables |= {text_of(name): [] for name in node.named_children}
        case _:
            _in_turn(node.children, script)


def _in_turn(nodes: Sequence[Node], script: Script) -> None:
    for node, following in pairwise([*nodes, None]):
        if node and node.is_named:
            is_sent = following is not None and following.type == "&"
            with script.within(in_background=is_sent or script.context.in_background):
                _walk(node, script)


def _branches(arms: Sequence[Sequence[Node]], script: Script, *, keeps_first: bool = False) -> None:
    """Walk branches of which one runs. With `keeps_first`, the second runs if the first fails."""
    before, outcomes, conditional = script.variables, [], script.budget.words
    for number, arm in enumerate(arms):
        script.budget.spend(1, len(before))
        script.variables = dict(before)
        is_sure = keeps_first and not number and "exit" in text_of(arms[1][0] if arms[1] else None)
        with script.within(
            branches=script.context.branches + (() if is_sure else ((conditional, number),))
        ):
            _in_turn(arm, script)
        outcomes.append(script.variables)
        before = script.variables if keeps_first else before
    script.variables = {
        name: value if all(each.get(name) == value for each in outcomes) else [placeholder(name)]
        for outcome in outcomes
        for name, value in outcome.items()
    }


def _case(node: Node, script: Script) -> None:
    items = [part for part in node.children if part.type == "case_item"]
    if not re.fullmatch(r"\W*NODE\W*", text_of(node.child_by_field_name("value"))):
        _branches([*([item] for item in items), []], script)
        return
    # As `launch` writes it: each branch is run, by the nodes that it names.
    for item in items:
        for value in item.children_by_field_name("value"):
            with script.within(node=text_of(value)):
                _in_turn(item.children, script)


def _loop(node: Node, script: Script) -> None:
    name, body = text_of(node.child_by_field_name("variable")), node.children[-1]
    values = all_words(node.children_by_field_name("value"), script) or [placeholder(name)]
    is_open = any(re.search(r"\$\{|\*", value) for value in values)
    is_cut = bool(re.search(r"\b(break|continue)\b", text_of(body)))
    with script.within(repeats=is_open or is_cut or script.context.repeats):
        for value in values:
            script.variables[name] = [value]
            _walk(body, script)


def _assign(node: Node, script: Script) -> None:
    name, value = text_of(node.child_by_field_name("name")), node.child_by_field_name("value")
    before = script.variables.get(name, []) if "+=" in map(text_of, node.children) else []
    script.budget.spend(len(before), sum(map(len, before)))
    if "[" in name:
        _forget([name.partition("[")[0]], script)
    elif value and value.type == "array":
        script.variables[name] = before + all_words(value.named_children, script)
    else:
        text = " ".join(words_of(value, script, splits=False)) if value else ""
        text = placeholder(name) if text == UNKNOWN else text
        script.variables[name] = ["".join([*before, text])[:LONGEST_WORD]]


def _command(node: Node, script: Script) -> None:
    parts = node.children_by_field_name("name") + node.children_by_field_name("argument")
    words, outer = all_words(parts, script), script.variables
    script.budget.spend(0, len(outer))
    script.variables = dict(outer)
    _in_turn([part for part in node.children if part.type == "variable_assignment"], script)
    if words and words[0] in script.functions:
        script.called.add(words[0])
        _set_arguments(words[1:], script)
        _walk(script.functions[words[0]], script)
        own = {name: value for name, value in outer.items() if _POSITION.fullmatch(name)}
        _set_arguments(None, script)
        script.variables |= own
        return
    variables = {name: " ".join(value) for name, value in script.variables.items()}
    script.commands.append(Command(node.start_point.row + 1, words, script.context, variables))
    script.variables = outer
    match words:
        case ["source" | ".", file, *_] if not _SETUP.search(file):
            _forget([*outer, UNREAD], script)
        case ["read" | "mapfile" | "readarray" | "let", *names]:
            _forget(re.findall(r"\w+", " ".join(names)), script)
        case ["shift", *by] if "@" in outer:
            steps = int(by[0][:9]) if by and by[0].isdecimal() else 1
            _set_arguments(outer["@"][steps:], script)
        case ["set", "--", *arguments]:
            _set_arguments(arguments, script)


def _forget(names: Sequence[str], script: Script) -> None:
    """Mark variables as not known. Those that a scheduler sets, and arguments, stay."""
    script.budget.spend(0, len(names))
    script.variables |= {name: [placeholder(name)] for name in names if not _GIVEN.match(name)}


def _set_arguments(arguments: Sequence[str] | None, script: Script) -> None:
    for name in "@123456789":
        script.variables.pop(name, None)
    if arguments is not None:
        script.variables |= {str(n): [word] for n, word in enumerate(arguments[:9], 1)}
        script.variables["@"] = list(arguments)


def _redirected(node: Node, script: Script) -> None:
    count, content, target = len(script.commands), None, None
    redirects = node.children_by_field_name("redirect")
    if body := node.child_by_field_name("body"):
        _walk(body, script)
    words = script.commands[-1].words if len(script.commands) > count else []
    for redirect in redirects:
        redirects += redirect.children_by_field_name("redirect")
        # Words may go on after a redirection.
        name, *more = all_words(redirect.children_by_field_name("destination"), script) or [""]
        words += more
        target = name if text_of(redirect).startswith(">") else target
        if redirect.type == "heredoc_redirect":
            content = _heredoc(redirect, script)
    if content and (target or words[:1] != ["cat"] or "|" in text_of(node).partition("\n")[0]):
        script.documents[node.start_point.row + 1] = content
    if words[:1] == ["echo"]:
        content = " ".join(word for word in words[1:] if word != "-e").replace("\\n", "\n")
    if target and content is not None:
        script.files[target] = content


def _heredoc(redirect: Node, script: Script) -> str:
    body = next((part for part in redirect.children if part.type == "heredoc_body"), None)
    script.budget.spend(0, redirect.end_byte - redirect.start_byte)
    return quoted(body, script) if body else ""
