"""Linear inequalities in named columns, parsed from text and never evaluated as code.

event   = chain {("and" | ";") chain}
chain   = side ("<=" | ">=") side {("<=" | ">=") side}
side    = "abs" "(" sum ")" | sum
sum     = product {("+" | "-") product}
product = factor {("*" | "/") factor}
factor  = {"+" | "-"} (number [name] | name | "(" sum ")")
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ccopt.data.errors import InputError
from ccopt.geometry.events import LinearEvent

MAX_CHARACTERS = 100_000
MAX_DEPTH = 50
MAX_ROWS = 10_000

_TOKEN = re.compile(
    r"""\s*(?:
      (?P<number>(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?%?)(?![\w.])
    | (?P<symbol><=|>=|=<|=>|&&|\*\*|(?i:and)(?![\w.])|(?i:abs)(?=\s*\())
    | (?P<word>\w[\w.]*)
    | (?P<quoted>"(?:[^"]|"")*"|'(?:[^']|'')*'|`[^`]*`|[“„][^“”]*[“”]|‘[^’]*’)
    | (?P<other>\S)
    )""",
    re.VERBOSE,
)
_SPELLINGS = {"≤": "<=", "=<": "<=", "<": "<=", "≥": ">=", "=>": ">=", ">": ">=", "−": "-"}
_SPELLINGS |= {"–": "-", "×": "*", "·": "*", "&&": "and", "&": "and", ";": "and"}
_HINTS = {
    "=": "An equality has no inside. Use <= or >=.",
    ",": "Write numbers like 1200.5, and give each inequality its own --event.",
    "**": "An event must be linear.",
    "^": "An event must be linear.",
    "(": "Multiply with *, and put a column name that holds brackets in quotes.",
    '"': "Close the quote.",
    "'": "Close the quote.",
}

Linear = dict[str | None, float]  # Coefficients by column, and the constant under None.


class Token(NamedTuple):
    kind: str  # "number", "word", "quoted", "end", or the symbol itself.
    text: str
    start: int


@dataclass(frozen=True)
class ParsedEvent:
    event: LinearEvent
    columns: tuple[str, ...]  # Those of `event.A`, in order.
    has_strict: bool  # Whether < or > was read as <= or >=.

    def over(self, columns: Sequence[str]) -> LinearEvent:
        """The event on more columns."""
        A = np.zeros((len(self.event.b), len(columns)))
        A[:, [columns.index(name) for name in self.columns]] = self.event.A
        return LinearEvent(A, self.event.b, names=self.event.names)


def parse_events(texts: Sequence[str], column: Callable[[str], str]) -> ParsedEvent:
    """The set where all the inequalities hold. `column` gives a name's spelling in the table."""
    if (size := sum(map(len, texts))) > MAX_CHARACTERS:
        raise InputError(
            f"The events have {size:,} characters, but the limit is {MAX_CHARACTERS:,}. "
            "For larger ones, call ccopt.recommend_radius with a LinearEvent."
        )
    parsers = [_Parser(text, column) for text in texts]
    rows = [row for parser in parsers for row in parser.event()]
    if len(rows) > MAX_ROWS:
        raise InputError(f"The events have {len(rows):,} rows, but the limit is {MAX_ROWS:,}.")
    columns = tuple(dict.fromkeys(key for _, row in rows for key in row if key is not None))
    places = {name: place for place, name in enumerate(columns)}
    A = np.zeros((len(rows), len(columns)))
    for coefficients, (_, row) in zip(A, rows, strict=True):
        for key, value in row.items():
            if key is not None:
                coefficients[places[key]] = value
    b = [0.0 - row.get(None, 0.0) for _, row in rows]
    has_strict = any(token.text in ("<", ">") for parser in parsers for token in parser.tokens)
    return ParsedEvent(LinearEvent(A, b, names=[name for name, _ in rows]), columns, has_strict)


def _tokens(text: str) -> list[Token]:
    tokens = []
    for found in _TOKEN.finditer(text.rstrip()):
        kind = str(found.lastgroup)
        written, start = found[kind], found.start(kind)
        if kind in ("symbol", "other"):
            kind = _SPELLINGS.get(written, written.lower())
        tokens.append(Token(kind, written, start))
    return [*tokens, Token("end", "", len(text))]


def _scaled(terms: Linear, factor: float) -> Linear:
    return {key: factor * value for key, value in terms.items()}


def _add(total: Linear, terms: Linear, sign: float) -> Linear:
    for key, value in terms.items():
        total[key] = total.get(key, 0.0) + sign * value
    return total


class _Parser:
    def __init__(self, text: str, column: Callable[[str], str]) -> None:
        self.text, self.column, self.tokens = text, column, _tokens(text)
        self.position = self.depth = 0

    @property
    def token(self) -> Token:
        return self.tokens[self.position]

    def take(self, *kinds: str) -> Token | None:
        if self.token.kind not in kinds:
            return None
        self.position += 1
        return self.tokens[self.position - 1]

    def error(self, token: Token, message: str) -> InputError:
        start = max(token.start - 40, 0)
        excerpt = f"{'…' * (start > 0)}{self.text[start : token.start + 40]}"
        return InputError(f"In the event {excerpt!r}, at character {token.start + 1}: {message}")

    def expected(self, what: str) -> InputError:
        found = "it ends" if self.token.kind == "end" else f"found {self.token.text[:40]!r}"
        usual = "Write it like: north + 2*'south farm' <= 120, with quotes around unusual names."
        return self.error(
            self.token, f"expected {what}, but {found}. {_HINTS.get(self.token.kind, usual)}"
        )

    def event(self) -> list[tuple[str, Linear]]:
        """Named rows, each of which is at most 0."""
        rows = self.chain()
        while self.take("and"):
            rows += self.chain()
        if not self.take("end"):
            raise self.expected("the end")
        return rows

    def chain(self) -> list[tuple[str, Linear]]:
        start, left = self.token.start, self.side()
        if self.token.kind not in ("<=", ">="):
            raise self.expected("<= or >=")
        rows = []
        while sign := self.take("<=", ">="):
            next_start, right = self.token.start, self.side()
            name = " ".join(self.text[start : self.token.start].split())
            smaller, larger = (left, right) if sign.kind == "<=" else (right, left)
            if len(larger) > 1:
                raise self.error(sign, "abs() may only be bounded from above, as in abs(x) <= 5.")
            suffixes = [""] if len(smaller) == 1 else [" (above)", " (below)"]
            for terms, suffix in zip(smaller, suffixes, strict=True):
                rows.append((name + suffix, self.checked(_add(dict(terms), larger[0], -1), sign)))
            start, left = next_start, right
        return rows

    def checked(self, row: Linear, sign: Token) -> Linear:
        if not all(map(math.isfinite, row.values())):
            raise self.error(sign, "a number is too large. Rescale the inequality.")
        if not any(value for key, value in row.items() if key is not None):
            raise self.error(
                sign, "the inequality depends on no column. Quote a name that is a number: '101'."
            )
        return row

    def side(self) -> list[Linear]:
        """The expressions of which this side is the largest."""
        if not self.take("abs"):
            return [self.sum()]
        inside = self.factor()
        return [inside, _scaled(inside, -1)]

    def sum(self) -> Linear:
        total = self.product()
        while sign := self.take("+", "-"):
            _add(total, self.product(), 1 if sign.kind == "+" else -1)
        return total

    def product(self) -> Linear:
        terms = self.factor()
        while operator := self.take("*", "/"):
            other = self.factor()
            if operator.kind == "*" and set(terms) == {None}:
                terms, other = other, terms
            if set(other) != {None}:
                raise self.error(
                    operator, "an event must be linear. Multiply and divide by numbers only."
                )
            if operator.kind == "*":
                terms = _scaled(terms, other[None])
            elif other[None]:
                terms = {key: value / other[None] for key, value in terms.items()}
            else:
                raise self.error(operator, "this divides by zero.")
        return terms

    def factor(self) -> Linear:
        factor = 1.0
        while sign := self.take("+", "-"):
            factor *= 1 if sign.kind == "+" else -1
        if number := self.take("number"):
            factor *= float(number.text.rstrip("%")) / (100 if "%" in number.text else 1)
            return {self.name(): factor}
        if opening := self.take("("):
            return _scaled(self.bracketed(opening), factor)
        if (name := self.name()) is None:
            raise self.expected("a number or a column")
        return {name: factor}

    def bracketed(self, opening: Token) -> Linear:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise self.error(opening, f"brackets may be nested at most {MAX_DEPTH} deep.")
        terms = self.sum()
        if not self.take(")"):
            raise self.expected("')'")
        self.depth -= 1
        return terms

    def name(self) -> str | None:
        """A quoted name, or several words that make one."""
        if quoted := self.take("quoted"):
            mark = quoted.text[0]
            return self.column(quoted.text[1:-1].replace(2 * mark, mark))
        if not (first := self.take("word")):
            return None
        words = [first.text]
        while word := self.take("word", "number"):
            words.append(word.text)
        if self.token.kind in ("(", "["):
            raise self.error(
                self.token,
                "abs is the only function. Put a column name that holds brackets in quotes.",
            )
        return self.column(" ".join(words))
