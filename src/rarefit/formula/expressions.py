"""A formula's expressions as Python code, in which any column's name is an identifier."""

import ast
import re
from typing import NamedTuple

_QUOTED = re.compile(r"\b_q((?:[0-9a-f]{2})*)_\b")
_TEXT_OR_BACKTICKS = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`([^`]*)`""")


class Expression(NamedTuple):
    """A column or a computation, with its ``text`` as coefficients' names show it."""

    text: str
    code: str

    @property
    def tree(self) -> ast.expr:
        """The syntax tree, in which ``Q("name")`` is a name."""
        code = re.sub(r"\bQ\(('[^']*'|\"[^\"]*\")\)", lambda call: quote(ast.literal_eval(call[1])), self.code)
        return ast.parse(code, mode="eval").body

    @property
    def names(self) -> list[str]:
        """The names that are not called."""
        nodes = list(ast.walk(self.tree))
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        return [unquote(node.id) for node in nodes if isinstance(node, ast.Name) and node not in called]


def quote(name: str) -> str:
    """An identifier that stands for this name and no other."""
    return f"_q{name.encode(errors='surrogatepass').hex()}_"


def unquote(identifier: str) -> str:
    """The name that an identifier stands for."""
    match = _QUOTED.fullmatch(identifier)
    return bytes.fromhex(match[1]).decode(errors="surrogatepass") if match else identifier


def quote_backticks(text: str) -> str:
    """``text`` with an identifier for each name in backticks."""
    return _TEXT_OR_BACKTICKS.sub(lambda match: match[0] if match[1] is None else f" {quote(match[1])} ", text)


def spell(code: str) -> str:
    """``code`` with its backticks again."""
    return _QUOTED.sub(lambda match: f"`{unquote(match[0])}`", code)
