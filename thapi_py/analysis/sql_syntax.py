"""Finds a query's words and arithmetic, and leaves all text as it is. Polars does not expose its parser."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

# Each token has the blanks and comments before it.
_TOKEN = re.compile(
    r"""(?: \s | --[^\n]* | /\*.*?\*/ )*+
    (?P<word> [eE]'(?:\\.|[^'\\])*' | (?:'[^']*')+ | (?:"[^"]*")+ | `[^`]*` | (?P<tag>\$\w*\$).*?(?P=tag)
    | (?: \d+\.?\d* | \.\d+ ) (?:[eE][-+]?\d+)? (?!\w) | \w+ | ~\* | -> | // | :: | . )""",
    re.VERBOSE | re.DOTALL,
)
_ATOM = re.compile(r"""[\w'"`$]|\.\d""")
_NAME = re.compile(r"""[^\W\d]|["`]""")
# These words can stand before a sign, a star or a parenthesis, and are then no operands. Polars also takes
# most of them as names, so those that follow an operand are keywords only there.
_LEADING = re.compile("ALL|BETWEEN|DISTINCT|ILIKE|IN|NOT|SELECT|WHEN")
_FOLLOWING = re.compile(
    "AND|AS|BY|ELSE|END|EXCEPT|EXCLUDE|FOR|FROM|HAVING|LIMIT|OFFSET|ON|OR|QUALIFY|RENAME|THEN|WHERE"
)
_CLOSERS = {"(": ")", "[": "]", "CASE": "END"}
_FUNCTIONS = {"SUM": "SUM", "ARRAY_SUM": "SUM", "POW": "POW", "POWER": "POW"}


class Operation(NamedTuple):
    """The text is ``before``, ``operand`` and ``after`` in a row. Of several operands, it is the first."""

    kind: str  # "+" for a run of + and -, "*" for a run of *, "/", "NEGATION", "SUM" or "POW"
    before: Text
    operand: Text
    after: Text


Text = list[str | Operation]


class Token(NamedTuple):
    word: str  # in upper case
    start: int
    end: int
    depth: int  # how many parentheses enclose it


def tokens(query: str) -> list[Token]:
    found, depth = [], 0
    for match in _matches(query):
        word = match["word"].upper()
        depth -= word == ")"
        found.append(Token(word, *match.span("word"), depth))
        depth += word == "("
    return found


def _matches(query: str) -> Iterator[re.Match[str]]:
    end = 0
    while match := _TOKEN.match(query, end):
        yield match
        end = match.end()


def parse(query: str) -> Text:
    return _Parser(query).until("")


class _Parser:
    def __init__(self, query: str) -> None:
        self._tokens = list(_matches(query))
        self._at = 0

    def _word(self, ahead: int = 0) -> str:
        at = self._at + ahead
        return self._tokens[at]["word"].upper() if at < len(self._tokens) else ""

    def _take(self) -> Text:
        self._at += 1
        return [token[0] for token in self._tokens[self._at - 1 : self._at]]

    def until(self, *ends: str) -> Text:
        text: Text = []
        last = ""  # the last word, unless it ended an operand
        follows_operand = False
        while (word := self._word()) and (word not in ends or (word == "END" and not follows_operand)):
            is_keyword = _LEADING.fullmatch(word) or (follows_operand and _FOLLOWING.fullmatch(word))
            if (word, self._word(1), self._word(2)) == ("DISTINCT", "ON", "("):
                text += self._take() + self._take() + self._group()
                last, follows_operand = "", False
            elif is_keyword or (word, self._word(1)) == ("VALUES", "(") or not self._is_operand(0):
                text += self._take()
                last, follows_operand = word, word == "*"  # a wildcard
            else:
                # If an operator's left side was taken for a keyword, a run would start in mid-expression.
                is_right_side = last in ("*", "/", "//", "%")
                text += self._factor() if is_right_side else self._run("+", ("+", "-"), self._term)
                last, follows_operand = "", True
        return text

    def _is_operand(self, ahead: int) -> bool:
        while (word := self._word(ahead)) in ("+", "-"):
            ahead += 1
        return word in _CLOSERS or bool(_ATOM.match(word))

    def _run(
        self, kind: str, operators: tuple[str, ...], part: Callable[[], Text], first: Text | None = None
    ) -> Text:
        first, rest = first or part(), []
        while self._word() in operators and self._is_operand(1):
            rest += self._take() + part()
        return [Operation(kind, [], first, rest)] if rest else first

    def _term(self) -> Text:
        text = self._run("*", ("*",), self._factor)
        while (operator := self._word()) in ("/", "//", "%") and self._is_operand(1):
            rest = self._take() + self._factor()
            text = [Operation("/", [], text, rest)] if operator == "/" else text + rest
            text = self._run("*", ("*",), self._factor, text)
        return text

    def _factor(self) -> Text:
        word = self._word()
        if word == "-" and not self._word(1).lstrip(".")[:1].isdigit():
            return [Operation("NEGATION", self._take(), self._factor(), [])]
        if word in ("+", "-"):
            return self._take() + self._factor()
        text = self._primary()
        while (word := self._word()) in ("[", ".", "::"):
            text += self._group() if word == "[" else self._take() + self._take()
            if word == "::":
                text += self._take() if self._word() in ("PRECISION", "UNSIGNED") else []
                text += self._group() if self._word() == "(" else []
        return text

    def _primary(self) -> Text:
        word = self._word()
        if word in _CLOSERS:
            return self._group()
        text = self._take()
        if _NAME.match(word) and self._word().startswith("'"):  # as in INTERVAL '1 s'
            return text + self._take()
        if not _NAME.match(word) or self._word() != "(":
            return text
        text += self._take()
        text += self._take() if self._word() in ("DISTINCT", "ALL") else []
        argument = self.until(",", ")")
        rest = self.until(")") + self._take()
        while self._word() in ("FILTER", "OVER"):
            rest += self._take() + (self._group() if self._word() == "(" else self._take())
        kind = _FUNCTIONS.get(word.strip('"`'))
        return [Operation(kind, text, argument, rest)] if kind else text + argument + rest

    def _group(self) -> Text:
        closer = _CLOSERS[self._word()]
        return self._take() + self.until(closer) + self._take()
