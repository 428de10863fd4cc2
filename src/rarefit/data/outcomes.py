"""Binary and binomial outcomes, as counts of events."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import counted, show, show_some
from rarefit._types import Floats, frozen
from rarefit.data.columns import PLAIN, Caller, is_number, read_counts, refuse_rows, truth_value, without_rounding_error
from rarefit.data.labels import find_lookalikes, read_labels, refuse_missing_codes

_COUNTS = (
    ". But if these are counts of events, or proportions (divide percentages by 100), pass their totals as trials="
)
_MAX_DECIMALS = 8  # A proportion printed with more is as good as exact.


def is_zero_one(array: NDArray[Any]) -> bool:
    """Whether an array is numeric and holds nothing but 0 and 1."""
    return array.dtype.kind in "biuf" and bool(np.count_nonzero(array) == np.count_nonzero(array == 1))


def read_events(y: NDArray[Any], trials: Floats, what: str) -> Floats:
    """The events out of ``trials`` in each row."""
    events = read_counts(y, what, "It counts the events in each row, and is not a percentage.")
    rule = f"The number of events in {what} must be at most trials"
    refuse_rows(events > trials, events, rule, "trials counts events and non-events together.")
    return events


def find_proportions(y: NDArray[Any], totals: Floats) -> NDArray[np.floating] | None:
    """``y`` as floats, if it lies from 0 to 1 and some row stands for neither none nor all of its total."""
    if y.dtype.kind == "O" and all(is_number(value) and value == value and 0 <= value <= 1 for value in y):
        y = y.astype(np.float64)
    if y.dtype.kind != "f" or not y.max() < 2 or is_zero_one(y) or not y.min() > -1:
        return None
    ends = without_rounding_error(y.astype(np.float64), y.dtype)
    inside = ends.min() >= 0 and ends.max() <= 1
    return y if inside and np.count_nonzero(np.rint(y * totals) != np.rint(y) * totals) else None


def events_from_proportions(shares: NDArray[np.floating], totals: Floats, what: str, argument: str) -> Floats:
    """The one count in each row that gives its proportion, to the decimals that the column was written with."""
    products = shares * totals
    events = np.rint(products)
    eps = float(np.finfo(shares.dtype).eps)
    exact = (d for d in range(1, _MAX_DECIMALS) if np.allclose(shares, shares.astype(float).round(d), eps, 0))
    slack = (0.5 * 10.0 ** -next(exact, _MAX_DECIMALS) + 4 * eps) * totals
    # From a half on, two counts could round to the same proportion, so only an exact product will do.
    settled = (np.abs(products - events) <= slack) & (slack < 0.5)
    refuse_rows(
        ~settled & (without_rounding_error(products, shares.dtype) != events),
        products,
        f"{what} holds proportions, so {what} times {argument} must be a whole number of events",
        f"Check that {argument} holds each proportion's denominator. If the proportions are too coarsely rounded to "
        "tell the counts, pass the counts themselves, with trials=.",
    )
    return frozen(events + 0.0)


def read_indicator(y: NDArray[Any], event: Hashable | None, what: str, caller: Caller = PLAIN) -> Floats:
    """1 for each event and 0 otherwise."""
    if event is None and is_zero_one(y):
        return frozen(y.astype(np.float64))
    if event is None and y.dtype.kind == "f" and is_zero_one(whole := without_rounding_error(y.astype(float), y.dtype)):
        return whole
    outcome = read_labels(y, what, what)
    return frozen(np.array(_mark_events(list(outcome.labels), event, what, caller), np.float64)[outcome.codes])


def event_label(y: NDArray[Any], events: Floats, event: Hashable | None) -> Hashable | None:
    """The value of ``y`` that marks an event, unless it is a plain 1 or True."""
    if event is None and y.dtype.kind in "OUT" and events.any():
        event = y[events.argmax()]
    if isinstance(event, np.generic):
        event = event.item()
    return None if event in (None, 1, "1", "1.0") else event


def _meaning(label: Any) -> bool | None:
    if is_number(label):
        return bool(label) if label in (0, 1) else None
    if isinstance(label, str) and label.strip() in ("0", "1", "0.0", "1.0"):
        return bool(float(label))
    return truth_value(label)


def _mark_events(labels: list[Any], event: Hashable | None, what: str, caller: Caller) -> list[bool]:
    """Whether each distinct value of the outcome is the event."""
    if not isinstance(event, Hashable):
        raise TypeError(f"event must be the one value of {what} that marks an event, not {show(event)}.")
    meanings = [_meaning(label) for label in labels]
    if None not in meanings:
        wanted = True if event is None else _meaning(event)
        if wanted is not None:
            return [meaning == wanted for meaning in meanings]
    elif len(labels) > 2:
        refuse_missing_codes(labels, what, "recode the outcome to two values")
        # The unrecognized values come first, since they are the ones to fix.
        ordered = sorted(labels, key=lambda label: _meaning(label) is not None)
        advice = "Remove any rows whose value means unknown, and recode the rest to two values"
        if all(map(is_number, labels)):
            advice += caller.offer("trials", _COUNTS)
        elif lookalikes := find_lookalikes(labels):
            advice += f": {lookalikes}"
        raise ValueError(
            f"{what} must be binary, but has {len(labels):,} distinct values: {show_some(ordered)}. {advice}."
        )
    elif event is None:
        refuse_missing_codes(labels, what, "recode the outcome to 0 and 1")
        choices = (
            " or ".join(f"event={show(label)}" for label in labels) if labels[1:] else "event=, even if no row has it"
        )
        advice = caller.offer("event", f"Say which value is the event, with {choices}")
        counts = caller.offer("trials", _COUNTS) if all(map(is_number, labels)) else ""
        raise ValueError(
            f"{what} has {counted(len(labels), 'distinct value')} ({show_some(labels)}) and is not coded 0/1, yes/no "
            f"or true/false. {advice or 'Code an event as 1 and a non-event as 0'}{counts}."
        )
    else:
        marks = [bool(label == event) for label in labels]
        # An outcome with one value may have no events, unless `event` is that value mistyped.
        if any(marks) or (len(labels) == 1 and not find_lookalikes([labels[0], event])):
            return marks
    raise ValueError(f"event={show(event)} does not occur in {what}. Choose among its values: {show_some(labels)}.")
