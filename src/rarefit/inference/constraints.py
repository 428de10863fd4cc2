"""Read constraints such as "2*a - b/2 = 1" in which names may hold any character."""

import re
from collections.abc import Container, Mapping
from itertools import pairwise, permutations

import numpy as np

from rarefit._messages import show, show_some, suggestion
from rarefit._types import Floats

_NUMBER = re.compile(r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_TOKEN = re.compile(rf"`[^`]*`|{_NUMBER.pattern}(?!\w)|\w+|==|\S")
_SYNONYMS = {"==": "=", '"': "'", "\N{MINUS SIGN}": "-"}
_AFTER_OPERAND = frozenset(["+", "-", "*", "/", ")", "=", ",", "<", ">", "!", "^", ""])
_MAX_DEPTH = 50
_MAX_PERMUTED = 4  # Factors in an interaction whose other orders are recognized.


def _tokens(text: str) -> list[str]:
    return [_SYNONYMS.get(token, token) for token in _TOKEN.findall(text)]


def _spellings(name: str) -> list[tuple[str, ...]]:
    """The tokens of ``name``, with the factors of an interaction in every order."""
    tokens = _tokens(name)
    factors: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if token == ":" and depth == 0:
            factors.append([])
        else:
            factors[-1].append(token)
    if len(factors) > _MAX_PERMUTED:
        return [tuple(tokens)]
    return [tuple(token for factor in order for token in (":", *factor))[1:] for order in permutations(factors)]


class ConstraintReader:
    """A recursive-descent reader of one string.

    An expression is held as its multiples of the parameters followed by its constant.
    """

    def __init__(
        self, text: str, columns: Mapping[str, tuple[int, ...]], n_params: int, unlisted: Container[str] = ()
    ) -> None:
        self.text, self.columns, self.n_params, self.unlisted = text, columns, n_params, unlisted
        self.tokens = [*_tokens(text), ""]
        self.starts = [*(match.start() for match in _TOKEN.finditer(text)), len(text)]
        self.position = 0
        self.spellings: dict[tuple[str, ...], list[str]] = {}
        for name in columns:
            for spelling in _spellings(name):
                self.spellings.setdefault(spelling, []).append(name)
        self.lengths = sorted({len(spelling) for spelling in self.spellings if spelling}, reverse=True)

    def read(self) -> tuple[Floats, Floats]:
        """The rows of R and r."""
        with np.errstate(all="ignore"):
            rows = self._constraint()
            while self._take(","):
                rows += self._constraint()
                self._check_count(len(rows))
        if self.tokens[self.position]:
            raise self._unexpected()
        table = np.array(rows)
        if not np.isfinite(table).all():
            raise self._error("it divides by zero or holds a number that is too large")
        return table[:, :-1], 0.0 - table[:, -1]

    def _check_count(self, n_restrictions: int) -> None:
        if n_restrictions > self.n_params:
            raise self._error("it has more restrictions than the model has parameters; remove the repeated ones")

    def _constraint(self) -> list[Floats]:
        start = self.position
        name = self._name()
        if name is not None:
            if self.tokens[self.position : self.position + 2] == ["=", "0"]:
                self.position += 2
            if self.tokens[self.position] in (",", ""):
                return [self._unit(j) for j in self.columns[name]]
        self.position = start
        sides = [self._sum(0)]
        while self._take("="):
            sides.append(self._sum(0))
            self._check_count(len(sides) - 1)
        if len(sides) == 1:
            return sides
        if not sides[-1][:-1].any():  # "a = b = 0" reads best as a = 0, b = 0.
            return [side - sides[-1] for side in sides[:-1]]
        return [left - right if left[:-1].any() else right - left for left, right in pairwise(sides)]

    def _sum(self, depth: int) -> Floats:
        total = self._product(depth)
        while self.tokens[self.position] in ("+", "-"):
            total = total + self._product(depth)
        return total

    def _product(self, depth: int) -> Floats:
        left = self._operand(depth)
        while operator := self._take("*", "/"):
            right = self._operand(depth)
            if not right[:-1].any():
                left = left * right[-1] if operator == "*" else left / right[-1]
            elif operator == "*" and not left[:-1].any():
                left = right * left[-1]
            else:
                raise self._error("it is not linear in the coefficients (an interaction is written 'a:b')")
        return left

    def _operand(self, depth: int) -> Floats:
        sign = 1.0
        while (name := self._name()) is None and (operator := self._take("+", "-")):
            sign = -sign if operator == "-" else sign
        if name is not None:
            if len(self.columns[name]) != 1:
                raise self._error(f"the term {name!r} has {len(self.columns[name])} coefficients, so name one of them")
            return sign * self._unit(self.columns[name][0])
        token = self.tokens[self.position]
        if _NUMBER.fullmatch(token) and self.tokens[self.position + 1] in _AFTER_OPERAND:
            self.position += 1
            constant = np.zeros(self.n_params + 1)
            constant[-1] = sign * float(token)
            return constant
        if self._take("("):
            if depth == _MAX_DEPTH:
                raise self._error(f"it has more than {_MAX_DEPTH} nested parentheses")
            inner = self._sum(depth + 1)
            if not self._take(")"):
                raise self._unexpected()
            return sign * inner
        raise self._unexpected() if token in _AFTER_OPERAND else self._unknown_name()

    def _name(self) -> str | None:
        """Take the longest name that starts here. A bare number is never a name."""
        start = self.position
        token = self.tokens[start]
        if token.startswith("`") and token[1:-1] in self.columns and self.tokens[start + 1] in _AFTER_OPERAND:
            self.position += 1
            return token[1:-1]
        for length in self.lengths:
            end = start + length
            if end >= len(self.tokens) or self.tokens[end] not in _AFTER_OPERAND:
                continue
            spelling = (piece for token in self.tokens[start:end] for piece in _unquoted(token))
            found = self.spellings.get(tuple(self.tokens[start:end])) or self.spellings.get(tuple(spelling))
            if found and not (length == 1 and _NUMBER.fullmatch(token)):
                self.position = end
                typed = self.text[self.starts[start] : self.starts[end]].strip()
                if typed in found:
                    return typed
                if len({self.columns[name] for name in found}) > 1:
                    raise self._error(f"{typed!r} could be any of {show_some(found)}; put the exact name in backticks")
                return found[0]
        return None

    def _take(self, *wanted: str) -> str | None:
        token = self.tokens[self.position]
        if token not in wanted:
            return None
        self.position += 1
        return token

    def _unit(self, index: int) -> Floats:
        return np.eye(1, self.n_params + 1, index).ravel()

    def _error(self, cause: str) -> ValueError:
        return ValueError(f"Cannot use the hypothesis {show(self.text)}: {cause}.")

    def _unexpected(self) -> ValueError:
        token = self.tokens[self.position]
        cause = f"{token!r} is out of place" if token else "it is incomplete"
        return self._error(f"{cause}. Give a name or a linear equality such as 'a - 2*b = 1'")

    def _unknown_name(self) -> ValueError:
        end, depth = self.position, 0
        while (token := self.tokens[end]) and (depth > 0 or token not in _AFTER_OPERAND):
            depth += (token in ("(", "[")) - (token in (")", "]"))
            end += 1
        name = self.text[self.starts[self.position] : self.starts[end]].strip().strip("`")
        listed = [known for known in self.columns if known not in self.unlisted]
        return ValueError(
            f"The model has no term or coefficient {show(name)}.{suggestion(name, self.columns)} "
            f"It has {show_some(listed, 12)}."
        )


def _unquoted(token: str) -> list[str]:
    """A formula's "`body mass`:sex" gives a term named without the backticks."""
    return _tokens(token[1:-1]) if len(token) > 2 and token.startswith("`") else [token]
