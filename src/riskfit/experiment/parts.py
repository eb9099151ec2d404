"""From settings to the parts of one run, refusing those that do not fit together."""

from functools import partial
from typing import Any

from riskfit import conformal
from riskfit.component import offer, unwrapped
from riskfit.data.dataset import Dataset
from riskfit.errors import InputError
from riskfit.experiment.settings import Settings
from riskfit.experiment.task import Task
from riskfit.models.risks import FalseNegatives, Miscoverage, Risk
from riskfit.models.scores import Interval, Normalised, Sets
from riskfit.training.difficulty import Difficulty
from riskfit.training.learner import Existing, Learner
from riskfit.training.loop import Objective, StackModule
from riskfit.training.network import NetworkLearner

# Those of `NetworkLearner`'s fields that are no keys under `method`.
TOP_LEVEL = ("epochs", "batch_size", "members", "trainer", "callbacks", "ckpt_path", "folder", "resume")


def _built(settings: Settings, key: str, **offered: Any) -> Any:
    factory = getattr(settings, key)
    if not callable(factory):
        raise InputError(
            f"{key} is a config group. Choose it as {key}=NAME, or in a file by `override /{key}: NAME`."
        )
    return offer(factory, key, **offered)


def task_of(settings: Settings) -> Any:
    task: Task = _built(settings, "task", threshold=settings.threshold, fails=settings.fails)
    if (task.kind == "numbers") != isinstance(settings.method.score, Interval):
        if task.kind == "numbers":
            raise InputError(
                "This method predicts sets of classes. Use task=classification or multilabel, or method=cp or cqr."
            )
        raise InputError(
            "This method predicts a number. Use task=regression or qa, or method=thr, aps, raps, conftr or crt."
        )
    return task


def takes_risk(settings: Settings, task: Task) -> bool:
    """Whether the config's `risk` is of the kind that the method controls."""
    of_skips = getattr(unwrapped(settings.risk).func, "of_skips", True) if callable(settings.risk) else True
    controls = settings.method.controls if task.kind == "numbers" else "coverage"
    return controls in ("any", "skips" if of_skips else "coverage")


def risk_of(settings: Settings, task: Task) -> Risk:
    level: dict[str, Any] = {
        "alpha": settings.alpha,
        "confidence": None if "confidence" in settings.method.calibrator.unused else settings.confidence,
    }
    if task.kind == "numbers":
        level |= {"threshold": settings.threshold, "fails": settings.fails}
    if takes_risk(settings, task):
        risk = _built(settings, "risk", **level)
    elif task.kind == "numbers" and settings.method.controls == "skips":
        raise InputError(
            "This method bounds a risk of skips. Use risk=among_failing, severity or among_skipped, or method=cp."
        )
    else:
        risk = Miscoverage(**level)
    if risk.of_skips and risk.threshold is None:
        raise InputError(
            "This method decides which rows may skip, so it needs a threshold, such as threshold=450 fails=above. "
            "For intervals alone, use method=cp or cqr."
        )
    return FalseNegatives(**level) if task.kind == "labels" and type(risk) is Miscoverage else risk


def score_of(settings: Settings, task: Task) -> Interval | Sets:
    method = settings.method
    if isinstance(method.score, Interval):
        return method.score
    if task.kind == "labels" and not isinstance(method.score, conformal.Thr):
        raise InputError(
            "This score needs probabilities that sum to 1. For several labels a row, use method=thr or crt."
        )
    return Sets(
        score=method.score,
        ambiguity=settings.labels,
        per_class=method.per_class,
        multilabel=task.kind == "labels",
    )


def objective_of(settings: Settings, risk: Risk, dataset: Dataset) -> Objective:
    factory = unwrapped(settings.method.objective)
    if (
        factory.keywords.get("label_smoothing") == 0
    ):  # the set methods' own key, which another objective may lack
        del factory.keywords["label_smoothing"]
    objective = offer(factory, "method.objective", risk=risk, alpha=risk.alpha, classes=dataset.classes)
    if not isinstance(objective, Objective) or isinstance(objective, StackModule) != (
        dataset.classes is None
    ):
        base = "loop.StackModule" if dataset.classes is None else "set_objectives.SetObjective"
        raise InputError(f"For this task, method.objective must extend riskfit.training.{base}.")
    if objective.outputs > 1 and isinstance(settings.method.score, Normalised):
        raise InputError(
            "score=normalised is for one prediction, and quantiles adapt by themselves. Use method=cp."
        )
    return objective


def network_of(settings: Settings) -> NetworkLearner:
    keys = settings.method.model_extra
    if stray := keys.keys() & set(TOP_LEVEL):
        raise InputError(f"There is no setting 'method.{(key := stray.pop())}'. Did you mean '{key}'?")
    return offer(
        partial(NetworkLearner, **keys, **{key: getattr(settings, key) for key in TOP_LEVEL}), "method"
    )


def learner_of(settings: Settings, given: bool = False) -> Learner:
    """`given` says that the dataset holds a model's outputs."""
    method, network = settings.method, network_of(settings)
    learner: Learner = Existing() if given else network
    if method.learner is not None:
        learner = offer(method.learner, "method.learner", network=network, threads=settings.trainer.threads)
    if given and learner.trains:
        raise InputError(
            "This dataset holds a model's outputs, so there is nothing to train on. Use learner=given."
        )
    return Difficulty(learner=learner) if isinstance(method.score, Normalised) else learner
