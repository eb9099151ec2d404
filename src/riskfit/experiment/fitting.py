"""Preprocess and learn: from folds to predictors that still lack their rule."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from riskfit.data.dataset import Dataset
from riskfit.data.features import Features
from riskfit.data.preprocessing import Encoder
from riskfit.data.splits import Fold
from riskfit.errors import InputError
from riskfit.experiment import parts
from riskfit.experiment.folds import Folds
from riskfit.experiment.settings import Settings
from riskfit.models.calibrators import TrainingMean
from riskfit.models.certificate import Certificate
from riskfit.models.fitted import Model
from riskfit.models.predictor import Predictor, shape_of
from riskfit.models.scorer import Scorer, encode
from riskfit.models.trained import Trained
from riskfit.training.learner import Learner, TrainingSet


def fit(dataset: Dataset, folds: Sequence[Folds], settings: Settings) -> Iterator[Trained]:
    """The learner gets all training sets at once, which lets it train them together."""
    task, learner = parts.task_of(settings), parts.learner_of(settings, dataset.given)
    risk, score, method = (
        parts.risk_of(settings, task).for_targets(dataset.targets),
        parts.score_of(settings, task),
        settings.method,
    )
    objective = parts.objective_of(settings, risk, dataset)
    learner.check(objective)

    def training_set(fold: Fold, place: int) -> TrainingSet:
        rows = fold.train if objective.takes_unlabelled else fold.train[dataset.labelled[fold.train]]
        encoder = None
        if isinstance(dataset.inputs, Features):
            features = dataset.inputs[rows]
            encoder = (
                Encoder.unchanged(features)
                if learner.raw
                else method.preprocessing.fit(features, dataset.excess[rows] > 0)
            )
        return TrainingSet(
            dataset=dataset,
            rows=rows,
            encoder=encoder,
            preprocessing=method.preprocessing,
            make_objective=partial(parts.objective_of, settings, risk, dataset),
            risk=risk,
            seed=fold.seed,
            name=f"fold{place}",
            first=place == 0,
            multilabel=task.kind == "labels",
            floor=method.target_floor,
            watched=fold.calibration if isinstance(method.calibrator, TrainingMean) else None,
        )

    def key(fold: Fold) -> tuple[int, int]:
        """Folds that have the same seed and training rows share one model."""
        return fold.seed, hash(fold.train.tobytes())

    distinct = {key(fold): fold for own in folds for fold in own}
    sets = [training_set(fold, place) for place, fold in enumerate(distinct.values())]
    models, current = zip(distinct, sets, learner.fit(sets), strict=True), {}
    for place, own in enumerate(folds):
        while not all(key(fold) in current for fold in own):
            name, data, model = next(models)
            current[name] = _scorer(data, model, learner, settings, average=len(own) > 1)
        scorers = [current[key(fold)] for fold in own]
        current = {
            name: current[name]
            for name in {key(fold) for later in folds[place + 1 :] for fold in later} & current.keys()
        }
        predictor = Predictor(
            scorers=scorers,
            score=score,
            risk=risk,
            rules={},
            certificate=Certificate.void(risk, "it is not calibrated"),
            shape=shape_of(dataset.inputs),
            by=settings.by if dataset.groups is not None else None,
            classes=dataset.classes,
            id_column=dataset.id_column,
            case_column=dataset.case_column,
            exact=list(dataset.exact),
            tabular=dataset.table is not None,
            seed=own[0].seed % 2**31 + place,
        )
        # Each fold draws its own labels and tie-breaks, even from a model that it shares.
        own = [replace(fold, seed=fold.seed + place) for fold in own]
        yield Trained(dataset, own, predictor, getattr(scorers[0].model, "mean_margins", None))


def _scorer(data: TrainingSet, model: Model, learner: Learner, settings: Settings, average: bool) -> Scorer:
    method, inputs, numbers = settings.method, data.dataset.inputs, data.dataset.classes is None
    scorer = Scorer(
        data.encoder, model, *learner.units(data), average=numbers and (average or method.ensemble == "mean")
    )
    if method.guard is None or not numbers or learner.raw:
        return scorer
    if not isinstance(inputs, Features):
        raise InputError("method.guard is for tables. Set method.guard=null.")
    guard = method.guard.fit(inputs[data.rows], data.encoder, encode(data.encoder, inputs[data.rows]))
    return replace(scorer, guard=guard, caution=data.risk.sign * data.scale)
