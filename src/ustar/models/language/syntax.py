"""Expression text to a syntax tree.

From loosest to tightest: `or`, `and`, `not`, comparisons, `+ -`, `* / @`, a sign, `^`, then calls and indices.
"""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ustar.models import limits
from ustar.models.errors import show

KEYWORDS = frozenset({"and", "or", "not"})
_LEVELS = ("or", "and", "not", "< <= > >= == !=", "+ -", "* / @")
_LEVEL_OF = {operator: level for level, names in enumerate(_LEVELS) for operator in names.split()}
_TIGHTEST = len(_LEVELS)
_SPELLINGS = {"**": "^", "−": "-", "–": "-", "×": "*", "·": "*", "≤": "<=", "≥": ">="}
_HINTS = {"=": "write ==", "&": "write and", "|": "write or, or abs()", "!": "write not"}
_HINTS |= dict.fromkeys("²³", "write a power with ^")
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
# Superscripts count as letters in a regular expression, which would make x² a name.
NAME = r"[^\W\d²³][^\W²³]*"
_TOKEN = re.compile(
    rf"(?P<number>(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<name>{NAME})"
    r"|(?P<symbol>\*\*|[<>=!]=|[-+*/@^<>()\[\],:.−–×·≤≥])"
    r"|(?P<stray>\S)"
)


class ExpressionError(Exception):
    def __init__(self, column: int, detail: str) -> None:
        super().__init__(detail)
        self.column = column


class Token(NamedTuple):
    kind: str
    text: str
    column: int


@dataclass(frozen=True, slots=True)
class Node:
    """`a + b - c` is one "chain" of three parts and two operators, so long sums do not nest."""

    kind: Literal["number", "name", "other", "call", "list", "index", "slice", "blank", "prefix", "chain"]
    text: str
    column: int
    parts: tuple["Node", ...] = ()
    operators: tuple[Token, ...] = ()

    def names(self) -> Iterator["Node"]:
        if self.kind == "name":
            yield self
        for part in self.parts:
            yield from part.names()


def canonical(text: str) -> str:
    """One spelling for letters that can be composed in two ways, such as é."""
    return unicodedata.normalize("NFC", text)


class Parser:
    """Parses the expressions of one problem, against one allowance of tokens."""

    def __init__(self) -> None:
        self._allowance = limits.EXPRESSION_TOKENS
        self._ahead: list[Token] = []
        self._depth = 0

    def parse(self, text: str) -> Node:
        self._ahead = list(self._tokens(canonical(text)))[::-1]
        self._depth = 0
        tree = self._expression(0)
        if self._ahead[-1].kind != "end":
            raise self._unexpected("an operator or the end")
        return tree

    def _tokens(self, text: str) -> Iterator[Token]:
        for match in _TOKEN.finditer(text):
            kind, word, column = str(match.lastgroup), match.group(), match.start() + 1
            self._allowance -= 1
            if self._allowance < 0:
                raise ExpressionError(
                    column, f"the problem's expressions pass the limit of {limits.EXPRESSION_TOKENS:,} tokens"
                )
            if kind == "stray":
                hint = _HINTS.get(word, "it has no meaning in an expression")
                raise ExpressionError(column, f"found {show(word)}; {hint}")
            yield Token("symbol" if word in KEYWORDS else kind, _SPELLINGS.get(word, word), column)
        yield Token("end", "", len(text) + 1)

    def _unexpected(self, expected: str) -> ExpressionError:
        token = self._ahead[-1]
        found = "the end" if token.kind == "end" else show(token.text)
        return ExpressionError(token.column, f"found {found}; expected {expected}")

    def _take(self, *symbols: str) -> Token | None:
        return self._ahead.pop() if self._ahead[-1].text in symbols else None

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > limits.EXPRESSION_DEPTH:
            raise ExpressionError(self._ahead[-1].column, f"nested more than {limits.EXPRESSION_DEPTH} levels deep")

    def _expression(self, loosest: int) -> Node:
        self._descend()
        if loosest <= _LEVEL_OF["not"] and (token := self._take("not")):
            node = Node("prefix", "not", token.column, (self._expression(_LEVEL_OF["not"]),))
        elif token := self._take("-", "+"):
            node = Node("prefix", token.text, token.column, (self._expression(_TIGHTEST),))
        else:
            node = self._indexed()
            if token := self._take("^"):
                node = Node("chain", "", node.column, (node, self._expression(_TIGHTEST)), (token,))
        while (level := self._next_level()) >= loosest:
            parts, operators = [node], []
            while self._next_level() == level:
                operators.append(self._ahead.pop())
                parts.append(self._expression(level + 1))
            node = Node("chain", "", node.column, tuple(parts), tuple(operators))
        self._depth -= 1
        return node

    def _next_level(self) -> int:
        text = self._ahead[-1].text
        return -1 if text == "not" else _LEVEL_OF.get(text, -1)

    def _indexed(self) -> Node:
        node, depth = self._atom(), self._depth
        while token := self._take("["):
            self._descend()
            node = Node("index", "", token.column, (node, *self._items("]", subscripts=True)))
        self._depth = depth
        return node

    def _atom(self) -> Node:
        token = self._ahead[-1]
        if self._take("("):
            node = self._expression(0)
            if not self._take(")"):
                raise self._unexpected(f"an operator, or ')' to close column {token.column}")
            return node
        if self._take("["):
            return Node("list", "", token.column, self._items("]"))
        if token.kind not in ("number", "name"):
            raise self._unexpected("a number, a name or '('")
        self._ahead.pop()
        if token.kind == "number":
            return Node("number", token.text, token.column)
        if self._take("("):
            return Node("call", token.text, token.column, self._items(")"))
        if token.text == "other" and self._take("."):
            if self._ahead[-1].kind != "name":
                raise self._unexpected("a name after 'other.'")
            return Node("other", self._ahead.pop().text, token.column)
        return Node("name", token.text, token.column)

    def _items(self, closer: str, subscripts: bool = False) -> tuple[Node, ...]:
        items = []
        while True:
            items.append(self._subscript() if subscripts else self._expression(0))
            if self._take(closer):
                return tuple(items)
            if not self._take(","):
                raise self._unexpected(f"an operator, ',' or '{closer}'")

    def _subscript(self) -> Node:
        blank = Node("blank", "", self._ahead[-1].column)
        first = blank if self._ahead[-1].text == ":" else self._expression(0)
        if not self._take(":"):
            return first
        last = blank if self._ahead[-1].text in ("]", ",") else self._expression(0)
        return Node("slice", "", blank.column, (first, last))
