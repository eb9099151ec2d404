"""Which settings change nothing in a run, so that typing one is refused and never ignored."""

from riskfit import conformal
from riskfit.component import unwrapped
from riskfit.data.task import Columns
from riskfit.experiment import parts
from riskfit.experiment.settings import Settings
from riskfit.models.networks import mlp
from riskfit.models.risks import AmongSkipped
from riskfit.training.network import NetworkLearner


def unused_keys(settings: Settings) -> dict[str, str]:
    method, task, learner = settings.method, parts.task_of(settings), parts.learner_of(settings)
    found: dict[str, str] = {}

    def unless(used: object, why: str, *keys: str) -> None:
        found.update({} if used else dict.fromkeys(keys, why))

    risk = unwrapped(settings.risk).func if callable(settings.risk) else None
    numbers, objective = task.kind == "numbers", unwrapped(method.objective).func
    unless(
        numbers,
        "sets of classes have no threshold",
        "threshold",
        "fails",
        "method.target_floor",
        "method.guard",
        "method.ensemble",
    )
    unless(
        numbers,
        "it is for a numeric target",
        "method.standardize",
        "method.preprocessing.balance",
        "method.preprocessing.select_below_p",
    )
    unless(task.kind == "classes", "only classes have ambiguous labels", "labels")
    unless(
        not numbers or settings.threshold is not None,
        "there is no threshold",
        "fails",
        "method.target_floor",
        "method.preprocessing.balance",
    )
    unless(
        parts.takes_risk(settings, task),
        "this method bounds how often the truth is left out, and no risk of skips",
        "risk",
    )
    unless(
        False,
        f"calibration by {type(method.calibrator).__name__} has no use for it",
        *method.calibrator.unused,
    )
    unless(
        not isinstance(settings.labels, conformal.ApproximateECDF),
        "the ECDF correction has labels.delta in its place",
        "confidence",
    )
    unless(getattr(objective, "calibrates", False), "this objective has no calibration step", "method.watch")
    unless(
        getattr(objective, "takes_unlabelled", False),
        "only ConfTr learns from rows without a label",
        "dataset.unlabelled",
    )

    unless(
        not numbers,
        "it is for sets of classes",
        "method.per_class",
        "method.groups",
        "method.calibration_share",
    )
    unless(not isinstance(settings.dataset, Columns), "a table has one label a row", "labels")
    unless(
        risk is not AmongSkipped,
        "risk=among_skipped has no largest score to fall back on",
        "method.calibrator.lenient",
    )
    unless(
        getattr(risk, "among_failing", True),
        "this risk calibrates on a share of all rows",
        "method.partition.reserve",
    )

    options = unwrapped(method.network).keywords if unwrapped(method.network).func is mlp else {}
    unless(
        options.get("hidden") is None,
        "method.network.hidden gives the widths",
        "method.network.units",
        "method.network.layers",
    )
    unless(method.rate_drops is None, "method.rate_drops is the schedule", "method.scheduler")
    if not learner.has_network:
        keys = [
            key if key in parts.TOP_LEVEL else f"method.{key}"
            for key in NetworkLearner.model_fields
            if key != "trainer"
        ]
        lightning = [f"trainer.{key}" for key in ("device", "memory_mb", *settings.trainer.model_extra)]
        unless(
            False,
            "this learner trains no network",
            "network",
            "optimizer",
            "method.ensemble",
            *keys,
            *lightning,
        )
    unless(
        learner.trains,
        "with a given model all rows calibrate",
        "method.partition",
        "method.calibration_share",
    )
    unless(
        not getattr(settings.dataset, "training_rows", 0),
        "this dataset has training rows of its own, so all others that are not tested calibrate",
        "method.partition",
        "method.calibration_share",
    )
    unless(learner.trains, "a given model is not trained", "method.target_floor", "method.preprocessing")
    unless(
        not learner.raw,
        "this model takes its inputs as they are",
        "method.guard",
        "method.preprocessing.compress",
        "method.preprocessing.drop_constant",
        "method.preprocessing.select_below_p",
    )
    return found
