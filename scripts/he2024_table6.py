"""Table 6 of He et al. 2024: four models on all features, against the network on t-test-selected ones.

    python scripts/he2024_table6.py [overrides of riskfit train]

A plan skips when its prediction is above 99.99, and fails below 95. The paper uses its second period, and so
does this script where the table has a `period` column. It needs scikit-learn.
"""

import sys

import numpy as np
import pandas as pd
import torch
from riskfit.experiment.intervals import study
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import ElasticNetCV, LassoCV
from tabulate import tabulate

from riskfit.clinic.cohort import Cohort
from riskfit.errors import InputError
from riskfit.experiment.settings import compose_settings
from riskfit.metrics.triage import decision_figures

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
    cohort = settings.dataset.cohort(settings.threshold)
    if cohort.table.has("period"):
        cohort = Cohort.from_table(
            cohort.table.take(cohort.text("period") == "2"), cohort.roles, cohort.threshold
        )
    networks = {
        "network": study(cohort, everything).folds,
        "network, selected": study(cohort, settings).folds,
    }

    tested = []
    for index, fold in enumerate(settings.split.folds(cohort, settings.seed)):
        fitted = networks["network"][index]  # the other models get its rows, scaling and balancing
        train = fitted.parts.train[settings.method.preprocessing.sample(cohort.failing[fitted.parts.train])]
        inputs = fitted.predictor.scorer.encoder.encode(cohort.inputs)
        predicted = {
            name: model.fit(inputs[train], cohort.targets[train]).predict(inputs[fold.test])
            for name, model in MODELS.items()
        }
        for name, folds in networks.items():
            predicted[name] = folds[index].predictor.assess(cohort.inputs[fold.test]).predicted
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
