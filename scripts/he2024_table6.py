"""Table 6 of He et al. 2024: four models on all features, against the network on t-test-selected ones.

    python scripts/he2024_table6.py [overrides of riskfit train]

A plan skips when its prediction is above 99.99, and fails below 95. The paper uses its second period, and so
does this script where the table has a `period` column.
"""

import sys

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import ElasticNetCV, LassoCV
from tabulate import tabulate

from riskfit.clinic.cohort import Cohort
from riskfit.errors import InputError
from riskfit.experiment.parts import task_of
from riskfit.experiment.pipeline import study
from riskfit.experiment.settings import compose_settings
from riskfit.metrics.figures import decision_figures

SKIP_ABOVE = 99.99
MODELS = {
    "random forest": RandomForestRegressor(random_state=0),
    "elastic net": ElasticNetCV(max_iter=20_000, tol=1e-3),
    "lasso": LassoCV(max_iter=20_000, tol=1e-3),
}


def table6(overrides: list[str]) -> str:
    paper = ["experiment=he2024", "method=base", *overrides]
    settings, everything = (
        compose_settings(paper),
        compose_settings([*paper, "method.preprocessing.select_below_p=null"]),
    )
    cohort = task_of(settings).load(settings.dataset)
    if cohort.table.has("period"):
        cohort = Cohort.from_table(
            cohort.table.take(cohort.text("period") == "2"), cohort.roles, cohort.threshold
        )
    networks = {
        "network": study(cohort, everything).evaluation.tests,
        "network, selected": study(cohort, settings).evaluation.tests,
    }

    tested = []
    preprocessing = everything.method.preprocessing
    for index, fold in enumerate(test.fold for test in networks["network"]):
        failing = cohort.failing[fold.train]  # the other models get the network's rows, scaling and balancing
        train = fold.train[preprocessing.sample(failing)]
        inputs = preprocessing.fit(cohort.inputs[fold.train], failing).encode(cohort.inputs)
        predicted = {
            name: model.fit(inputs[train], cohort.targets[train]).predict(inputs[fold.test])
            for name, model in MODELS.items()
        }
        for name, folds in networks.items():
            predicted[name] = folds[index].prediction.predicted
        for name, values in predicted.items():
            figures = decision_figures(
                torch.tensor(values > SKIP_ABOVE), torch.tensor(cohort.failing[fold.test])
            )
            tested.append(
                {"model": name, **figures, "MSE": np.mean((values - cohort.targets[fold.test]) ** 2)}
            )
    cells = pd.DataFrame(tested).groupby("model", sort=False).agg(lambda x: f"{x.mean():.2f} ± {x.std():.2f}")
    return f"{cohort.describe()}\n\n{tabulate(cells, 'keys', 'github')}"


if __name__ == "__main__":
    try:
        print(table6(sys.argv[1:]))
    except InputError as error:
        sys.exit(f"error: {error}")
