"""A pickle carries a result between processes of one version, and is refused by any other."""

import copy
import dataclasses
import io
import pickle
import sys

import pytest

import rarefit as rf
from every_model import ARM, EVENTS, MODELS

FIT = MODELS["mixed"]()
TABLE = [[0, 5], [4, 2]]
RESULTS = {
    "fit": lambda: FIT,
    "diagnosis": FIT.diagnose,
    "prediction": FIT.predict,
    "fisher": lambda: rf.fisher_exact(TABLE),
    "odds ratio": lambda: rf.odds_ratio(TABLE),
    "its interval": lambda: rf.odds_ratio(TABLE).confidence_interval(),
    "summary": FIT.summary,
    "finding": lambda: rf.Finding("code", "evidence", "step"),
    "test": lambda: FIT.lr_test("x0"),
    "bootstrap": lambda: FIT.bootstrap_test("x0", n_resamples=39),
    "bootstrap interval": lambda: FIT.confidence_interval(method="bootstrap", names="x0", n_resamples=99, rng=0),
    "profile": lambda: FIT.profile("x0"),
    "refits": lambda: FIT.refit(FIT.simulate(3)),
    "scan": lambda: rf.scan(EVENTS, ARM),
    "genes": lambda: rf.collapse_variants(ARM, ["A"]),
}


@pytest.mark.parametrize("make", RESULTS.values(), ids=RESULTS)
def test_only_the_same_version_loads_a_pickle(make, monkeypatch):
    result = make()
    pickles = [pickle.dumps(result, protocol) for protocol in range(pickle.HIGHEST_PROTOCOL + 1)]
    for again in *map(pickle.loads, pickles), copy.copy(result), copy.deepcopy(result):
        assert (type(again), str(again)) == (type(result), str(result))
    monkeypatch.setattr("rarefit._version.__version__", "99.0")
    monkeypatch.delattr(f"{type(result).__module__}.{type(result).__name__}")  # That version has moved the class.
    for saved in pickles:
        with pytest.raises(pickle.UnpicklingError, match=f"rarefit {rf.__version__}, but .* version 99.0"):
            pickle.loads(saved)


def test_a_pickle_loads_where_python_replaces_a_frozen_dataclass_s_hooks(monkeypatch):
    interval = RESULTS["its interval"]()
    monkeypatch.setattr(type(interval), "__getstate__", dataclasses._dataclass_getstate)  # As Python 3.11.2 does.
    monkeypatch.setattr(type(interval), "__setstate__", dataclasses._dataclass_setstate)
    assert str(pickle.loads(pickle.dumps(interval))) == str(interval)


KEEPS_HOOKS = pytest.mark.skipif(sys.version_info < (3, 11, 4), reason="A frozen dataclass's hooks are replaced.")


@pytest.mark.parametrize("name", ["scan", pytest.param("diagnosis", marks=KEEPS_HOOKS)])
def test_a_pickle_without_a_version_is_refused(name):
    result, saved = RESULTS[name](), io.BytesIO()

    class Unstamped(pickle.Pickler):
        def reducer_override(self, value):
            return object.__reduce_ex__(value, 4) if value is result else NotImplemented

    Unstamped(saved).dump(result)
    with pytest.raises(pickle.UnpicklingError, match=r"rarefit 0\.1\.0"):
        pickle.loads(saved.getvalue())
