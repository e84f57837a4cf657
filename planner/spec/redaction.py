"""Other people's text without the secrets that it may hold."""

import re

_HIDDEN = "..."
# A path loses one of its scheme's slashes.
_ADDRESS = re.compile(r"""(?<![\w+.-])([A-Za-z][\w+.-]{0,30}+://?)(\S*+)""")
_LOGIN = re.compile(r"""(?<![^\s"'])[^\s/:@"']*+:(?!/)\S*@""")
_QUERY = re.compile(r"\?[^\s=]*+=\S*+")
_FLAG = re.compile(r"\s+--?[A-Za-z].*", re.DOTALL)
_SECRET_WORD = re.compile(
    r"key|secret|passw(or)?d|credential|(^-*|hf.?|api.?|auth.?|access.?|bearer.?)token(?!izer)",
    re.IGNORECASE,
)
# No engine's long flag has a capital.
_CAPITAL = re.compile(r"(?<=..)[A-Z]")


def without_logins(text: str) -> str:
    """Addresses lose their user, password, query and fragment."""

    def bare(address: re.Match[str]) -> str:
        login, _, rest = address[2].rpartition("@")
        # Either the password has one of these marks, or the query has an @.
        if re.search("[?#]", login):
            return address[1] + _HIDDEN
        return address[1] + re.split("[?#;]", rest, maxsplit=1)[0]

    return _QUERY.sub("", _LOGIN.sub("", _ADDRESS.sub(bare, text)))


def safe_value(value: str) -> str:
    """Redact a value, and any flags after it that a misplaced quote has joined to it."""
    return without_logins(_FLAG.sub(f" {_HIDDEN}", value))


def safe_flag(flag: str) -> str:
    """Cut a flag's name where a missing space may have joined a secret value to it."""
    word, capital = _SECRET_WORD.search(flag), _CAPITAL.search(flag)
    end = min(word.end() if word else len(flag), capital.start() if capital else len(flag))
    return flag if end == len(flag) else flag[:end] + _HIDDEN
