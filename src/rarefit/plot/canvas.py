"""Axes, legends and labels, shared by every plot. Only this module imports matplotlib."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

from rarefit._optional import require
from rarefit.common.report import one_line
from rarefit.diagnostics.checks.counts import label_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes

MAX_ROWS = 100
GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 0.8, "zorder": 1}
ROW_HEIGHT = 0.28
_LINE = 32  # Characters; longer labels would crowd out the plot.


def library(module: str = "") -> ModuleType:
    return require(f"matplotlib.{module}" if module else "matplotlib", "plot")


def check_call(value: object, name: str, kind: type | tuple[type, ...], expected: str, ax: object) -> None:
    """Fail before any fitting is done or figure opened."""
    library()
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be {expected}, not a {type(value).__name__}.")
    if ax is not None and not isinstance(ax, library("axes").Axes):
        raise TypeError(f"ax must be one matplotlib Axes, such as axes[0], or None, not a {type(ax).__name__}.")


def check_rows(n_rows: int, what: str, advice: str) -> None:
    if n_rows > MAX_ROWS:
        raise ValueError(f"There are {n_rows:,} {what}, and a plot can label at most {MAX_ROWS}. {advice}")


def axes(ax: Axes | None, height: float = 3.6) -> Axes:
    if ax is None:
        ax = library("pyplot").subplots(figsize=(7.0, height), layout="constrained")[1]
    return cast("Axes", ax)


def text(value: object, width: int = _LINE, tail: str = "") -> str:
    """A user's label, never read as mathematics. A long one loses its middle, since levels differ at the end."""
    label = one_line(label_text(value))
    if len(label) > 2 * width:
        label = f"{label[: width - 1]}…\n{label[-width:]}"
    elif len(label) > width:
        lines = textwrap.wrap(label, width)
        label = "\n".join(lines if len(lines) < 3 else (label[:width], label[width:]))
    return (label.replace("$", r"\$") if library().rcParams["text.parse_math"] else label) + tail


def label_axes(ax: Axes, x: str, y: str = "") -> None:
    ax.set_xlabel(text(x, 60), usetex=False)
    ax.set_ylabel(text(y, 40), usetex=False)


def row_axes(ax: Axes | None, labels: Sequence[str], row_height: float = ROW_HEIGHT) -> Axes:
    """Axes with a row at 0, 1, ... for each of the labels made by `text`, from the top down."""
    if any("\n" in label for label in labels):
        row_height = max(row_height, 1.5 * ROW_HEIGHT)
    ax = axes(ax, max(1.2 + row_height * len(labels), 2.0))
    ax.set_yticks(range(len(labels)), labels, usetex=False)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    return ax


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[object], title: str = "", inside: bool = False) -> None:
    place: dict[str, Any] = {"loc": "best"} if inside else {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    # Labels are set afterwards, since matplotlib hides those that start with an underscore.
    box = ax.legend(handles, ["label"] * len(handles), title=text(title, 18), frameon=False, fontsize="small", **place)
    box.get_title().set_usetex(False)
    for entry, label in zip(box.get_texts(), labels, strict=True):
        entry.set(text=text(label, 50 if inside else 18), usetex=False)


def remark(ax: Axes, message: str) -> None:
    """Say why something is missing from the plot."""
    ax.set_title(message, loc="left", fontsize="small")


def level_colours(n_levels: int) -> list[Any]:
    """Ordered like the levels, and so legible in grey."""
    return [library().colormaps["viridis"](0.9 * k / max(n_levels - 1, 1)) for k in range(n_levels)]


def dodge(n_levels: int) -> list[float]:
    """Offsets that set the levels apart within a row."""
    return [0.8 * ((k + 0.5) / n_levels - 0.5) for k in range(n_levels)]


def divide_rows(ax: Axes, n_rows: int) -> None:
    for row in range(1, n_rows):
        ax.axhline(row - 0.5, color="0.85", linewidth=0.6, zorder=0)
