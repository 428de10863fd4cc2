"""Give each predictor column the one type that its values mean."""

import re
from collections.abc import Collection, Sequence
from datetime import date, time, timedelta
from typing import Any

import numpy as np
import pandas as pd

from rarefit._messages import show, show_some, suggestion
from rarefit._types import Indices
from rarefit.data.columns import MAX_COUNT, is_missing, is_number, is_numeral, read_numbers, tidy, truth_value
from rarefit.data.labels import find_lookalikes, refuse_missing_codes
from rarefit.formula.table import Column

_DIGITS = r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?"
_PLAIN_NUMBER = re.compile(_DIGITS)
_CENSORED_NUMBER = re.compile(rf"[<>≤≥=~\s]*{_DIGITS}")
_NUMBER_WITH_UNIT = re.compile(rf"[<>≤≥=~$€£(\s]*{_DIGITS}\D{{0,8}}")
_DAY = r"\d{4}-\d\d?-\d\d?|\d{4}/\d\d?/\d\d?|\d\d?/\d\d?/\d{2,4}|\d\d?[-.]\d\d?[-.]\d{4}"
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DATE = re.compile(rf"(?:{_DAY}|\d\d?[- ]?(?:{_MONTH})[a-z]*[- ]?\d{{2,4}})(?:[ T]\d\d?:.*)?", re.IGNORECASE)
_DECIMAL = re.compile(r"\d[.,]\d")
_MAX_DOSE_LEVELS = 12  # A few labels such as "10 mg" are a factor; many are measurements.


def find_dtype(column: Column, name: str) -> Any:
    """The type in which formulas see a complete column, both now and in new data."""
    values, declared = column.stored, column.categories
    if values.dtype.kind in "OUT":
        found = column.to_factor(name)
        labels: list[Any] = list(found.labels)
        is_text = all(isinstance(label, str) for label in labels)
        is_flag = all(truth_value(label) is not None for label in labels)
        if is_text and is_flag and (declared or all(tidy(label).casefold() in ("yes", "no") for label in labels)):
            commonest_last = sorted(zip(np.bincount(found.codes), labels, strict=True))
            spellings = {truth_value(label): tidy(label) for _, label in commonest_last}
            # Categories that were merely sorted would put "Yes" before "no".
            order = (
                declared if declared and (column.ordered or declared != sorted(declared, key=str)) else [False, True]
            )
            declared = [spellings[truth] for truth in dict.fromkeys(map(truth_value, order)) if truth in spellings]
        if declared is not None:
            return pd.CategoricalDtype(as_index([each for each in declared if not is_missing(each)]), column.ordered)
        if is_flag or not all(map(is_number, labels)):
            return np.dtype(bool if is_flag else str if is_text else object)
        values = np.array(labels)
    return np.dtype({"i": np.int64, "u": np.int64, "O": np.float64}.get(values.dtype.kind, values.dtype))


def convert(column: Column, name: str, dtype: Any) -> Any:
    """A complete column as an array or categorical of the type that `find_dtype` gave the fitted one."""
    if isinstance(dtype, pd.CategoricalDtype):
        return pd.Categorical.from_codes(code_by(column, list(dtype.categories), name), dtype=dtype, validate=False)
    values = column.values
    if dtype.kind == "U" and values.dtype.kind not in "OUT":
        raise ValueError(f"{name!r} was a factor or text in the fitted data, but now holds {show(values[0])}.")
    if dtype.kind not in "biuf":
        return values
    if values.dtype.kind not in "biuf":
        if strays := [each for each in column.to_factor(name).labels if not is_number(_meaning(each))]:
            raise ValueError(f"{name!r} was numeric in the fitted data, but now holds {show_some(strays)}.")
        whole = pd.api.types.infer_dtype(values) == "integer" and np.abs(values).max() < 2**63
        values = values.astype(np.int64) if whole else read_numbers(values, repr(name))
    if dtype.kind != "f":
        with np.errstate(invalid="ignore"):
            if np.array_equal(exact := values.astype(dtype), values):
                return exact
    # Single precision stays, so that x > 0.1 means what it does outside, as do identifiers that doubles would merge.
    stays = values.dtype.kind == "f" or max(-int(values.min()), int(values.max())) >= MAX_COUNT
    return values if stays else values.astype(np.float64)


def as_index(labels: Sequence[Any]) -> Any:
    """Labels as pandas' categories, in which a tuple is one label."""
    return pd.Index(list(labels), tupleize_cols=False)


def _meaning(label: Any) -> Any:
    return label if (truth := truth_value(label)) is None else truth


def distinct_labels(column: Column, name: str) -> tuple[list[Any], Indices]:
    """The sorted labels as people write them, with 2 for 2.0 and 0.1 in any precision, and each row's position."""
    found = column.to_factor(name)
    labels = found.labels
    if not isinstance(labels, np.ndarray):
        return list(labels), found.codes
    if labels.dtype.kind == "f":
        numbers = labels.astype(str).astype(np.float64)
        labels = numbers.astype(np.int64) if ((numbers % 1 == 0) & (np.abs(numbers) < MAX_COUNT)).all() else numbers
    return pd.Index(labels).tolist(), found.codes


def code_by(column: Column, levels: Sequence[Any], name: str, fault: str = "the fitted data did not") -> Indices:
    """Each row's position in ``levels``. A flag matches whether it is a boolean, a number or a word."""
    labels, codes = distinct_labels(column, name)
    rank = {level: k for k, level in enumerate(levels)}
    flags = {_meaning(level): k for level, k in rank.items() if len(levels) <= 2}
    positions = [rank.get(label, flags.get(_meaning(label))) for label in labels]
    if unseen := [label for label, k in zip(labels, positions, strict=True) if k is None]:
        twins = find_lookalikes([unseen[0], *levels])
        hint = f" {twins}." if twins else suggestion(str(unseen[0]), map(str, levels))
        raise ValueError(
            f"{name!r} has levels that {fault}: {show_some(unseen)}.{hint} Its levels are {show_some(levels)}."
        )
    return np.array(positions, np.intp)[codes]


def _labels_or_quantities(name: str, how: str) -> str:
    """Advice that names the factor first, since numbers made from labels would be fitted as a trend."""
    return (
        f"If these are labels, such as batches or visits, write C({_quoted(name)}) to give each its own effect. Only "
        f"if they are quantities, to be fitted with one slope, convert them to numbers ({how})."
    )


def refuse_false_factor(labels: Collection[Any], name: str, categorical: bool) -> None:
    """Raise if the labels of a term without ``C`` are numbers, dates or marks for missing values."""
    if categorical:  # Frames are often made categorical wholesale, misread numbers too.
        if sum(isinstance(label, str) and bool(_DECIMAL.search(label)) for label in labels) > _MAX_DOSE_LEVELS:
            refuse_numbers_as_text(labels, name)
        return
    n_dates = sum(isinstance(label, str) and _DATE.fullmatch(label.strip()) is not None for label in labels)
    if isinstance(next(iter(labels)), date | time | timedelta | pd.Period) or 2 * n_dates > len(labels):
        advice = _labels_or_quantities(name, "such as days since the start")
        raise TypeError(f"{name!r} holds dates or times: {show_some(labels, 2)}. {advice}")
    refuse_numbers_as_text(labels, name)
    refuse_missing_codes(labels, repr(name), f"write C({_quoted(name)})")


def _quoted(name: str) -> str:
    return name if name.isidentifier() or re.fullmatch(r"[\w.]+\(.*\)", name) else f"`{name}`"


def refuse_numbers_as_text(labels: Collection[Any], name: str) -> None:
    """Raise if the distinct values of a text column are mostly numbers."""
    texts = [str(label).strip() for label in labels]
    plain = [text for text in texts if _PLAIN_NUMBER.fullmatch(text)]
    pattern = _NUMBER_WITH_UNIT if len(texts) > _MAX_DOSE_LEVELS else _CENSORED_NUMBER
    n_numbers = sum(pattern.fullmatch(text) is not None for text in texts)
    if (plain or len(texts) > _MAX_DOSE_LEVELS) and 2 * n_numbers >= len(texts):
        texts.sort(key=is_numeral)  # The values that stopped it from being read as numbers come first.
        advice = _labels_or_quantities(name, "mind decimal commas, units and codes for missing values")
        raise ValueError(f"{name!r} looks numeric but is held as text: {show_some(texts, 4)}. {advice}")
