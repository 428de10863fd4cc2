"""Find what a formula's names refer to: columns of the data, the caller's columns, or the caller's other objects."""

import ast
import builtins
import pickle
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any

from rarefit.formula.evaluation import FUNCTIONS, Variable, run
from rarefit.formula.expressions import Expression, quote, spell, unquote
from rarefit.formula.habits import constant_advice, function_advice
from rarefit.formula.table import Table

_LOOKUPS = ("isin", "map", "replace")  # Methods whose argument lists labels, and has no entry for each row.
_SETTINGS = ("levels", "knots", "bins", "labels")  # Keywords likewise.


class Resolver(ast.NodeTransformer):
    """Collects what expressions use. The caller's columns, such as ``other.z``, join the data and lose the same rows.

    Attributes
    ----------
    columns : dict
        By name.
    objects : dict
        The caller's functions and other values, by identifier.
    matrices : list
        The ``objects`` that have several columns, and a row for each row of the data.
    labels : dict
        For a column, what the formula compares it with or declares as its levels.
    """

    def __init__(self, table: Table, scope: Mapping[str, Any]) -> None:
        self.table, self.scope = table, scope
        self.columns: dict[str, Any] = {}
        self.objects: dict[str, Any] = {}
        self.matrices: list[str] = []
        self.labels: dict[str, list[Any]] = defaultdict(list)

    def resolve(self, expression: Expression) -> Variable:
        self.text, self.tree = expression.text, expression.tree
        nodes = list(ast.walk(self.tree))
        self.local = {node.arg for node in nodes if isinstance(node, ast.arg)}
        self.local |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        self.settings = {node.value for node in nodes if isinstance(node, ast.keyword) and node.arg in _SETTINGS}
        self.settings |= {node.value for node in nodes if isinstance(node, ast.Subscript)}
        tree = self.visit(self.tree)
        used = dict.fromkeys(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
        columns = tuple(name for name in self.columns if quote(name) in used)
        return Variable(expression.text, ast.unparse(tree), columns, states=[])

    def visit(self, node: Any) -> Any:
        if self._is_the_callers(node):
            return self._take(node)
        match node:
            case ast.Name(id=identifier) if identifier not in self.local:
                name = unquote(identifier)
                if name in self.table:
                    self.columns[name] = self.table[name]
                    return ast.Name(quote(name))
                if name in self.scope and node is not self.tree:
                    self.objects[identifier] = self.scope[name]
                elif node is self.tree or not (identifier in FUNCTIONS or hasattr(builtins, identifier)):
                    raise ValueError(advice) if (advice := constant_advice(name)) else self.table.unknown(name)
            case ast.Call():
                self._visit_call(node)
            case ast.Compare():
                self.generic_visit(node)
                self._note_labels(node.left, node.comparators)
                self._note_labels(node.comparators[0], [node.left])
            case _:
                self.generic_visit(node)
        return node

    def _visit_call(self, node: ast.Call) -> None:
        function = node.func
        if is_lookup := getattr(function, "attr", None) in _LOOKUPS:
            self.settings.update(node.args)
        if not isinstance(function, ast.Name):
            self.generic_visit(function)
        elif callable(self.scope.get(function.id)):
            self.objects[function.id] = self.scope[function.id]
        elif not (function.id in FUNCTIONS or function.id in self.local or hasattr(builtins, function.id)):
            raise ValueError(f"The formula calls {function.id!r}, which is not defined. {function_advice(function.id)}")
        node.args, node.keywords = list(map(self.visit, node.args)), list(map(self.visit, node.keywords))
        if is_lookup and isinstance(function, ast.Attribute):
            self._note_labels(function.value, node.args)
        elif getattr(function, "id", None) == "C" and node.args:
            self._note_labels(node.args[0], [*node.args[1:], *node.keywords])

    def _note_labels(self, subject: ast.expr, others: list[Any]) -> None:
        if isinstance(subject, ast.Name):
            for node in (node for other in others for node in ast.walk(other)):
                value = node.value if isinstance(node, ast.Constant) else self.objects.get(getattr(node, "id", ""))
                self.labels[unquote(subject.id)].append(value)

    def _is_the_callers(self, node: ast.AST) -> bool:
        """Whether ``node`` is one of the caller's values, or a part or result of one that the data do not affect."""
        root = node
        while isinstance(part := getattr(root, "func", root), ast.Attribute | ast.Subscript):
            root = part.value
        if not isinstance(root, ast.Name):
            return False
        value = self.scope.get(unquote(root.id), builtins)
        names = [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]
        independent = not any(name in self.local or unquote(name) in self.table for name in names)
        return independent and not (callable(value) or isinstance(value, ModuleType))

    def _take(self, node: ast.expr) -> ast.Name:
        code, names = ast.unparse(node), {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
        value = run(self.text, code, {each: self.scope[unquote(each)] for each in names if unquote(each) in self.scope})
        name = unquote(code) if isinstance(node, ast.Name) else spell(code)
        is_term, shape = node is self.tree, list(getattr(value, "shape", ()))
        per_row = len(shape) > 0 and (is_term or (shape[0] in self.table.lengths and node not in self.settings))
        if (per_row and len(shape) == 1) or (is_term and isinstance(value, list | tuple)):
            self.columns[name] = value
            return ast.Name(quote(name))
        if is_term and not per_row:
            raise self.table.unknown(name)
        self.objects[identifier := quote(name)] = value
        self.matrices += [identifier] * per_row
        return ast.Name(identifier)


class Context(dict[str, Any]):
    """The caller's objects that a formula uses. One that cannot be pickled costs predictions, never the fit."""

    def __reduce__(self) -> tuple[Any, ...]:
        saved: dict[str, str | bytes] = dict.fromkeys(self, b"")
        for name, value in self.items():
            with suppress(pickle.PicklingError, AttributeError, TypeError):
                saved[name] = value.__name__ if isinstance(value, ModuleType) else pickle.dumps(value)
        return _Saved, (saved,)

    def load(self) -> Mapping[str, Any]:
        return self


class _Saved(dict[str, Any]):
    """A `Context` after pickling: the name of each module, and the pickle of each other object."""

    def load(self) -> Mapping[str, Any]:
        loaded = {}
        for name, saved in self.items():
            try:
                loaded[name] = import_module(saved) if isinstance(saved, str) else pickle.loads(saved)
            except (EOFError, AttributeError, ImportError):
                raise ValueError(
                    f"The formula uses {unquote(name)!r}, which did not survive pickling, so new data "
                    "cannot be encoded. Define it at the top level of an importable module, and fit again."
                ) from None
        return loaded
