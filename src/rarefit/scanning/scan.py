"""Run a scan: read blocks of genotypes, share them among workers, and gather the rows."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rarefit._kernels.core.workspace import Signal
from rarefit._kernels.scan.variants import STATUSES, Scanner
from rarefit._messages import counted, show
from rarefit._types import Floats
from rarefit.common.chi_square import critical_value
from rarefit.data.columns import as_column, is_number
from rarefit.data.observations import Observations
from rarefit.inference.asymptotic import lr_statistic
from rarefit.inference.profiles import Profiles
from rarefit.models.design import RedundantColumnError
from rarefit.models.estimation import estimate
from rarefit.models.families.binomial import Binomial
from rarefit.models.model import Model
from rarefit.runtime.parallel import Progress, Workers, run_each
from rarefit.scanning.calls import Calls, Sample
from rarefit.scanning.cohort import Cohort, cohorts
from rarefit.scanning.genotypes import Labels, Piece, is_stream, split
from rarefit.scanning.outcomes import Outcome, read_outcomes
from rarefit.scanning.pvalues import Rule
from rarefit.scanning.result import Rows, Scan, gather, tally_untested
from rarefit.scanning.sums import rescale, scan_sums

# Every task sent to an executor carries the cohort, so it must be long enough to repay that.
_REMOTE_VARIANTS, _REMOTE_CALLS = 4096, 2**21


def scan(
    y: Any,
    genotypes: Any,
    covariates: Any = None,
    *,
    offset: Any = None,
    min_count: float = 1,
    names: ArrayLike | None = None,
    event: Hashable | None = None,
    missing_code: float | None = None,
    two_sided: str = "distance",
    midp: bool = False,
    confidence_level: float | None = None,
    workers: Workers = 1,
    progress: Progress = None,
) -> Any:
    """Test each variant against a binary outcome, adjusted for covariates.

    Parameters
    ----------
    y : array_like of shape (people,) or (people, outcomes)
        Whether each person is a case. Several outcomes are scanned in one pass, and each may have missing values.
    genotypes : Plink, array_like, sparse matrix or iterator of those, of shape (people, variants)
        Carrier flags, allele counts or dosages, from 0 to 2. A person whose call is NaN, masked, or -127 in int8 is
        left out of that variant.
    covariates : array_like or data frame of shape (people, k), optional
        Numeric columns, without an intercept. A batch or centre needs a 0/1 column for each level but one.
    offset : array_like, or mapping or data frame of those, optional
        Added to each person's log odds, such as a polygenic prediction. With `read_plink`, there may be one for each
        chromosome, under its name.
    min_count : float
        A variant with fewer copies of its rarer allele is counted but not tested. At 1, every variant is tested, even
        if its dosages add up to less.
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
    Scan, or dict of Scan
        For several outcomes, one under the name or number of each column of ``y``.

    Notes
    -----
    People are paired by position, so any pandas indexes must be equal; that of `read_plink` is the IIDs. Covariates and
    a lone ``y`` may have no missing values, and no call is imputed. No result depends on the workers or on how the
    variants are split into blocks.

    An array or memory map is read a few columns at a time, and a sparse matrix with compressed columns is fastest. Each
    block of an iterator holds every person, and may reuse one buffer. A variant with no dose above 1 is read as a flag,
    and is never flipped to its rarer allele.

    After one fit to the covariates, a rare variant's time depends on its carriers and missing calls, and not on the
    number of people. A common variant or an unrounded dosage takes a few quick passes over everyone. A full fit takes
    about ten times as long. It is used for unrounded dosages when under two cases are expected among the carriers; for
    rare variants with 150 or more covariates; and often when there are only a few dozen cases, or the missing calls
    include many of them.
    """
    outcomes, index = read_outcomes(y, covariates, offset, genotypes, event)
    source = next((name for name, each in (("y", y), ("covariates", covariates)) if hasattr(each, "iloc")), "offset")
    return scan_outcomes(
        outcomes,
        genotypes,
        len(next(iter(outcomes.values())).everyone.y),
        Labels() if index is None else Labels(source, index),
        min_count=min_count,
        names=names,
        missing_code=missing_code,
        two_sided=two_sided,
        midp=midp,
        confidence_level=confidence_level,
        workers=workers,
        progress=progress,
    )


def scan_outcomes(
    outcomes: Mapping[Hashable, Outcome],
    genotypes: Any,
    n_people: int,
    labels: Labels,
    *,
    min_count: float = 1,
    names: ArrayLike | None = None,
    missing_code: float | None = None,
    two_sided: str = "distance",
    midp: bool = False,
    confidence_level: float | None = None,
    workers: Workers = 1,
    progress: Progress = None,
) -> Scan | dict[Hashable, Scan]:
    """Scan them all in one pass over the genotypes. An outcome whose key is None is the only one."""
    rule = Rule(two_sided, midp)
    if not (is_number(min_count) and min_count >= 0):
        raise ValueError(f"min_count must be a number of copies, 0 or more, not {show(min_count)}.")
    drop = 0.0 if confidence_level is None else critical_value(confidence_level) / 2
    shape: tuple[int, ...] = getattr(genotypes, "shape", ())
    total = shape[1] if len(shape) == 2 else None
    given = None if names is None else as_column(names, "names").tolist()
    _check_names(given, total)
    samples = [outcome.sample(n_people) for outcome in outcomes.values()]
    by_chromosome = any(outcome.offsets for outcome in outcomes.values())

    def tasks() -> Iterator[_Task]:
        """A chromosome's fits are made as it is reached, so that few are held at once."""
        pieces = split(genotypes, n_people, missing_code, labels)
        for chromosome, run in groupby(pieces, lambda piece: piece.chromosome if by_chromosome else None):
            models = (outcome.model(chromosome) for outcome in outcomes.values())
            jobs = tuple(_Job(model.data, *cohorts(model), drop) for model in models)
            if isinstance(workers, Executor):
                yield from (_Task(jobs, bundle) for bundle in _bundles(run))
            else:  # An iterator may fill the same buffer again.
                yield from (_Task(jobs, [piece.loaded() if is_stream(genotypes) else piece]) for piece in run)

    least = float(min_count) if min_count > 1 else 0.0  # Small dosages may add up to less than one copy.
    done = run_each(_Pass(samples, least), tasks(), lambda task: _count(task.pieces), total, workers, progress)
    blocks = [block for each in done for block in each]
    n_variants = sum(len(block[0].flipped) for block in blocks)
    _check_names(given, n_variants)
    labels.check_variants("names", names)
    found = given or labels.names
    about = labels.descriptions(n_variants) | {"names": tuple(found) if len(found) == n_variants > 0 else None}
    scans = {
        key: gather([block[k] for block in blocks], outcome, rule, confidence_level=confidence_level, **about)
        for k, (key, outcome) in enumerate(outcomes.items())
    }
    return scans.get(None, scans)


def _check_names(names: list[Any] | None, n_variants: int | None) -> None:
    if names is not None and n_variants is not None and len(names) != n_variants:
        raise ValueError(
            f"names has {counted(len(names), 'name')}, but genotypes has {counted(n_variants, 'variant')}. Give one "
            "for each variant."
        )


def _count(pieces: Iterable[Piece]) -> int:
    return sum(piece.stop - piece.start for piece in pieces)


def _bundles(pieces: Iterator[Piece]) -> Iterator[list[Piece]]:
    held: list[Piece] = []
    n_variants = n_calls = 0
    for piece in pieces:
        held.append(loaded := piece.loaded())
        n_variants += piece.stop - piece.start
        n_calls += 0 if loaded is piece else len(loaded.entries().doses)
        if n_variants >= _REMOTE_VARIANTS or n_calls >= _REMOTE_CALLS:
            yield held
            held, n_variants, n_calls = [], 0, 0
    if held:
        yield held


class _Task(NamedTuple):
    jobs: tuple["_Job", ...]  # One for each outcome.
    pieces: list[Piece]


class _Pass(NamedTuple):
    """Reads each piece once, and tests it against every outcome, among that outcome's sample of the people."""

    samples: list[Sample]
    min_count: float

    def start(self, signal: Signal) -> Callable[[_Task], list[list[Rows]]]:
        started: dict[_Job, Callable[[Calls], Floats]] = {}

        def test(job: _Job, sample: Sample, piece: Piece, entries: Calls) -> Rows:
            calls, counts = sample.with_ploidy(piece.copies).rarer(entries, flip=piece.least_carried is None)
            if piece.least_carried is not None:
                return scan_sums(started[job], calls, piece.least_carried, job.plain, self.min_count)
            skipped = (counts[:, 0] < self.min_count) & (counts[:, 0] > 0)
            table = started[job](calls.without(skipped) if skipped.any() else calls)
            if skipped.any():
                tally_untested(table, calls.without(~skipped), skipped, job.data.y)
            if piece.copies is not None and piece.chromosome != "X":  # Everyone's one copy is stored as 2.
                rescale(table, 0.5)
            return Rows(table, calls.flipped, counts, skipped)

        def run(task: _Task) -> list[list[Rows]]:
            if task.jobs[0] not in started:
                started.clear()
                started.update({job: job.start(signal) for job in task.jobs})
            pairs, blocks = list(zip(task.jobs, self.samples, strict=True)), []
            for piece in task.pieces:
                calls = piece.entries()
                blocks.append([test(job, sample, piece, calls) for job, sample in pairs])
            return blocks

        return run


@dataclass(frozen=True, eq=False)
class _Job:
    data: Observations
    firth: Cohort
    plain: Cohort
    drop: float

    def start(self, signal: Signal) -> Callable[[Calls], Floats]:
        certain = self.plain.max_leverage == 0  # The covariates predict every outcome.
        scanner = Scanner(self.firth.expansion(), self.plain.expansion(), 0 if certain else self.drop, signal)

        def run(calls: Calls) -> Floats:
            rows = scanner.run(*calls[:3])
            unsolved = rows[:, 0] >= STATUSES.index("not_converged")
            for j in np.flatnonzero(unsolved & rows[:, -2:].any(axis=1)).tolist():  # The last two count missing calls.
                if not signal.stop:
                    rows[j, :-2] = self._among_called(*calls.variant(j), signal)[:-2]
            for j in np.flatnonzero(certain & (rows[:, 0] <= STATUSES.index("full_fit"))).tolist():
                if not signal.stop:
                    rows[j, 1:6] = self._ordinary_fit(*calls.variant(j))
            return rows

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
