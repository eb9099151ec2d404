"""Triage with riskfit, and with what one would otherwise build: MAPIE or crepes over tuned scikit-learn models.

    python scripts/compare_triage.py dataset=table dataset.path=plans.csv dataset.target=gpr_3_3 split.repeats=10

All get the same folds, one row a plan, and a target sensitivity of 1 - alpha. It needs the `peers` extra.
"""

import sys
import warnings

import numpy as np
import pandas as pd
import torch
from crepes import WrapClassifier, WrapRegressor
from mapie.regression import SplitConformalRegressor
from mapie.risk_control import BinaryClassificationController
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import train_test_split
from tabulate import tabulate

from riskfit.data.preprocessing import Preprocessing
from riskfit.experiment.parts import task_of
from riskfit.experiment.pipeline import study
from riskfit.experiment.settings import compose_settings
from riskfit.metrics.figures import decision_figures


def tuned_forest(kind, inputs, target):
    """The leaf size with the best out-of-bag error."""

    def error(forest):
        if kind is RandomForestRegressor:
            return np.mean((forest.oob_prediction_ - target) ** 2)
        return np.mean((forest.oob_decision_function_[:, 1] - target) ** 2)

    forests = (
        kind(200, min_samples_leaf=n, max_features="sqrt", oob_score=True, random_state=0) for n in (1, 3, 8)
    )
    return min((forest.fit(inputs, target) for forest in forests), key=error)


def peers(inputs, measured, new, threshold, level):
    """For each recipe, which of the `new` plans skip."""
    failing = (measured < threshold).astype(int)
    train, held = train_test_split(np.arange(len(inputs)), test_size=0.5, stratify=failing, random_state=0)

    ridge = RidgeCV(np.logspace(-1, 4, 20)).fit(inputs[train], measured[train])
    split = SplitConformalRegressor(ridge, level).conformalize(inputs[held], measured[held])
    yield "MAPIE: split CP, ridge", "none", split.predict_interval(new)[1][:, 0, 0] > threshold

    forest = WrapRegressor(tuned_forest(RandomForestRegressor, inputs, measured))
    forest.calibrate(inputs, measured, oob=True)
    yield (
        "crepes: out-of-bag intervals, forest",
        "none",
        forest.predict_int(new, confidence=level)[:, 0] > threshold,
    )

    logistic = LogisticRegressionCV(cv=3, scoring="roc_auc", max_iter=1000).fit(inputs[train], failing[train])
    recall = BinaryClassificationController(logistic.predict_proba, "recall", level, confidence_level=0.9)
    found = recall.calibrate(inputs[held], failing[held]).best_predict_param is not None
    yield (
        "MAPIE: recall control, logistic",
        "at 90% confidence",
        recall.predict(new) == 0 if found else np.zeros(len(new), bool),
    )

    def class_conditional(model, rows, **options):
        wrapped = WrapClassifier(model)
        wrapped.calibrate(inputs[rows], failing[rows], class_cond=True, seed=0, **options)
        return wrapped.predict_p(new, smoothing=False)[:, 1] <= 1 - level + 1e-9

    yield "crepes: class-conditional, logistic", "yes", class_conditional(logistic, held)
    forest = tuned_forest(RandomForestClassifier, inputs, failing)
    yield (
        "crepes: class-conditional, forest, out of bag",
        "approximate",
        class_conditional(forest, slice(None), oob=True),
    )


def compare(overrides: list[str]) -> str:
    settings = compose_settings(overrides)
    cohort = task_of(settings).load(settings.dataset)
    ours = study(cohort, settings).evaluation.tested
    tested = [ours[["repeat", "skipped", "failing"]].assign(recipe="riskfit", bound="yes")]
    scaling = Preprocessing(compress=True, drop_constant=True, select_below_p=None, balance=False)
    for fold in settings.split.folds(cohort, np.arange(len(cohort)), settings.seed):
        inputs = scaling.fit(cohort.inputs[fold.train], cohort.failing[fold.train]).encode(cohort.inputs)
        given = (
            inputs[fold.train],
            cohort.targets[fold.train],
            inputs[fold.test],
            cohort.threshold,
            1 - settings.alpha,
        )
        for recipe, bound, skipped in peers(*given):
            columns = {"repeat": fold.repeat, "skipped": skipped, "failing": cohort.failing[fold.test]}
            tested.append(pd.DataFrame(columns).assign(recipe=recipe, bound=bound))
    figures = (
        pd.concat(tested)
        .groupby(["recipe", "bound", "repeat"], sort=False)
        .apply(lambda plans: pd.Series(decision_figures(*torch.tensor(plans.to_numpy(bool)).T)))
    )
    cells = figures.groupby(["recipe", "bound"], sort=False).agg(lambda x: f"{x.mean():.2f} ± {x.std():.2f}")
    return f"{cohort.describe()}\n\n{tabulate(cells.reset_index(), 'keys', 'github', showindex=False)}"


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):  # the peers' own
        print(compare(sys.argv[1:]))
