"""Calibration by group, by weight, across folds and for false negatives, beside the peer that has each."""

import warnings
from collections.abc import Iterator

import numpy as np
import torch
from benchmarks import torchcp_peer
from benchmarks.harness import Job
from crepes import ConformalRegressor
from mapie.regression import CrossConformalRegressor
from mapie.risk_control import MultiLabelClassificationController
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.model_selection import PredefinedSplit

from riskfit import conformal

torchcp_peer.make_importable()

from torchcp.classification.predictor import WeightedPredictor  # noqa: E402
from torchcp.classification.score import LAC  # noqa: E402

ALPHA = 0.125  # exact as a float, so that the peers' rounding takes the same rank
FOLDS = 10


def _by_group(rows: int) -> Job:
    rng = np.random.default_rng(0)
    (groups, new_groups), (predicted, new) = rng.integers(10, size=(2, rows)), rng.normal(size=(2, rows))
    measured = rng.normal(predicted, 1 + groups)

    def crepes():
        regressor = ConformalRegressor().fit(measured - predicted, bins=groups)
        return regressor.predict_int(new, bins=new_groups, confidence=1 - ALPHA)

    def ours():
        margins = conformal.split_margin(predicted, measured, ALPHA, by=groups, test_by=new_groups)
        return conformal.split_interval(new, margins)

    return Job(f"split CP in 10 groups, {rows:,} rows", ours, {"crepes": crepes}, _same_ends)


def _same_ends(ours, theirs) -> bool:
    return np.allclose(np.column_stack(ours)[: len(theirs)], theirs.reshape(-1, 2), rtol=0, atol=1e-9)


def _title(name: str, rows: int, tested: int) -> str:
    return f"{name}, {rows:,} rows" + (
        f" (the peer predicts {tested:,}; its time is scaled up, not its memory)" if tested < rows else ""
    )


class Shifted(RegressorMixin, BaseEstimator):
    """A model that costs next to nothing, and differs from fold to fold."""

    def fit(self, inputs, target):
        self.offset_ = np.mean(target - inputs[:, 0]) + np.sin(target.sum()) / 5
        return self

    def predict(self, inputs):
        return inputs[:, 0] + self.offset_


def _cross(rows: int, tested: int) -> Job:
    """MAPIE holds test rows times calibration rows, so it predicts only `tested`. Its fit is not timed."""
    rng = np.random.default_rng(0)
    (inputs, new), folds = rng.normal(size=(2, rows, 1)), np.arange(rows) % FOLDS
    target = rng.normal(inputs[:, 0])
    peer = CrossConformalRegressor(Shifted(), 1 - ALPHA, cv=PredefinedSplit(folds)).fit_conformalize(
        inputs, target
    )
    models = [Shifted().fit(inputs[folds != fold], target[folds != fold]) for fold in range(FOLDS)]
    scores = abs(target - np.choose(folds, [model.predict(inputs) for model in models]))

    def ours():
        predicted = np.array([model.predict(new) for model in models])
        return conformal.cross_interval(predicted, predicted, scores, folds, ALPHA)

    def agree(ends, theirs) -> bool:
        """MAPIE interpolates the rank, so allow the gap between neighbouring scores."""
        return np.allclose(np.column_stack(ends)[:tested], theirs.reshape(-1, 2), rtol=0, atol=60 / rows)

    peers = {"MAPIE": lambda: peer.predict_interval(new[:tested], aggregate_point_predictions=None)[1]}
    return Job(_title(f"CV+ in {FOLDS} folds", rows, tested), ours, peers, agree, {"MAPIE": tested / rows})


def _multilabel(rows: int, tested: int) -> Job:
    """MAPIE loops over rows and lambdas in Python, so it gets `tested` rows, which both are compared on."""
    rng = np.random.default_rng(0)
    chances, new = rng.random((2, rows, 10))
    truth = rng.random(chances.shape) < chances
    truth[:, 0] |= ~truth.any(1)  # MAPIE refuses a row with no label

    def mapie():
        controller = MultiLabelClassificationController(
            lambda given: given, method="crc", target_level=1 - ALPHA
        )
        controller.calibrate(chances[:tested], truth[:tested].astype(int)).predict(new[:tested])
        return controller.best_predict_param[0]

    def ours():
        return new >= conformal.false_negative_cutoff(chances, truth, ALPHA).item()

    def agree(_, theirs) -> bool:
        """MAPIE's cut-off is the exact one, rounded down to its grid."""
        return 0 <= conformal.false_negative_cutoff(chances[:tested], truth[:tested], ALPHA) - theirs <= 0.01

    title = _title("false negatives of 10 labels", rows, tested).replace("predicts", "takes")
    return Job(title, ours, {"MAPIE": mapie}, agree, {"MAPIE": tested / rows})


def _weighted(rows: int, tested: int) -> Job:
    """TorchCP holds test rows times calibration rows, so it predicts only `tested`. Its calibration is not timed."""
    torch.manual_seed(0)
    seen, new = (2 * torch.randn(2, rows, 10)).softmax(2)
    labels, weights = seen.multinomial(1)[:, 0], (3 * seen[:, 0]).exp()
    peer = WeightedPredictor(
        LAC("identity"), torch.nn.Identity(), image_encoder=torch.nn.Identity(), device="cpu"
    )
    peer.calculate_threshold(seen, labels, ALPHA)
    # Its own `evaluate` sorts the weights by their value, which parts them from their scores.
    peer.w_sorted, peer.IW = weights[peer.scores[:-1].argsort()], lambda given: (3 * given[:, 0]).exp()

    def ours():
        return conformal.calibrate_sets(seen, labels, ALPHA, weights=weights).predict(
            new, weights=peer.IW(new)
        )

    def agree(sets, theirs) -> bool:
        """TorchCP sums in single precision, which may move a threshold by a few scores."""
        return (sets[:tested] != theirs.reshape(tested, -1).bool()).float().mean() <= 1e-3

    peers = {"TorchCP": lambda: peer.predict(new[:tested])}
    return Job(
        _title("weighted sets of 10 classes", rows, tested), ours, peers, agree, {"TorchCP": tested / rows}
    )


def jobs() -> Iterator[Job]:
    with warnings.catch_warnings(action="ignore"):
        yield from (_by_group(rows) for rows in (1_000, 1_000_000))
        for job, rows, tested in (
            (_cross, 100_000, 200),
            (_multilabel, 1_000_000, 2_000),
            (_weighted, 1_000_000, 50),
        ):
            yield job(1_000, 1_000)
            yield job(rows, tested)
