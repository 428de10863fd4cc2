"""Pieces of error messages, and warnings that point at the user's own line."""

import sys
import warnings
from collections.abc import Collection, Iterable
from itertools import islice
from types import FrameType

import numpy as np


def show(value: object) -> str:
    """A short repr, free of NumPy's type names."""
    if isinstance(value, np.number | np.bool | np.str_):
        value = value.item()
    text = repr(value).removesuffix(".0")
    return text if len(text) <= 80 else text[:77] + "..."


def show_some(values: Collection[object], limit: int = 8) -> str:
    """The first few values, and how many more there are."""
    rest = f" and {len(values) - limit:,} more" if len(values) > limit else ""
    return ", ".join(map(show, islice(values, limit))) + rest


def counted(number: int | np.integer, noun: str) -> str:
    """As in "1 row" and "2 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence offering the known name nearest to ``name``; empty if none is near."""
    from difflib import get_close_matches

    folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name[:200].casefold(), folded, n=1)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""


def check_choice(value: object, name: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {show_some(choices)}, not {show(value)}.")


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning from the first caller outside the package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "rarefit":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
