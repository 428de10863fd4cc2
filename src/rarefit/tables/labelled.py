"""A batch of tables with a label for each: from ``labels``, a dict's keys or a pandas index."""

import math
from collections.abc import Hashable, KeysView, Mapping
from functools import partial
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from rarefit._messages import counted, show, show_some
from rarefit._types import Counts, frozen
from rarefit.data.columns import as_array, check_aligned, is_mapping, is_pandas, only_column
from rarefit.tables.counts import read_tables, whole_numbers
from rarefit.tables.crosstabs import Labels

# A tuple, or a pandas index, which keeps its names for to_frame; None without labels.
TableLabels: TypeAlias = Any

_PLAIN = (list, np.ndarray)


def read_batch(table: Any, labels: Any, pad: bool) -> tuple[Counts, Labels | None, TableLabels]:
    """What `read_tables` gives, and the label of each table."""
    if labels is None and type(table) in _PLAIN:
        return *read_tables(table, pad=pad), None
    keys = None
    if is_mapping(table) or (is_pandas(table, 1) and table.dtype == object):
        check_aligned({"table": None if is_mapping(table) else table, "labels": labels}, bare_index=False)
        keys = tuple(table) if is_mapping(table) else table.index
        counts, axes = _read_keyed(table)
    else:
        counts, axes = read_tables(table, pad=pad)
    if labels is not None and counts.shape[-2:] != (2, 2):
        raise ValueError(
            f"labels names the 2 x 2 tables of a batch, but table is one table of shape {counts.shape}. Pass a dict "
            "of 2 x 2 tables, or an array of shape (n, 2, 2)."
        )
    return counts, axes, _read_labels(labels, keys, counts.shape[:-2])


def _read_keyed(tables: Any) -> tuple[Counts, Labels | None]:
    if not len(tables):
        raise ValueError("table is empty. Give a 2 x 2 table for each label.")
    try:
        counts, axes = read_tables([table for _, table in tables.items()], pad=True)
        if counts.ndim != 3:
            raise ValueError(f"table must hold a 2 x 2 table for each label, but has shape {counts.shape}.")
    except (TypeError, ValueError):
        for key, table in tables.items():  # Slower, but names the table at fault.
            what = f"table[{show(key)}]"
            if not is_pandas(table, 2) and (shape := as_array(table, what).shape) != (2, 2):
                raise ValueError(
                    f"{what} has shape {shape}, but a dict or Series must hold a 2 x 2 table for each label. For one "
                    "table, pass a list of its rows."
                ) from None
            read_tables(table, what, pad=True)
        raise
    return counts, axes


def read_arms(arguments: Mapping[str, Any], labels: Any) -> tuple[Counts, TableLabels]:
    """Tables with a row for each arm, from the events and totals of one and then of the other."""
    columns = {name: only_column(values) for name, values in arguments.items()}
    keys = _shared_keys(columns, labels)
    arrays = {
        name: as_array([values[key] for key in keys] if is_mapping(values) else values, name)
        for name, values in columns.items()
    }
    try:
        shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"The shapes differ: {shapes}. Give each one number, or one for each table.") from None
    labels = _read_labels(labels, keys, shape)

    def place(name: str, position: int) -> str:
        if not (own := arrays[name].shape):
            return name
        if labels is not None and own == shape:
            return f"{name} for {show(labels[position])}"
        return f"{name}{list(map(int, np.unravel_index(position, own)))}"

    cells = np.empty((math.prod(shape), 4), np.uint32)
    for column, (name, array) in enumerate(arrays.items()):
        cells[:, column] = np.broadcast_to(whole_numbers(array, name, partial(place, name)), shape).ravel()
    names = list(arrays)
    for column in 0, 2:
        events, totals = cells[:, column], cells[:, column + 1]
        if (excess := events > totals).any():
            first = int(excess.argmax())
            where = "" if not shape else f" at position {first}" if labels is None else f" for {show(labels[first])}"
            raise ValueError(
                f"{names[column]} ({events[first]:,}) exceeds {names[column + 1]} ({totals[first]:,}){where}. Count "
                f"each subject once, and pass the arguments in the order {', '.join(names)}."
            )
        totals -= events
    return frozen(cells.reshape(*shape, 2, 2)), labels


def _shared_keys(columns: Mapping[str, Any], labels: Any) -> TableLabels:
    """The index of the Series, which must agree, or else the first dict's keys. Dicts are matched to it by key."""
    keyed = {name: values.index for name, values in columns.items() if is_pandas(values, 1)}
    keyed |= {name: tuple(values) for name, values in columns.items() if is_mapping(values)}
    for name, values in columns.items():
        if hasattr(values, "columns"):
            raise ValueError(f"{name} has several columns. Pass the one that holds this arm's counts.")
    first = next(iter(keyed), "")
    keys: TableLabels = keyed.get(first)
    for name, own in keyed.items():
        if own is keys or (hasattr(own, "equals") and own.equals(keys)):
            continue
        if odd := set(own).symmetric_difference(keys):
            raise ValueError(
                f"Only one of {first} and {name} has {show_some(sorted(odd, key=str))}. Give both the same labels, "
                "with 0 for an event that an arm did not have: for a Series, .reindex(all_labels, fill_value=0)."
            )
        if len(own) != len(keys):
            raise ValueError(f"{first} and {name} repeat their labels differently. Give each label one count.")
    check_aligned({name: v for name, v in {**columns, "labels": labels}.items() if is_pandas(v, 1) or is_pandas(v, 2)})
    return keys


def _read_labels(labels: Any, keys: TableLabels, shape: tuple[int, ...]) -> TableLabels:
    """One for each table, row by row. ``keys`` are those that the counts came with."""
    n = math.prod(shape)
    found = keys if labels is None else _as_labels(only_column(labels), shape)
    if found is not None and len(found) != n:
        raise ValueError(
            f"There {'is' if len(found) == 1 else 'are'} {counted(len(found), 'label')} for {counted(n, 'table')}, in "
            f"a batch of shape {shape}. Pass labels with one for each table."
        )
    if labels is None or keys is None:
        return found
    if list(keys) not in (list(found), list(range(n))) and set(found) == set(keys):
        raise ValueError("labels has the counts' own labels in another order, so it would misname them. Leave it out.")
    return found


def _as_labels(labels: Any, shape: tuple[int, ...]) -> TableLabels:
    if hasattr(labels, "get_indexer"):
        return labels
    if hasattr(labels, "iloc"):
        pandas = import_module("pandas")
        return pandas.Index(labels) if labels.ndim == 1 else pandas.MultiIndex.from_frame(labels)
    if isinstance(labels, list | tuple | KeysView) and all(isinstance(label, Hashable) for label in labels):
        return tuple(labels)
    array = as_array(labels, "labels")
    if array.ndim == 2 and array.shape != shape:  # Several columns, such as an organ class and a term.
        return tuple(map(tuple, array.tolist()))
    return tuple(array.flat if array.dtype.kind in "mM" else array.ravel().tolist())
