"""Splits a pasted command into words, as a shell would, but expands and runs nothing.

shlex knows neither the `$'…'` that browsers write nor which `$NAME` stood inside quotes.
"""

import re

from levada.errors import JobError

# A shell variable stays in its word as its name between two NULs, which no argument can hold.
VARIABLE = re.compile(r"\0(\w+)\0")
_PIECE = re.compile(
    r"""(?P<space>\s+|(?<=\s)[\\`][ \t]*(?:\n|\Z)|(?<!\S)\#[^\n]*)
    |(?P<redirection>(?:(?<!\S)\d+|&)?(?:<+|>+)[&|]?[ \t]*
        (?:\([^)]*\)|`[^`]*`|'[^']*'|"(?:[^"\\]|\\.)*"|\\[^\n]|[^\s'"\\|;<>&])*)
    |(?P<end>[|;]|&&|&(?=\s|\Z))
    |'(?P<single>[^']*)'
    |\$'(?P<escaped>(?:[^'\\]|\\.)*)'
    |"(?P<double>(?:[^"\\]|\\.)*)"
    |\\(?P<one>.)
    |(?P<bare>(?:[^\s'"\\|;<>&$]|\$(?!')|&(?![&>\s]|\Z))+)""",
    re.VERBOSE | re.DOTALL,
)
_NEXT_COMMAND = re.compile(r"[ \t]*\n\s*[^\s-]")
_EXPANSION = re.compile(r'\\([$`"\\\n])|\$\{([A-Za-z_]\w*)\}|\$([A-Za-z_]\w*)|(\$[({]|`)')
_ESCAPE = re.compile(
    rb"\\(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8}|[0-3]?[0-7]{1,2}|.)", re.S
)
_CONTROLS = dict(zip(b"abefnrtv\\'\"?", b"\a\b\x1b\f\n\r\t\v\\'\"?", strict=True))


def split(command: str) -> list[str]:
    """The words of the first command. A redirection is left out, and what follows a pipe."""
    text = command.replace("\r\n", "\n").replace("\0", "").strip().removeprefix("$ ")
    if re.match(r"[^'\"]*\^\"", text) or re.search(r" \^\n", text):
        text = _from_windows(text)
    words: list[str] = []
    at, in_word, is_redirected = 0, False, False
    while at < len(text):
        piece = _PIECE.match(text, at)
        if piece is None:
            raise JobError("a quote in the command is never closed.")
        at, kind = piece.end(), str(piece.lastgroup)
        if kind == "redirection":
            _check_redirection(text[piece.start() :])
            kind, is_redirected = "space", True
        # A pasted command may have lost its backslashes, so not every line's end is its end.
        if kind == "end" or (is_redirected and _NEXT_COMMAND.match(text, piece.start())):
            if re.search(r"(^|[\s;&])curl\s", text[piece.start() :]):
                raise JobError("the input holds several curl commands. Import one at a time.")
            break
        if kind != "space":
            words += [] if in_word else [""]
            words[-1] += _decoded(kind, piece[kind])
        in_word = kind != "space"
    return words


def _check_redirection(rest: str) -> None:
    if blank := re.match(r"<[\w -]*\w>", rest):
        raise JobError(f"put a value, or a variable such as $TOKEN, in place of {blank[0]}.")
    if rest.startswith("<<"):
        raise JobError("<< gives curl its input. Put that content in the command instead.")


def _decoded(kind: str, text: str) -> str:
    if kind == "escaped":
        try:
            units = _ESCAPE.sub(_unescaped, text.encode()).decode(errors="surrogatepass")
            return units.encode("utf-16", "surrogatepass").decode("utf-16").replace("\0", "")
        except (ValueError, OverflowError):
            raise JobError("the command holds bytes that are not text.") from None
    if kind == "one":
        return text.strip("\n")
    return _EXPANSION.sub(_expanded, text) if kind in ("double", "bare") else text


def _expanded(match: re.Match[str]) -> str:
    if match[4]:
        raise JobError(
            f"the command needs a shell to work out a part that starts with {match[4]}. "
            "Put its value, or a variable such as $TOKEN, in its place."
        )
    return match[1].strip("\n") if match[1] else f"\0{match[2] or match[3]}\0"


def _unescaped(match: re.Match[bytes]) -> bytes:
    code = match[1]
    if code[1:] and code[:1] in b"uU":
        return chr(int(code[1:], 16)).encode(errors="surrogatepass")
    if code[1:] and code[:1] == b"x":
        return bytes([int(code[1:], 16)])
    if code[:1] in b"01234567":
        return bytes([int(code, 8)])
    return bytes([_CONTROLS[code[0]]]) if code[0] in _CONTROLS else match[0]


def _from_windows(text: str) -> str:
    """cmd.exe escapes with a caret, and gives `$` and the backquote no meaning."""
    plain = re.sub(
        r"\^(\n?)(.?)", lambda m: m[2] if m[2] != "^" or not m[1] else "", text, flags=re.S
    )
    return re.sub(r"[$`]", r"\\\g<0>", plain)
