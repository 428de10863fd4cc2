"""Find what a formula's names refer to, and keep the complete rows of those columns."""

# mypy: disable-error-code="import-untyped"

import ast
import builtins
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

from rarefit._messages import counted, show
from rarefit._types import Indices
from rarefit.formula.habits import constant_advice, function_advice
from rarefit.formula.parsing import is_literal
from rarefit.formula.table import Column, Table, read_column
from rarefit.models.columns import check_aligned


def names_in(factor: Factor) -> list[tuple[str, str]]:
    """Each name in a factor with its role: "term" (all of it), "function", "setting" (in a keyword) or "value".

    formulaic's own list misses the arguments of ``center``, ``poly`` and the splines.
    """
    if factor.eval_method is not Factor.EvalMethod.PYTHON:
        return [] if is_literal(factor) else [(factor.expr, "term")]
    aliases: dict[str, str] = {}
    nodes = list(ast.walk(ast.parse(sanitize_variable_names(factor.expr, {}, aliases), mode="eval")))
    roles = {node.value: "setting" for node in nodes if isinstance(node, ast.keyword)}
    roles |= {node.func: "function" for node in nodes if isinstance(node, ast.Call)}
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    found = []
    for node in nodes:
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                found.append((name, "term"))
            case ast.BinOp(op=ast.BitXor(), right=ast.Constant(value=int() | float()) | ast.UnaryOp(op=ast.USub())):
                raise ValueError(f"In {factor.expr!r}, ^ means 'exclusive or'. For a power, write ** in place of ^.")
            case ast.Name(id=name) if name not in bound:
                found.append((aliases.get(name, name), roles.get(node, "value")))
    return found


def resolve(factors: Iterable[Factor], table: Table, scope: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The columns that ``factors`` use, and the other objects they take from the caller's ``scope``."""
    columns, context = {}, {}
    outside, called = [], set()
    for factor in factors:
        for name, role in names_in(factor):
            if role == "function":
                called.add(name)
            if name in table and role != "function":
                columns[name] = table[name]
            elif name in scope and (role != "function" or callable(scope[name])):
                outside.append((name, role))
            elif role == "term" or not (name in TRANSFORMS or hasattr(builtins, name)):
                if role == "function":
                    raise ValueError(f"The formula calls {name!r}, which is not defined. {function_advice(name)}")
                if advice := constant_advice(name):
                    raise ValueError(advice)
                raise table.unknown(name)
    if clashes := sorted(called.intersection(columns)):
        raise ValueError(f"The formula uses {clashes[0]!r} both as a column and as a function. Rename the column.")
    lengths = {len(column) for column in columns.values() if hasattr(column, "__len__")}
    for name, role in outside:
        value = scope[name]
        shape = getattr(value, "shape", None)
        is_column = isinstance(value, list | tuple) or (isinstance(shape, tuple) and len(shape) == 1)
        # The caller's own columns join the data, so that dropping a row drops it from them too.
        if is_column and (role == "term" or (role == "value" and shape is not None and shape[0] in lengths)):
            columns[name] = value
        elif role == "term" and not isinstance(value, np.ndarray):
            raise table.unknown(name)
        else:
            context[name] = value
    return columns, context


def read_columns(given: Mapping[str, Any], table: Table) -> dict[str, Column]:
    """Convert columns, which must have one length."""
    check_aligned({"data": table.data, **{repr(name): values for name, values in given.items()}})
    columns = {name: read_column(values, repr(name)) for name, values in given.items()}
    first = next(iter(columns), "")
    for name, column in columns.items():
        if len(column) != len(columns[first]):
            raise ValueError(
                f"{name!r} has {counted(len(column), 'row')} but {first!r} has {len(columns[first]):,}. "
                "Give one value for each row of data."
            )
    return columns


def keep_complete_rows(
    columns: dict[str, Column], table: Table, missing: str
) -> tuple[dict[str, Column], int, Indices | None]:
    """The columns without empty and incomplete rows, the number of incomplete ones, and the positions kept."""
    if missing not in ("raise", "drop"):
        raise ValueError(f'missing must be "raise" or "drop", not {show(missing)}.')
    if not columns:
        raise ValueError("The formula uses no column of data. Name the outcome and predictors as data does.")
    gaps = np.array([column.find_missing() for column in columns.values()])
    incomplete = np.asarray(gaps.any(axis=0))
    if not incomplete.size:
        raise ValueError("data has no rows, so there is nothing to fit.")
    if not incomplete.any():
        return columns, 0, None
    in_data = [name in table for name in columns]
    dropped = incomplete & ~table.find_empty(gaps[in_data].all(axis=0) & incomplete)
    counts = zip(columns, np.count_nonzero(gaps & dropped, axis=1), strict=True)
    where = ", ".join(f"{count:,} in {name!r}" for name, count in counts if count)
    if incomplete.all():
        raise ValueError(f"data has no complete rows, so there is nothing to fit (missing values: {where or 'all'}).")
    if where and missing == "raise":
        raise ValueError(
            f"data has missing values in {counted(dropped.sum(), 'row')} ({where}), the first at position "
            f'{dropped.argmax()}. Fill them in, or pass missing="drop" to leave those rows out.'
        )
    kept = {name: column.take(~incomplete) for name, column in columns.items()}
    return kept, int(dropped.sum()), np.flatnonzero(~incomplete)
