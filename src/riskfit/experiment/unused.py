"""Which settings change nothing in a run, so that typing one is refused and never ignored."""

from riskfit import conformal
from riskfit.component import unwrapped
from riskfit.experiment import parts
from riskfit.experiment.settings import Settings
from riskfit.models.networks import mlp
from riskfit.training.network import NetworkLearner


def unused_keys(settings: Settings) -> dict[str, str]:
    method, task, learner = settings.method, parts.task_of(settings), parts.learner_of(settings)
    found: dict[str, str] = {}

    def unless(used: object, why: str, *keys: str) -> None:
        found.update({} if used else dict.fromkeys(keys, why))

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
        not learner.raw,
        "this model takes its inputs as they are",
        "method.preprocessing.compress",
        "method.preprocessing.select_below_p",
    )
    return found
