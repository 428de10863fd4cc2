"""Compute one of a formula's expressions, with the arithmetic of numbers whatever the types that hold them."""

# mypy: disable-error-code="import-untyped"

import ast
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import count
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.transforms import TRANSFORMS, C
from numpy.typing import NDArray

from rarefit.data.columns import MAX_COUNT, check_aligned, truth_value
from rarefit.data.outcomes import is_zero_one
from rarefit.formula.cleaning import refuse_numbers_as_text
from rarefit.formula.expressions import quote

State = dict[str, Any]
_MATCHING = ("eq", "ne", "isin", "map", "replace", "equal", "not_equal")  # They look for labels in a column.


class Variable(NamedTuple):
    """An expression whose names are resolved. Its first evaluation fills ``states``, one for each transform run."""

    text: str
    code: str
    columns: tuple[str, ...]
    states: list[State]

    @property
    def column(self) -> str | None:
        """The column's name, if it is nothing more."""
        return next((name for name in self.columns if quote(name) == self.code), None)


class Frame(NamedTuple):
    """What expressions see. Columns keep the data's own index, so that they line up with the caller's."""

    columns: Mapping[str, Any]
    index: Any
    objects: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Declared:
    """The result of ``C``. ``code`` marks the labels for formulaic, once their levels are settled."""

    labels: Any
    levels: list[Any] | None
    code: Callable[[Any], Any]


def _declare(data: Any, contrasts: Any = None, *, levels: Any = None, **options: Any) -> Declared:
    return Declared(data, None if levels is None else list(levels), partial(C, contrasts=contrasts, **options))


def _number(value: Any) -> Any:
    """Doubles, since booleans do not add and integers overflow."""
    is_numeric = isinstance(value, pd.Series | np.ndarray | np.generic) and value.dtype.kind in "biuf"
    return value.astype(np.float64) if is_numeric else value


def _unbounded(value: Any) -> Any:
    """Doubles, since integers overflow silently in the user's functions. Flags and long identifiers stay."""
    is_whole = isinstance(value, pd.Series) and value.dtype.kind == "i" and not is_zero_one(np.asarray(value))
    return _number(value) if is_whole and value.abs().max() < MAX_COUNT else value


def _flag(value: Any) -> Any:
    """Booleans, since ``~1`` is -2."""
    if not is_zero_one(np.asarray(value)):
        raise TypeError("&, |, ^ and ~ take conditions or 0/1 columns. For a power, write ** in place of ^.")
    return value.astype(bool) if hasattr(value, "astype") else np.asarray(value, bool)


def _spelled(column: Any, word: Any) -> Any:
    """Yes, no, true or false as ``column`` now has it, since reading made its spellings one. Likewise in a list."""
    if type(word) is dict:
        return {_spelled(column, key): value for key, value in word.items()}
    if isinstance(word, list | tuple | set | frozenset) or (
        isinstance(word, np.ndarray) and word.ndim == 1 and word.dtype.kind in "OU"
    ):
        has_word = any(isinstance(each, str) and truth_value(each) is not None for each in word)
        return [_spelled(column, each) for each in word] if has_word else word
    if not isinstance(word, str) or truth_value(word) is None:
        return word
    if getattr(column, "dtype", None) == "category" and len(known := list(column.cat.categories)) <= 2:
        return next((label for label in known if truth_value(label) == truth_value(word)), word)
    return truth_value(word) if np.asarray(column).dtype.kind == "b" else word


def _words(column: Any) -> Any:
    """Yes and no as text again, since pandas would map their categories to a factor even of numbers."""
    is_factor = isinstance(column, pd.Series) and column.dtype == "category"
    return column.astype(object) if is_factor and None not in map(truth_value, column.cat.categories) else column


def _call(next_state: Callable[[], State], function: Any, /, *args: Any, **options: Any) -> Any:
    if getattr(function, "__name__", None) in _MATCHING:
        column = getattr(function, "__self__", None) if inspect.ismethod(function) else next(iter(args), None)
        if function.__name__ == "isin" and args and hasattr(args[-1], "to_numpy"):
            args = (*args[:-1], args[-1].to_numpy())
        args = tuple(_spelled(column, each) for each in args)
    if isinstance(function, np.ufunc):
        if len(args) > function.nin:  # NumPy would write the result into the extra one.
            raise TypeError(f"{function.__name__} takes {function.nin} argument(s), not {len(args)}.")
        if any(types.startswith("d") for types in function.types):
            args = tuple(map(_number, args))
    elif isinstance(function, FunctionType) and "_state" in inspect.signature(function).parameters:
        args, options["_state"] = (*map(_number, args[:1]), *args[1:]), next_state()
    elif function is not C:
        args, options = tuple(map(_unbounded, args)), {key: _unbounded(each) for key, each in options.items()}
    return (_declare if function is C else function)(*args, **options)


FUNCTIONS = {**TRANSFORMS, "exp10": partial(np.float_power, 10)}  # formulaic's is x ** 10.
_HELPERS = {"_number": _number, "_flag": _flag, "_spelled": _spelled, "_words": _words}


def _through(helper: str, *nodes: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(helper, ast.Load()), list(nodes), [])


@lru_cache(maxsize=1024)
def _compile(code: str) -> CodeType:
    """``code``, with every operand and call passed through the functions above."""
    tree = ast.parse(code, mode="eval")
    for node in list(ast.walk(tree)):
        match node:
            case ast.BinOp(op=op) if not isinstance(op, ast.Mod | ast.FloorDiv):  # These two are exact in integers.
                helper = "_flag" if isinstance(op, ast.BitAnd | ast.BitOr | ast.BitXor) else "_number"
                node.left, node.right = _through(helper, node.left), _through(helper, node.right)
            case ast.UnaryOp(op=op):
                node.operand = _through("_flag" if isinstance(op, ast.Invert) else "_number", node.operand)
            case ast.Attribute(attr="add" | "sub" | "mul" | "pow" | "rpow" | "dot"):
                node.value = _through("_number", node.value)
            case ast.Attribute(attr="map" | "apply" | "replace"):
                node.value = _through("_words", node.value)
            case ast.Compare(left=left, comparators=[right]):
                node.left = _through("_spelled", right, left) if isinstance(right, ast.Name) else left
                node.comparators = [_through("_spelled", left, right) if isinstance(left, ast.Name) else right]
            case ast.Call():
                node.func, node.args = ast.Name("_call", ast.Load()), [node.func, *node.args]
    return compile(ast.fix_missing_locations(tree), "<formula>", "eval")


def run(text: str, code: str, names: Mapping[str, Any], states: list[State] | None = None) -> Any:
    """The value of ``code``. Each transform that it runs, such as ``center``, keeps a state of its own."""
    kept, turns = [] if states is None else states, count()

    def next_state() -> State:
        if (turn := next(turns)) == len(kept):
            kept.append({})
        return kept[turn]

    try:
        with np.errstate(all="ignore"):  # NaN and infinity are reported later, by name.
            return eval(_compile(code), {**FUNCTIONS, **names, **_HELPERS, "_call": partial(_call, next_state)})
    except MemoryError:
        raise
    except Exception as error:  # The expression is the user's code, and may raise anything.
        cause = f"{type(error).__name__}: {error}"
        if "truth value" in cause:
            cause = "'and', 'or', 'not', 'if', 'in', max and min take single values. For columns, write &, |, ~, "
            cause += "np.where, x.isin, np.maximum and np.minimum, as in I((a > 1) & (b == 0))."
        raise ValueError(f"Cannot evaluate {text!r} in the formula: {cause}") from error


def evaluate(variable: Variable, frame: Frame) -> Any:
    """One value, or one row of values, for each row of ``frame``."""
    text, index, used = variable.text, frame.index, {name: frame.columns[name] for name in variable.columns}
    if variable.column is not None:
        return used[variable.column]
    names = {quote(name): pd.Series(values, index, values.dtype, copy=True) for name, values in used.items()}
    try:
        result = run(text, variable.code, {**frame.objects, **names}, variable.states)
    except ValueError:
        for name, values in used.items():
            if values.dtype == object and not text.startswith("C("):
                refuse_numbers_as_text(list(pd.unique(values)), name)
        raise
    values = unwrap(result)
    if not isinstance(values, dict) and (shape := np.shape(values))[:1] != (len(index),):
        raise ValueError(
            f"{text!r} must have one value for each of the {len(index):,} rows used, not shape {shape}. Make what it "
            "uses columns of data."
        )
    if hasattr(values, "iloc") and not values.index.equals(index) and values.index.isin(index).all():
        check_aligned({"data": pd.Series(0, index), repr(text): values})  # pandas has reordered the rows.
    return result


def unwrap(values: Any) -> Any:
    """``values`` without the marks that say how to code them."""
    values = values.labels if isinstance(values, Declared) else values
    return values.__wrapped__ if isinstance(values, FactorValues) else values


def looks_across_rows(variable: Variable, frame: Frame) -> bool:
    """Whether a row's value depends on the other rows, as in ``x - x.mean()``, in a way that no state records.

    Then a row that is lowest or highest, in the result or in a column used, has another value when it stands alone.
    """
    nodes = list(ast.walk(ast.parse(variable.code)))
    known = {*map(quote, variable.columns), *FUNCTIONS}.difference(frame.objects)
    if all(getattr(n, "id", "I") in known and not isinstance(n, ast.Attribute | ast.Subscript) for n in nodes):
        return False
    expected = as_matrix(evaluate(variable, frame))
    keys = [expected[:, 0], *(np.asarray(frame.columns[name]) for name in variable.columns)]
    keys = [key if key.dtype.kind in "biufmM" else pd.factorize(key)[0] for key in keys]
    for row in {int(end) for key in keys for end in (key.argmin(), key.argmax())}:
        columns = {name: frame.columns[name][[row, row]] for name in variable.columns}
        try:
            alone = as_matrix(evaluate(variable, Frame(columns, pd.RangeIndex(2), frame.objects)))[0]
            numeric = alone.dtype.kind == expected.dtype.kind == "f"
            if not (
                np.allclose(alone, expected[row], 1e-9, 1e-12) if numeric else np.array_equal(alone, expected[row])
            ):
                return True
        except ValueError:
            return True
    return False


def as_matrix(values: Any) -> NDArray[Any]:
    plain = unwrap(values)
    return np.column_stack(list(plain.values()) if isinstance(plain, dict) else [np.asarray(plain)])
