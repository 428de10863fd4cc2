"""The cost of reports, predictions and plots, each as a multiple of the fit that it describes."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

import rarefit as rf
import workloads
from harness import best_times, cost


def rendered(plot, *arguments):
    figure = Figure(layout="constrained")
    plot(*arguments, ax=figure.subplots())
    figure.draw_without_rendering()


def calls(fit, seed):
    """Without calibration, which summaries.py times."""
    test = fit.test("x0", n_resamples=199, double=False, rng=seed)
    grid = np.outer(np.linspace(-2, 2, 50), np.eye(len(fit._estimate.model.data.names))[1])
    return {
        "summary": lambda: str(fit.summary(method="profile")),
        "to_frame": partial(fit.to_frame, method="profile"),
        "notebook HTML": fit._repr_html_,
        "methods": partial(fit.methods, interval="profile"),
        "predict with intervals": lambda: fit.predict(kind="typical").low,
        "predict by cluster with intervals": lambda: fit.predict(kind="cluster").low,
        "predict for the population with intervals": lambda: fit.predict(kind="population").low,
        "random_effects": fit.random_effects,
        "forest plot": partial(rendered, partial(rf.plot.forest, method="profile"), fit),
        "profile plot": partial(rendered, rf.plot.profile, fit, "x0"),
        "bootstrap plot": partial(rendered, rf.plot.bootstrap, test),
        "events plot": partial(rendered, rf.plot.events, fit),
        "proportions plot": partial(rendered, rf.plot.proportions, fit, "x1"),
        "probabilities plot": partial(rendered, rf.plot.probabilities, fit.predict(grid), grid[:, 1]),
    }


def measure(call, one_fit):
    return cost(*best_times(call, one_fit, seconds=0.5), "one fit", None)


def cases(seed):
    for workload, model in (workloads.multicentre, rf.logistic), (workloads.ratings, rf.ordinal):
        data = workload(seed)
        one_fit = partial(model, data.y, data.X, groups=data.groups)
        for name, call in calls(one_fit(), seed).items():
            yield f"{name}, {workload.__name__}", partial(measure, call, one_fit)
