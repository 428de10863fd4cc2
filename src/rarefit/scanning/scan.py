"""Run a scan: read blocks of genotypes, share them among workers, and gather the rows."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rarefit._kernels.core.workspace import Signal
from rarefit._kernels.scan.variants import COLUMNS, STATUSES, Scanner
from rarefit._messages import counted
from rarefit._types import Floats
from rarefit.common.chi_square import critical_value
from rarefit.data.columns import Caller, as_column
from rarefit.data.inputs import read_binary
from rarefit.data.observations import Observations
from rarefit.inference.asymptotic import lr_statistic
from rarefit.inference.profiles import Profiles
from rarefit.models.design import RedundantColumnError, describe_redundancy
from rarefit.models.estimation import estimate
from rarefit.models.families.binomial import Binomial
from rarefit.models.model import Model
from rarefit.runtime.parallel import Progress, Workers, run_each
from rarefit.scanning.cohort import Cohort, cohorts
from rarefit.scanning.genotypes import Calls, Labels, Piece, is_stream, join, split
from rarefit.scanning.pvalues import Rule
from rarefit.scanning.result import Scan, gather

# Every task sent to an executor carries the cohort, so it must be long enough to repay that.
_REMOTE_VARIANTS, _REMOTE_CALLS = 4096, 2**21
_CALLER = Caller("covariates", ("event",))

Rows = tuple[Floats, NDArray[np.bool]]


def scan(
    y: ArrayLike,
    genotypes: Any,
    covariates: Any = None,
    *,
    names: ArrayLike | None = None,
    event: Hashable | None = None,
    missing_code: float | None = None,
    two_sided: str = "distance",
    midp: bool = False,
    confidence_level: float | None = None,
    workers: Workers = 1,
    progress: Progress = None,
) -> Scan:
    """Test each variant against a binary outcome, adjusted for covariates.

    Parameters
    ----------
    y : array_like of shape (people,)
        Whether each person is a case.
    genotypes : array_like, sparse matrix or iterator of those, of shape (people, variants)
        Carrier flags, allele counts or dosages, from 0 to 2. A person whose call is NaN, masked, or -127 in int8 is
        left out of that variant.
    covariates : array_like or data frame of shape (people, k), optional
        Numeric columns, without an intercept. A batch or centre needs a 0/1 column for each level but one.
    names : sequence, optional
        One for each variant; by default, the columns of a data frame or of `collapse_variants`.
    event : optional
        The value of ``y`` that marks a case; needed unless it is coded 0/1, yes/no or true/false.
    missing_code : float, optional
        Another mark of a missing call, such as -1 or 9.
    two_sided : {"distance", "central"}
        The chance of a score at least as far from its mean, or twice the smaller tail.
    midp : bool
        Count only half the chance of a tie with the score observed. That gains power, but may exceed the level.
    confidence_level : float, optional
        Asks for profile penalized-likelihood intervals.
    workers : int or concurrent.futures.Executor
        A number of threads, with -1 for every core.
    progress : bool or callable, optional
        A progress bar, or a function of the variants done and their total (None for an iterator).

    Returns
    -------
    Scan
    """
    rule = Rule(two_sided, midp)
    data = read_binary(y, covariates, event=event, estimable=False, caller=_CALLER)
    if data.y.min() == data.y.max():
        raise ValueError(f"y has no {'controls' if data.y[0] else 'cases'}, so no variant can be tested.")
    try:
        model = Model(Binomial(data), "firth")
    except RedundantColumnError as error:
        raise ValueError(
            f"covariates has redundant columns: {describe_redundancy(error.partners)}. Drop those named first; the "
            "scan adds its own intercept."
        ) from None
    labels = Labels() if data.index is None else Labels("y" if hasattr(y, "iloc") else "covariates", data.index)
    drop = 0.0 if confidence_level is None else critical_value(confidence_level) / 2
    pieces = split(genotypes, len(data.y), missing_code, labels)
    tasks: Iterable[Piece | Calls] = pieces
    if isinstance(workers, Executor):
        tasks = _bundles(pieces)
    elif is_stream(genotypes):  # The iterator may fill the same buffer again.
        tasks = map(Piece.read, pieces)
    shape: tuple[int, ...] = getattr(genotypes, "shape", ())
    total = shape[1] if len(shape) == 2 else None
    given = None if names is None else as_column(names, "names").tolist()
    _check_names(given, total)
    blocks = run_each(
        _Job(replace(data, index=None, event=None), *cohorts(model), drop), tasks, _count, total, workers, progress
    )
    table = np.concatenate([np.empty((0, len(COLUMNS))), *(rows for rows, _ in blocks)])
    flipped = np.concatenate([np.empty(0, bool), *(flags for _, flags in blocks)])
    _check_names(given, len(table))
    labels.check_variants("names", names)
    found = given or labels.names
    return gather(table, flipped, data, rule, tuple(found) if len(found) == len(table) > 0 else None, confidence_level)


def _check_names(names: list[Any] | None, n_variants: int | None) -> None:
    if names is not None and n_variants is not None and len(names) != n_variants:
        raise ValueError(
            f"names has {counted(len(names), 'name')}, but genotypes has {counted(n_variants, 'variant')}. Give one "
            "for each variant."
        )


def _count(task: Piece | Calls) -> int:
    return task.stop - task.start if isinstance(task, Piece) else len(task.flipped)


def _bundles(pieces: Iterator[Piece]) -> Iterator[Calls]:
    held: list[Calls] = []
    for piece in pieces:
        held.append(piece.read())
        if sum(map(_count, held)) >= _REMOTE_VARIANTS or sum(len(calls.doses) for calls in held) >= _REMOTE_CALLS:
            yield join(held)
            held = []
    if held:
        yield join(held)


@dataclass(frozen=True, eq=False)
class _Job:
    data: Observations
    firth: Cohort
    plain: Cohort
    drop: float

    def start(self, signal: Signal) -> Callable[[Piece | Calls], Rows]:
        certain = self.plain.max_leverage == 0  # The covariates predict every outcome.
        scanner = Scanner(self.firth.expansion(), self.plain.expansion(), 0 if certain else self.drop, signal)

        def run(task: Piece | Calls) -> Rows:
            calls = task.read() if isinstance(task, Piece) else task
            rows = scanner.run(*calls[:3])
            unsolved = rows[:, 0] >= STATUSES.index("not_converged")
            for j in np.flatnonzero(unsolved & rows[:, -2:].any(axis=1)).tolist():  # The last two count missing calls.
                if not signal.stop:
                    rows[j, :-2] = self._among_called(*calls.variant(j), signal)[:-2]
            for j in np.flatnonzero(certain & (rows[:, 0] <= STATUSES.index("full_fit"))).tolist():
                if not signal.stop:
                    rows[j, 1:6] = self._ordinary_fit(*calls.variant(j))
            return rows, calls.flipped

        return run

    def _called(self, people: Any, doses: Floats) -> tuple[Model, Floats]:
        """The people who have a call, with the covariates that still vary independently, and their doses."""
        dense = np.zeros(len(self.data.y))
        dense[people] = doses
        called = np.flatnonzero(~np.isnan(dense))
        data, dense = self.data.take_rows(called), dense[called]
        try:
            return Model(Binomial(data), "firth"), dense
        except RedundantColumnError as error:
            return Model(Binomial(data.without_columns(error.partners)), "firth"), dense

    def _ordinary_fit(self, people: Any, doses: Floats) -> list[float]:
        """The estimate, standard error, statistic and limits, where the covariates have many maxima of their own."""
        model, dense = self._called(people, doses)
        data = replace(model.data, X=np.column_stack([dense, model.data.X]), names=("", *model.data.names), terms={})
        fit = estimate(Model(Binomial(data), "firth"), quiet=True)
        variant = fit.model.layout.fixed[1]
        statistic = lr_statistic(fit, fit.refit(variant.held_at(0))[1])
        limits = Profiles(fit).limits(variant, self.drop) if self.drop else [np.nan] * 2
        return [fit.value_of(variant), fit.se_of(variant), statistic, *limits]

    def _among_called(self, people: Any, doses: Floats, signal: Signal) -> Floats:
        model, dense = self._called(people, doses)
        firth, plain = cohorts(model)
        scanner = Scanner(firth.expansion(), plain.expansion(), self.drop, signal)
        people = np.flatnonzero(dense)
        return np.asarray(scanner.run(np.array([0, len(people)], np.intp), people, dense[people])[0])
