import numpy as np
import pytest
import torch
from sklearn import (
    calibration,
    compose,
    decomposition,
    ensemble,
    feature_selection,
    gaussian_process,
    linear_model,
    model_selection,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
)
from sklearn.pipeline import make_pipeline

from riskfit import load
from riskfit.errors import InputError
from riskfit.experiment.pipeline import study
from riskfit.models.fitted import Estimators
from riskfit.models.saving import Archive

OWN = """
import threading
from sklearn.linear_model import Ridge

class Mine(Ridge):
    pass

class Locked(Ridge):
    def fit(self, inputs, targets):
        self.lock_ = threading.Lock()
        return super().fit(inputs, targets)
"""
ridge = linear_model.Ridge()
COMMON = [
    linear_model.LassoCV(cv=2),
    linear_model.SGDRegressor(),
    linear_model.PoissonRegressor(),
    ensemble.RandomForestRegressor(3),
    ensemble.GradientBoostingRegressor(n_estimators=3),
    ensemble.GradientBoostingRegressor(n_estimators=3, loss="quantile"),
    ensemble.GradientBoostingClassifier(n_estimators=3),
    ensemble.HistGradientBoostingRegressor(max_iter=3, loss="quantile", quantile=0.1),
    ensemble.HistGradientBoostingClassifier(max_iter=3),
    ensemble.StackingRegressor([("a", ridge), ("b", svm.SVR())], cv=2),
    neighbors.KNeighborsRegressor(p=1),
    neural_network.MLPRegressor(hidden_layer_sizes=[3], max_iter=2, solver="sgd"),
    gaussian_process.GaussianProcessRegressor(gaussian_process.kernels.Matern() + 1, optimizer=None),
    naive_bayes.GaussianNB(),
    calibration.CalibratedClassifierCV(svm.SVC(), cv=2),
    model_selection.GridSearchCV(ridge, {"alpha": [1, 2]}, cv=model_selection.KFold(2), scoring="r2"),
    compose.TransformedTargetRegressor(ridge, func=np.log1p, inverse_func=np.expm1),
    make_pipeline(preprocessing.PolynomialFeatures(), decomposition.PCA(2), ridge),
    make_pipeline(feature_selection.SelectKBest(feature_selection.f_regression, k=2), ridge),
    make_pipeline(
        compose.make_column_transformer((preprocessing.QuantileTransformer(n_quantiles=9), [0])), ridge
    ),
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("estimator", COMMON, ids=lambda estimator: type(estimator).__name__)
def test_common_estimators_load_without_consent(estimator):
    inputs = torch.rand(60, 3, generator=torch.Generator().manual_seed(0)).double()
    classes = 2 if hasattr(estimator, "predict_proba") else None
    model = Estimators([estimator.fit(inputs.numpy(), 1 * (inputs[:, 0] > 0.5).numpy())], classes)
    archive = Archive()
    assert torch.equal(archive.unpack(archive.pack(model))(inputs), model(inputs))


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    (tmp_path / "own_estimators.py").write_text(OWN, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("RISKFIT_TRUST", raising=False)
    return "method.learner.estimator._target_=own_estimators."


def test_a_class_of_ones_own_needs_consent(prepare, rows, tmp_path, own_module):
    predictor = study(*prepare("sklearn", "cp", own_module + "Mine")).predictor
    predictor.save(tmp_path / "model")
    with pytest.raises(InputError, match=r"own_estimators\.Mine.*--trust"):
        load(tmp_path / "model")
    assert load(tmp_path / "model", trust=True).predict(rows[0]).equals(predictor.predict(rows[0]))


def test_a_model_that_cannot_be_saved_draws_a_warning(riskfit, rows, tmp_path, own_module):
    words = ["task=regression", "method=cp", "dataset=table", f"dataset.path={rows[1]}", "dataset.target=y"]
    done = riskfit(
        "train", *words, own_module + "Locked", "tracking=null", "split.repeats=1", "hydra.run.dir=run"
    )
    assert done.returncode == 0 and "cannot be saved" in done.stderr
    assert (tmp_path / "run/metrics.json").is_file() and not (tmp_path / "run/model").exists()
