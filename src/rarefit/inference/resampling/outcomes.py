"""One design, many outcomes: the user's own simulations, permutations and phenotypes."""

from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit._display import PlainText
from rarefit._kernels.core.workspace import Signal
from rarefit._lazy import cached_property
from rarefit._messages import counted, show
from rarefit._types import Floats, frozen
from rarefit.common.report import DataFrame, data_frame
from rarefit.data.columns import as_array, check_aligned, is_number
from rarefit.data.outcomes import is_zero_one, read_indicator
from rarefit.inference.hypothesis import Hypothesis
from rarefit.inference.resampling.refits import Refitted, batch_size, refit
from rarefit.inference.resampling.replicates import Comparison
from rarefit.models.estimation import Estimate
from rarefit.models.model import Model
from rarefit.runtime.parallel import Progress, Workers, run_each

# A thread's task is small, to keep progress smooth. An executor's holds many batches, to repay its pickling.
_LOCAL_BATCH, _REMOTE_BATCHES = 256, 32


@dataclass(frozen=True, eq=False, repr=False)
class Refits(PlainText):
    """One model's fits to many outcomes, with a row or entry for each. Limits are reported as by `Fit`.

    Attributes
    ----------
    params, se : ndarray of shape (n_outcomes, len(names))
    tau : ndarray or None
    sd, corr : mapping of ndarray
        Under the keys of `Fit.sd` and `Fit.corr`.
    loglik, penalized_loglik : ndarray
        Without and with any penalty; NaN where a fit did not converge.
    separated : ndarray of bool
    statistic, wald_statistic : ndarray or None
        The likelihood-ratio and Wald statistics of the hypothesis, if one was given.
    labels : tuple or None
        The outcomes' names, if they came in a data frame.

    Notes
    -----
    Outcomes must be complete. Each gets a replicate's search, and is then finished to full accuracy. One whose estimate
    may be infinite, or that lacks an ordinal level, gets an ordinary fit and costs as much.
    """

    names: tuple[str, ...]
    params: Floats
    se: Floats
    tau: Floats | None
    sd: Mapping[str, Floats]
    corr: Mapping[str, Floats]
    loglik: Floats
    penalized_loglik: Floats
    separated: NDArray[np.bool]
    statistic: Floats | None
    wald_statistic: Floats | None
    labels: tuple[Any, ...] | None
    _hypothesis: Hypothesis | None

    def __len__(self) -> int:
        return len(self.loglik)

    def __repr__(self) -> str:
        test = "" if self._hypothesis is None else f", testing {self._hypothesis.label}"
        return f"<Refits to {counted(len(self), 'outcome')} ({self.separated.sum():,} separated){test}>"

    @cached_property
    def lr_logpvalue(self) -> Floats | None:
        """The natural logarithm of ``lr_pvalue``."""
        if self._hypothesis is None or self.statistic is None:
            return None
        return frozen(np.array([self._hypothesis.logpvalue(value) for value in self.statistic.tolist()]))

    @property
    def lr_pvalue(self) -> Floats | None:
        """The likelihood-ratio test's chi-square p-value, which is not calibrated."""
        with np.errstate(under="ignore"):
            return None if self.lr_logpvalue is None else np.exp(self.lr_logpvalue)

    def to_frame(self) -> DataFrame:
        """A row for each outcome."""
        random = {"tau": self.tau} if len(self.sd) == 1 and self.tau is not None else {**self.sd, **self.corr}
        others = [*random.items()]
        others += [(name, getattr(self, name)) for name in ("loglik", "separated", "statistic", "lr_pvalue")]
        pairs = zip([*self.names, *(f"se({name})" for name in self.names)], [*self.params.T, *self.se.T], strict=True)
        names, columns = zip(*pairs, *(pair for pair in others if pair[1] is not None), strict=True)
        frame = data_frame(dict(enumerate(columns))).set_axis(list(names), axis=1)  # Names may repeat.
        return frame.set_axis(list(self.labels or range(len(self)))).rename_axis("outcome")


@dataclass(frozen=True, eq=False)
class _Job:
    comparison: Comparison
    hypothesis: Hypothesis
    totals: bool
    event: Hashable | None
    batch: int

    def start(self, signal: Signal) -> Callable[[tuple[int, NDArray[Any]]], list[Refitted]]:
        statistic, model = self.comparison.refit(signal), self.comparison.model
        of_penalty = model.penalty.constant(model.family)

        def fit(first: int, outcomes: NDArray[Any]) -> Refitted:
            counts, constants = self._read(first, outcomes)
            fits = refit(self.comparison, statistic, self.hypothesis, np.ascontiguousarray(counts), signal)
            return fits._replace(value=fits.value + constants + of_penalty, plain_value=fits.plain_value + constants)

        return lambda task: [fit(task[0] + i, task[1][i : i + self.batch]) for i in range(0, len(task[1]), self.batch)]

    def _read(self, first: int, outcomes: NDArray[Any]) -> tuple[Floats, Floats]:
        try:
            events = outcomes if self.event is None else read_indicator(outcomes.ravel(), self.event, "outcomes")
            return self.comparison.model.family.read_counts(events.reshape(outcomes.shape), self.totals)
        except ValueError as error:
            if len(outcomes) == 1:
                raise ValueError(f"In outcome {first}: {error}") from None
        # One at a time, so that the error names the outcome and its row.
        counts, constants = zip(*(self._read(first + i, one[None]) for i, one in enumerate(outcomes)), strict=True)
        return np.concatenate(counts), np.concatenate(constants)


def refit_outcomes(
    estimate: Estimate,
    outcomes: Any,
    hypothesis: Hypothesis | None,
    totals: bool | None,
    workers: Workers,
    progress: Progress,
) -> Refits:
    model = estimate.model.with_family(estimate.model.family.for_any_outcome())
    if totals is None and model.data.weights is not None and model.data.scale is None:
        raise ValueError(
            "This fit has weights, so say what outcomes count: totals=True for events out of trials times weight, as "
            "simulate gives them, or totals=False for events out of trials, as in y."
        )
    labels = tuple(outcomes.columns) if hasattr(outcomes, "columns") else None
    if not hasattr(outcomes, "get_indexer"):  # A pandas Index holds values, and has no labels.
        check_aligned({"the fit": model.data.index, "outcomes": outcomes})
    matrix = _as_matrix(outcomes, model)
    tested = hypothesis or Hypothesis(np.zeros((0, len(model.layout.names))), np.zeros(0), "")
    start = estimate.restart() if model.family is estimate.model.family else model.start()
    comparison = Comparison(model, tested.restriction(model), start)
    batch = min(batch_size(model), _LOCAL_BATCH)
    size = batch * (_REMOTE_BATCHES if isinstance(workers, Executor) else 1)
    tasks = ((first, matrix[first : first + size]) for first in range(0, len(matrix), size))
    job = _Job(comparison, tested, bool(totals), _event_in(matrix, model.data.event, totals), batch)
    parts = run_each(job, tasks, lambda task: len(task[1]), len(matrix), workers, progress)
    blocks = [block for part in parts for block in part]
    fits = Refitted(*(frozen(np.concatenate(column)) for column in zip(*blocks, strict=True)))
    random = list(zip(model.random.parameters, model.layout.random, fits.random.T, strict=True))
    sd, corr = ({own.key: values for own, each, values in random if each.kind == kind} for kind in ("sd", "cor"))
    return Refits(
        model.layout.names,
        fits.params,
        fits.se,
        next((values for _, each, values in random if each is model.layout.tau), None),
        sd,
        corr,
        fits.plain_value,
        fits.value,
        fits.separated,
        None if hypothesis is None else fits.lr,
        None if hypothesis is None else fits.wald,
        labels,
        hypothesis,
    )


def _event_in(matrix: NDArray[Any], event: Hashable | None, totals: bool | None) -> Hashable | None:
    """The label that marks an event in these outcomes; None if they count events, as simulated ones do."""
    if event is None or totals:
        return None
    if not is_zero_one(matrix):
        return event
    # A 1 is an event to simulate, but is none in a y coded 0/1 with event=0, or 1/2 with event=2.
    if not (event in (0, "0") or (is_number(event) and matrix.all())):
        return None
    if totals is None:
        raise ValueError(
            f"This fit has event={show(event)}, so say what a 1 in outcomes means: totals=True for an event, as "
            "simulate gives them, or totals=False for none, as in y."
        )
    return event


def _as_matrix(outcomes: Any, model: Model) -> NDArray[Any]:
    matrix, n_rows = as_array(outcomes, "outcomes"), len(model.data.y)
    matrix = matrix.T if hasattr(outcomes, "columns") else np.atleast_2d(matrix)
    if matrix.ndim > 2 + (model.data.scale is not None) or matrix.shape[1] != n_rows or not len(matrix):
        advice = " Transpose it." * (len(matrix) == n_rows)
        if model.data.n_dropped and matrix.shape[1] == n_rows + model.data.n_dropped:
            advice = " Leave out the incomplete rows that the fit dropped."
        raise ValueError(
            f"outcomes must have shape (n_outcomes, {n_rows}), or be a data frame with {counted(n_rows, 'row')}, but "
            f"has shape {np.shape(outcomes)}.{advice}"
        )
    return matrix
