"""One column, however the user holds it, as a NumPy array.

pandas, polars and Arrow objects are recognized by their methods, so none of those is imported.
Throughout, ``what`` is how an error message refers to the column.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Set
from numbers import Complex, Number, Real
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import counted, show
from rarefit._types import Floats, frozen

MAX_COUNT = 2**53  # Doubles count exactly below this.
_SINGLE_ROUNDING = 1e-6  # A few steps of arithmetic in single precision, relative to the result.
_MAX_ROUNDING = 0.01  # However large a count is, a larger fraction is a real one.
_TRUTH_WORDS = {"no": False, "yes": True, "false": False, "true": True}
_INVISIBLE = dict.fromkeys([*range(9), 0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF])  # Such as a byte-order mark.


class Caller(NamedTuple):
    """What a public call names its predictors, and which of its options an error may recommend.

    The options that advice knows are "event", "trials", "intercept", "groups" and "formula" (a formula version).
    """

    predictors: str = "X"
    options: tuple[str, ...] = ()

    def offer(self, option: str, advice: str) -> str:
        return advice if option in self.options else ""


PLAIN = Caller()
LOGISTIC = Caller("X", ("event", "trials", "intercept", "groups", "formula"))
ORDINAL = Caller("X", ("groups", "formula"))


def is_pandas(values: Any, ndim: int) -> bool:
    """Whether ``values`` is a Series, for 1, or a DataFrame, for 2."""
    return hasattr(values, "iloc") and values.ndim == ndim


def is_mapping(values: Any) -> bool:
    """Whether ``values`` is a dict of columns. SciPy's DOK matrices are dicts too, but of cells."""
    return isinstance(values, Mapping) and not hasattr(values, "toarray")


def as_list(values: Any) -> list[Any]:
    """Several values, or a single one. Text is a single one."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


def named_columns(frame: Any) -> list[tuple[Any, Any]] | None:
    """The labels and columns of a dict, a data frame or an Arrow table; None for anything else."""
    if is_mapping(frame) or is_pandas(frame, 2):
        return list(frame.items())
    if hasattr(frame, "column_names") and hasattr(frame, "columns"):
        return list(zip(frame.column_names, frame.columns, strict=True))
    return [(label, frame[label]) for label in frame.columns] if hasattr(frame, "columns") else None


def only_column(values: Any) -> Any:
    """The column of a frame that has just one; anything else as it is."""
    columns = named_columns(values) if hasattr(values, "columns") else None
    return columns[0][1] if columns and len(columns) == 1 else values


def _arrow_dictionary(values: Any) -> Any:
    """An Arrow dictionary column, bare or held by pandas, as one Arrow array; None for anything else."""
    if hasattr(getattr(values, "dtype", None), "pyarrow_dtype"):
        values = getattr(values, "array", values).__arrow_array__()
    if not hasattr(getattr(values, "type", None), "index_type"):
        return None
    return values.combine_chunks() if hasattr(values, "chunks") else values


def declared_categories(values: Any) -> tuple[list[Any] | None, bool]:
    """The categories of a pandas categorical, polars Enum or Arrow dictionary, and whether they are ordered."""
    if type(values) is np.ndarray:
        return None, False
    values = only_column(values)
    if (coded := _arrow_dictionary(values)) is not None:
        return coded.dictionary.to_pylist(), coded.type.ordered
    dtype: Any = getattr(values, "dtype", None)
    if type(dtype).__name__ in ("CategoricalDtype", "Enum"):
        return dtype.categories.to_list(), bool(getattr(dtype, "ordered", True))
    return None, False


def category_codes(values: Any) -> NDArray[Any] | None:
    """Each row's place among the categories of a pandas categorical or a polars Enum; -1 or NaN where missing."""
    kind = type(getattr(values, "dtype", None)).__name__
    codes = values.to_physical().to_numpy() if kind == "Enum" else None
    return getattr(values, "array", values).codes if kind == "CategoricalDtype" else codes


def as_array(values: Any, what: str) -> NDArray[Any]:
    """A plain array of ``values``, which may share their memory. Masked entries become None."""
    if type(values) is np.ndarray:
        return values
    if hasattr(values, "toarray"):
        return np.asarray(values.toarray())
    if isinstance(values, Mapping | Set | Iterator):
        raise TypeError(f"{what} must be an array, list or column, not a {type(values).__name__}.")
    if hasattr(values, "to_numpy"):
        if (coded := _arrow_dictionary(values)) is not None:  # Converted directly, its nulls can become labels.
            values = coded.dictionary_decode()
        return np.asarray(values if hasattr(values, "to_pylist") else values.to_numpy())
    if hasattr(values, "column_names") and (columns := named_columns(values)):
        return np.column_stack([as_array(column, what) for _, column in columns])
    if isinstance(values, np.ndarray):
        mask = np.asarray(getattr(values, "mask", False))
        return np.where(mask, np.array(None), np.asarray(values)) if mask.any() else np.asarray(values)
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{what} has rows of different lengths. Give every row the same number of values.") from None
    # NumPy would turn the numbers and NaNs of a mixed list into text.
    return np.array(values, dtype=object) if array.dtype.kind in "US" else array


def as_column(values: Any, what: str, n_rows: int | None = None) -> NDArray[Any]:
    """``values`` as a one-dimensional array, of ``n_rows`` entries if that is given."""
    array = as_array(values, what)
    if array.ndim != 1:
        if array.ndim == 0:
            hint = " Columns can be named only in rarefit.formula." if isinstance(values, str) else ""
            raise TypeError(f"{what} must hold one value for each row, but is {show(values)}.{hint}")
        if array.shape[1:] != (1,):
            raise ValueError(f"{what} must be a single column, but has shape {array.shape}.")
        array = array[:, 0]
    if n_rows is not None and len(array) != n_rows:
        raise ValueError(
            f"{what} has {counted(len(array), 'row')} but the outcome has {n_rows:,}. Give one for each observation."
        )
    return array


def is_missing(value: object) -> bool:
    """Whether ``value`` is None, NaN, NaT, pandas' NA or blank text."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or type(value).__name__ in ("NAType", "MaskedConstant") or bool(value != value)


def find_missing(array: NDArray[Any]) -> NDArray[np.bool]:
    if array.dtype.kind in "OUT":
        return np.fromiter(map(is_missing, array.tolist()), np.bool, len(array))
    return np.asarray(array != array)


def refuse_missing(array: NDArray[Any], what: str) -> None:
    rows = np.flatnonzero(find_missing(array))
    if rows.size:
        raise ValueError(
            f"{what} has {counted(rows.size, 'missing value')} (NaN, None, blank or masked), the first at position "
            f"{rows[0]}. Remove those rows from every argument."
        )


def refuse_nonfinite(numbers: Floats, what: str) -> None:
    if np.count_nonzero(np.isfinite(numbers)) < numbers.size:
        refuse_missing(numbers, what)
        refuse_rows(np.isinf(numbers), numbers, f"{what} must be finite", "Correct or remove the infinite values.")


def refuse_rows(bad: NDArray[np.bool], values: NDArray[Any], rule: str, advice: str) -> None:
    """Raise if any row is ``bad``, quoting the first."""
    if count := np.count_nonzero(bad):
        row = int(bad.argmax())
        others = f" and in {counted(count - 1, 'other row')}" if count > 1 else ""
        raise ValueError(f"{rule}, but is not at position {row} (the value is {show(values[row])}){others}. {advice}")


def tidy(text: str) -> str:
    """``text`` as it reads: one encoding of each character, nothing invisible, and no stray spaces."""
    if not (text.isascii() and text.isprintable()):
        text = normalize("NFKC", text.translate(_INVISIBLE))
    return " ".join(text.split())


def truth_value(value: object) -> bool | None:
    """The meaning of a boolean, or of yes/no or true/false however typed; None for anything else."""
    if isinstance(value, str):
        return _TRUTH_WORDS.get(tidy(value).casefold())
    return bool(value) if isinstance(value, bool | np.bool) else None


def is_number(value: object) -> bool:
    """Whether ``value`` is a real number, decimals and booleans included."""
    return isinstance(value, Real | np.bool) or (isinstance(value, Number) and not isinstance(value, Complex))


def read_numbers(array: NDArray[Any], what: str, advice: str = "Correct the values that are not numbers.") -> Floats:
    """A new array of finite doubles. Yes and true count as 1, no and false as 0."""
    kind = array.dtype.kind
    if kind in "biuf":
        numbers = array.astype(np.float64)
    elif kind in "OUT":
        numbers = _read_objects(array, what, advice)
    else:
        advice = "Give times as numbers in one unit, such as days since the start." if kind in "mM" else advice
        raise TypeError(f"{what} must hold real numbers, but has dtype {array.dtype}. {advice}")
    if kind not in "biu":
        refuse_nonfinite(numbers, what)
    return frozen(numbers)


def _read_objects(array: NDArray[Any], what: str, advice: str) -> Floats:
    rows = array.tolist()
    if set(map(type, rows)) == {str}:
        distinct = dict.fromkeys(rows)
        if any(map(is_missing, distinct)):
            refuse_missing(array, what)
        # The value that kept the column from being read as numbers is the one to quote.
        numbers = {text: _as_number(text, what, advice) for text in sorted(distinct, key=is_numeral)}
        return np.fromiter(map(numbers.__getitem__, rows), np.float64, len(rows))
    refuse_missing(array, what)
    return np.array([_as_number(value, what, advice) for value in rows], np.float64)


def is_numeral(text: str) -> bool:
    """Whether ``text`` is a plain decimal number."""
    return text.isascii() and text.strip().removeprefix("-").replace(".", "", 1).isdecimal()


def _as_number(value: Any, what: str, advice: str) -> float:
    if is_number(value):
        try:
            return float(value)
        except OverflowError:
            return math.inf
    truth = truth_value(value)
    if truth is None:
        kind = "text" if isinstance(value, str) else type(value).__name__
        raise ValueError(f"{what} must be numeric, but holds the {kind} {show(value)}. {advice}")
    return float(truth)


def without_rounding_error(numbers: Floats, source: np.dtype[Any]) -> Floats:
    """``numbers``, with those made whole that miss it only by rounding, as 15 / 22 * 22 does.

    ``source`` is the dtype that they were held in, which bounds what a subtraction can leave behind.
    """
    whole = np.rint(numbers)
    floor = math.sqrt(np.finfo(source if source.kind == "f" else np.float64).eps)
    slack = np.minimum(np.maximum(_SINGLE_ROUNDING * np.abs(whole), floor), _MAX_ROUNDING)
    with np.errstate(invalid="ignore"):
        return frozen(np.where(np.abs(numbers - whole) <= slack, whole + 0.0, numbers))  # Adding 0 unsigns -0.


def read_counts(array: NDArray[Any], what: str, advice: str) -> Floats:
    """A new array of whole numbers, none negative."""
    counts = read_numbers(array, what)
    if np.count_nonzero(bad := (counts < 0) | (counts != np.floor(counts))):
        counts = without_rounding_error(counts, array.dtype)
        bad = (counts < 0) | (counts != np.floor(counts))
        refuse_rows(bad, counts, f"{what} must be a whole number, 0 or more", advice)
    refuse_rows(counts >= MAX_COUNT, array, f"{what} must be below 2**53", "Larger counts are not supported.")
    return counts


def check_aligned(arguments: Mapping[str, Any], *, bare_index: bool = True) -> Any:
    """The pandas index that the arguments share, or None. Rows are paired by position, so indexes must agree.

    Dicts and lists of columns are looked into. Lengths that differ are left for the readers to report.

    A bare pandas Index stands for the labels of rows read earlier. Pass ``bare_index=False`` with a user's own
    arguments, where an Index is a column of values, as in ``groups=frame.index.get_level_values("site")``.
    """
    by_length: dict[int, tuple[str, Any]] = {}
    for argument, values in arguments.items():
        if values is None or type(values) is np.ndarray:
            continue
        for name, index in _indexes(argument, values, bare_index):
            first, shared = by_length.setdefault(len(index), (name, index))
            if index is not shared and not index.equals(shared):
                raise ValueError(
                    f"{first} and {name} have different pandas indexes, so their rows may not correspond. Put them "
                    "in one order with .loc or .reindex; only if the rows already correspond, pass .to_numpy()."
                )
    return next(iter(by_length.values()))[1] if by_length else None


def _indexes(name: str, values: Any, bare_index: bool) -> Iterator[tuple[str, Any]]:
    if hasattr(values, "iloc"):
        yield name, values.index
    elif bare_index and hasattr(values, "get_indexer"):
        yield name, values
    elif is_mapping(values):
        for key, column in values.items():
            yield from _indexes(f"{name}[{show(key)}]", column, False)
    elif isinstance(values, list | tuple) and values and hasattr(values[0], "ndim") and values[0].ndim:
        for position, column in enumerate(values):
            yield from _indexes(f"{name}[{position}]", column, False)
