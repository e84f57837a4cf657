"""Undo what a web page or a word processor does to pasted text. Lines keep their numbers."""

import re

_CHARACTERS = str.maketrans("\u00a0\u2009\u202f\u2010\u2011", "   --", "\u200b\u2060\ufeff\u00ad")
_FENCE = re.compile(r"^[ \t]*```.*", re.MULTILINE)
_DASH = re.compile(r"""(?<![^\s"'\[])-?[\u2013\u2014\u2212]{1,2}-?(?=[a-z](\w)?)""")
_CURLY = {
    '"': re.compile("[\u201c\u201d\u201e]([^\u201c\u201d\u201e]*)[\u201c\u201d\u2033]"),
    "'": re.compile("\u2018([^\u2018\u2019]*)\u2019"),
}


def plain(text: str) -> str:
    """Remove Markdown fences and invisible characters, and restore the hyphens before flags."""
    text = _FENCE.sub("", text).translate(_CHARACTERS)
    return _DASH.sub(lambda dash: "--" if dash[1] else "-", text)


def straightened(text: str) -> str:
    """Straighten curly quotes, except on a line that also has straight ones of that type."""
    for quote, pair in () if text.isascii() else _CURLY.items():
        lines = text.split("\n")
        text = "\n".join(
            line if quote in line else pair.sub(rf"{quote}\1{quote}", line) for line in lines
        )
    return text
