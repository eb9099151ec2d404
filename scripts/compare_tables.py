"""riskfit beside crepes and MAPIE, on the same folds of the same tables.

    python scripts/compare_tables.py --public FOLDER [--method certified cqr] [--learner auto peers] [--set KEY=VALUE]
    python scripts/compare_tables.py --simulated SEED ...

FOLDER holds the four public tables of docs/regression-results.md. The peers come with riskfit's `peers` extra, and
use scikit-learn's default models. Widths are over the mean absolute target.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from simulated_tables import problems
from sklearn import ensemble
from sklearn.model_selection import train_test_split

from riskfit.experiment import folds, parts
from riskfit.experiment.pipeline import study
from riskfit.experiment.settings import compose_settings

PUBLIC = {
    "concrete": ["dataset.target=strength", "threshold=18"],
    "bike": ["dataset.target=count", "threshold=450", "fails=above", "dataset.drop=[datetime]"],
    "protein": ["dataset.target=RMSD", "threshold=17.5", "fails=above"],
    "wine": ["dataset.target=quality", "threshold=5"],
}


def simulated(seed, folder):
    for name, inputs, targets, share, side in problems(seed):
        pd.DataFrame(inputs).add_prefix("x").assign(y=targets).to_csv(folder / f"{name}.csv", index=False)
        threshold = np.quantile(targets, share if side == "below" else 1 - share)
        yield name, ["dataset.target=y", f"threshold={threshold}", f"fails={side}"]


def with_crepes(recipe, inputs, dataset, fold, alpha):
    """A row is skipped if its class-conditional set lacks "fails". Boosting calibrates on half of the rows."""
    from crepes import WrapClassifier

    rows, failing, seed = np.r_[fold.train, fold.calibration], dataset.failing.astype(int), fold.seed % 2**31
    if recipe == "forest":
        model = WrapClassifier(ensemble.RandomForestClassifier(oob_score=True, random_state=seed))
        train = held = rows
    else:
        model = WrapClassifier(ensemble.HistGradientBoostingClassifier(random_state=seed))
        train, held = train_test_split(rows, test_size=0.5, stratify=failing[rows], random_state=seed)
    model.fit(inputs[train], failing[train])
    model.calibrate(inputs[held], failing[held], oob=recipe == "forest", class_cond=True, seed=seed)
    skipped, fails = model.predict_p(inputs[fold.test])[:, 1] <= alpha, dataset.failing[fold.test]
    return {"kept": 1 - skipped[fails].mean(), "figure": skipped[~fails].mean()}


def with_mapie(recipe, inputs, dataset, fold, alpha):
    """On the very rows that riskfit trains and calibrates on."""
    from mapie.regression import ConformalizedQuantileRegressor, SplitConformalRegressor

    targets, loss = dataset.targets, {"split": "squared_error", "cqr": "quantile"}[recipe]
    model = ensemble.HistGradientBoostingRegressor(loss=loss, random_state=fold.seed % 2**31)
    kind = SplitConformalRegressor if recipe == "split" else ConformalizedQuantileRegressor
    model = kind(model, confidence_level=1 - alpha, prefit=False).fit(inputs[fold.train], targets[fold.train])
    model.conformalize(inputs[fold.calibration], targets[fold.calibration])
    lower, upper = model.predict_interval(inputs[fold.test])[1][..., 0].T
    covered = (lower <= targets[fold.test]) & (targets[fold.test] <= upper)
    return {"kept": covered.mean(), "figure": (upper - lower).mean() / np.abs(targets).mean()}


def compare(overrides, learner):
    """For each contender, its sensitivity or coverage (`kept`), its specificity or width, and its CPU seconds."""
    settings = compose_settings([*overrides, *([] if learner == "peers" else [f"learner={learner}"])])
    task = parts.task_of(settings)
    risk, dataset, start = parts.risk_of(settings, task), task.load(settings.dataset), time.process_time()
    if learner != "peers":
        found = study(dataset, settings).metrics
        size = np.abs(dataset.targets).mean()
        kept, figure = ("sensitivity", "specificity") if risk.of_skips else ("coverage", "width")
        figure = found[figure] / (1 if risk.of_skips else size)
        yield learner, {"kept": found[kept], "figure": figure, "seconds": time.process_time() - start}
        return
    inputs = settings.method.preprocessing.fit(dataset.inputs, dataset.failing).encode(dataset.inputs)
    peer, recipes = (with_crepes, ["boosting", "forest"]) if risk.of_skips else (with_mapie, ["split", "cqr"])
    same = folds.folds_of(dataset, settings, risk, np.empty(0, int))
    for recipe in recipes:
        start = time.process_time()
        found = pd.DataFrame(peer(recipe, inputs, dataset, fold, risk.alpha) for (fold,) in same).mean()
        name = f"{peer.__name__.removeprefix('with_')} {recipe}"
        yield name, {**found, "seconds": time.process_time() - start}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--public", type=Path, metavar="FOLDER")
    source.add_argument("--simulated", type=int, metavar="SEED")
    parser.add_argument("--method", nargs="+", default=["certified", "cqr"])
    parser.add_argument("--learner", nargs="+", default=["auto", "peers"])
    parser.add_argument("--only", nargs="+", metavar="TABLE")
    parser.add_argument("--set", nargs="+", default=[], metavar="OVERRIDE")
    options = parser.parse_args()
    logging.disable(logging.INFO)  # MAPIE remarks on each crossing of its quantiles
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.public or Path(scratch)
        tables = PUBLIC if options.public else dict(simulated(options.simulated, folder))
        for method in options.method:
            found = {}
            for table in options.only or tables:
                path = (folder / f"{table}.csv").as_posix()
                own = [w for w in tables[table] if method not in ("cp", "cqr") or w.startswith("dataset")]
                words = [
                    "task=regression",
                    "dataset=table",
                    f"dataset.path='{path}'",
                    f"method={method}",
                    *own,
                ]
                for learner in options.learner:
                    found |= {(table, name): row for name, row in compare(words + options.set, learner)}
            frame = pd.DataFrame(found).T.unstack(sort=False)
            frame.loc["mean"] = frame.mean()
            print(f"\n{method}", *options.set, f"\n{frame.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
