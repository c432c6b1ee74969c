"""Finds the parameters and string constants of an SQL expression, by PostgreSQL's lexical rules.

It takes text that PostgreSQL has already parsed, and says nothing of what that text means.
"""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_LETTER = r"[^\x00-@\[-^`{-\x7f]"  # a letter, an underscore, or anything beyond ASCII
_LETTER_OR_DIGIT = rf"(?:{_LETTER}|[0-9])"
# Possessive quantifiers would say this more simply, but match wrongly in Python 3.11.2, which Debian 12 has.
_CONTINUATION = r"'[ \t\f\v]*(?:--[^\n\r]*)?[\n\r](?:[ \t\n\r\f\v]|--[^\n\r]*[\n\r])*'"  # joins two constants
_PLAIN_STRING = rf"'[^']*(?:(?:''|{_CONTINUATION})[^']*)*'"
_ESCAPE_STRING = rf"'[^'\\]*(?:(?:\\.|''|{_CONTINUATION})[^'\\]*)*'"
_TOKEN = (
    rf"(?s)(?P<string>[eE]{_ESCAPE_STRING}|(?:[nN]|[uU]&)?<STRING>"
    rf"|(?P<quote>\$(?:{_LETTER}{_LETTER_OR_DIGIT}*)?\$).*?(?P=quote))"
    rf"|(?P<parameter>\$0*[1-9][0-9]{{0,8}}(?![0-9]))"
    rf"""|(?P<comment>/\*)|--[^\n\r]*|"[^"]*"|{_LETTER}(?:{_LETTER_OR_DIGIT}|\$)*"""
)


class Expression:
    """An SQL expression with its parameters and string constants located."""

    def __init__(self, text: str, standard_strings: bool = True) -> None:
        """`standard_strings` is the setting standard_conforming_strings."""
        self.text = text
        tokens = list(_tokens(text, standard_strings)) if "$" in text or "'" in text else []
        self.strings = [token[0] for token in tokens if token["string"]]  # as written, with their quotes
        self._parameters = [(*token.span(), int(token[0][1:])) for token in tokens if token["parameter"]]
        self.parameter_count = max((number for _, _, number in self._parameters), default=0)

    def filled(self, spell: Callable[[int], str]) -> str:
        """Returns the text with `spell(n)`, in parentheses, in the place of each $n."""
        parts = []
        done = 0
        for start, stop, number in self._parameters:
            parts.append(f"{self.text[done:start]}({spell(number)})")
            done = stop
        return "".join([*parts, self.text[done:]])


def _tokens(text: str, standard_strings: bool) -> Iterator[re.Match[str]]:
    pattern = re.compile(_TOKEN.replace("<STRING>", _PLAIN_STRING if standard_strings else _ESCAPE_STRING))
    place = 0
    while token := pattern.search(text, place):
        place = _end_of_comment(text, token.start()) if token["comment"] else token.end()
        yield token


def _end_of_comment(text: str, start: int) -> int:
    """Finds the end of a block comment, which may have others inside it."""
    depth = 0
    for mark in re.compile(r"/\*|\*/").finditer(text, start):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(text)
