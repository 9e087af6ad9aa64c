"""Pasted text split into words as a shell would split it. Nothing is run, or looked up."""

import re
from collections.abc import Iterator

from tunelab.errors import SettingsError
from tunelab.releases.credentials import names_a_key

MAX_CHARACTERS = 2**16
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)

_BRANCHES = ("if", "case", "for", "while", "until")
# Atomic groups stand in for `*+` and `++`, which Debian 12's Python 3.11.2 gets wrong on a group.
_PLACEHOLDER = r"<[\w./-]+(?:[ ]\w[\w./-]*)*>"  # as in a manual: <your key>
_ARRAY = r"(?<==)\([^()]*\)"
_SUBSTITUTION = r"\$\{[^{}]*\} | \$\((?>(?:[^()]|\([^()]*\))*)\) | \$(?:\w+|[@*]) | `[^`]*`"
_CURLY = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_PIECE = rf"""
    '[^']*' | "(?>(?:\\.|[^"\\])*)"
    | [\u2018\u2019][^\u2018\u2019]*[\u2018\u2019] | [\u201c\u201d][^\u201c\u201d]*[\u201c\u201d]
    | {_SUBSTITUTION} | {_PLACEHOLDER} | {_ARRAY} | \\.
    | [^\s'"`\\;&|<>()\u2018\u2019\u201c\u201d]"""
_TOKEN = re.compile(
    rf"""
    (?P<gap> [^\S\n]+ | \#[^\n]* | `\#[^`]*` | \\\Z
        | [\\`^] (?:[ ]+\#[^\n]*)? \n (?:>(?=[ ]+-))?  # continued, perhaps after a prompt
        | \\[ ]  # continued, and then pasted as one line
        | (?!{_PLACEHOLDER}) [\d&]?[<>]+ (?:&[\d-] | [ ]*(?>(?:{_PIECE})*)) )  # a redirection
    | (?P<end> [\n;&|()] )
    | (?P<word> (?>(?:{_PIECE})+) )
    | (?P<unclosed> . )""",
    re.VERBOSE | re.DOTALL,
)
_PIECES = re.compile(_PIECE, re.VERBOSE | re.DOTALL)
_QUOTED_PIECES = re.compile(rf"""{_SUBSTITUTION} | \\[\\"$`\n] | .""", re.VERBOSE | re.DOTALL)
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?[-=]([^$`]*))?\}")


class Unknown(str):
    """A word that only a shell could finish, as it holds `$UNSET`, `$(date)` or `<model>`."""


def statements(text: str) -> list[list[str]]:
    """The words of each command. A variable that an earlier line sets is filled in."""
    check_size(len(text))
    found: list[list[str]] = []
    variables: dict[str, str | None] = {}  # None for one that is set to what we cannot tell
    branched, size = False, 0
    for written in _written_statements(_as_typed(text)):
        words = []
        for word in written:
            filled = _expanded(word, variables)
            words += filled
            size += sum(map(len, filled))
            check_size(size)
        found.append(words)
        branched = branched or written[0] in _BRANCHES
        for name, value in assignments(words).items():
            variables[name] = None if branched or isinstance(value, Unknown) else value
    return [words for words in found if words]


def assignments(words: list[str]) -> dict[str, str]:
    """What a statement sets for those after it: `A=1` or `export A=1`, and not `A=1 program`."""
    named = [word for word in words if word not in ("$", "export", "then", "else", "do")]
    return variables_in(named) if all(map(ASSIGNMENT.fullmatch, named)) else {}


def variables_in(words: list[str]) -> dict[str, str]:
    matches = ((word, ASSIGNMENT.fullmatch(word)) for word in words)
    return {match[1]: part_of(word, match[2]) for word, match in matches if match}


def part_of(word: str, part: str) -> str:
    """Slicing a word would lose that it is unknown."""
    return Unknown(part) if isinstance(word, Unknown) else part


def check_size(characters: int) -> None:
    if characters > MAX_CHARACTERS:
        raise SettingsError(f"The command is over the limit of {MAX_CHARACTERS:,} characters.")


def _as_typed(text: str) -> str:
    """Without what editors, web pages and Markdown add."""
    text = re.sub("[\ufeff\u200b]", "", text)
    text = re.sub(r"\r\n?", "\n", text)
    text = re.sub(r"([\\`^])[^\S\n]+$", r"\1", text, flags=re.MULTILINE)
    text = re.sub(r"^ *```\w*$", "", text, flags=re.MULTILINE).strip()
    if text.startswith("`") and text.endswith("`"):
        text = text.strip("`")
    return text.removeprefix("> ")


def _written_statements(text: str) -> Iterator[list[str]]:
    words: list[str] = []
    for token in _TOKEN.finditer(text):
        if token["unclosed"]:
            line = text.count("\n", 0, token.start()) + 1
            raise SettingsError(
                f"The command cannot be read: the {token[0]} on its line {line} is never closed."
            )
        if token["word"]:
            words.append(re.sub("^-?[\u2013\u2014]-?", "--", token[0]))  # a word processor's dash
        elif token["end"] and words:
            yield words
            words = []
    if words:
        yield words


def _expanded(written: str, variables: dict[str, str | None]) -> list[str]:
    """Usually one word. A variable outside quotes may hold several, or none."""
    words, known = [""], True
    for piece, quoted in _pieces(written):
        value = _value(piece, variables)
        if value is None:
            known = False
            words[-1] += re.sub(r"^(\$\{\w+).+", r"\1}", piece)  # its default may be a key
        elif quoted or not piece.startswith("$") or ASSIGNMENT.match(written):
            words[-1] += value
        else:
            first, *others = re.split(r"\s+", value)
            words[-1:] = [words[-1] + first, *others]
        check_size(len(words) + len(words[-1]))
    if not any(quote in written for quote in "'\""):
        words = [word for word in words if word]
    return words if known else [Unknown(word) for word in words]


def _pieces(written: str) -> Iterator[tuple[str, bool]]:
    """Each character or substitution of a word, and whether it was in quotes."""
    for piece in _PIECES.findall(written):
        if piece[0] not in "'\"":
            piece = piece.translate(_CURLY)
        if piece[0] == "'":
            yield from ((character, True) for character in piece[1:-1])
        elif piece[0] == '"':
            yield from ((inner, True) for inner in _QUOTED_PIECES.findall(piece[1:-1]))
        else:
            yield piece, False


def _value(piece: str, variables: dict[str, str | None]) -> str | None:
    if len(piece) == 1:
        return piece
    if piece.startswith("\\"):
        return piece[1].replace("\n", "")
    if not (match := _VARIABLE.fullmatch(piece)):
        return None
    name = match[1] or match[2]
    if names_a_key(name):
        return None
    default = match[3] and match[3].strip("\"'")
    return variables.get(name, default)
